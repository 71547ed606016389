"""Buckets and shared storage, against an S3 server on loopback."""

import logging
import shutil
import time
from concurrent.futures import Future
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from helpers import TINY_CTC, folder_bytes, with_train, write_noise
from moto.server import ThreadedMotoServer
from pyarrow import fs

from mmflow import MmflowError
from mmflow.cluster import capacity
from mmflow.cluster.capacity import Node, Patience, ResourceRequest
from mmflow.config.datasets import parse_dataset
from mmflow.core import buckets
from mmflow.core.files import find_files, read_json, read_jsonl
from mmflow.core.storage import Storage
from mmflow.stages.prepare import prepare
from mmflow.stages.train import train
from mmflow.training.train_settings import TrainSettings


@pytest.fixture(scope="module")
def upload():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "test")
        s3 = fs.S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        )
        s3.create_dir("bucket")

        def upload(folder, prefix):
            for file in filter(Path.is_file, folder.rglob("*")):
                key = f"bucket/{prefix}/{file.relative_to(folder)}"
                with s3.open_output_stream(key, compression=None) as stream:
                    stream.write(file.read_bytes())
            return f"s3://bucket/{prefix}"

        yield upload
    buckets.connect.cache_clear()
    server.stop()


@pytest.fixture
def other_cloud(tmp_path_factory):
    """A folder, whose subfolders fsspec offers as the buckets of gs://."""
    root = tmp_path_factory.mktemp("cloud")

    class Cloud(DirFileSystem):
        def __init__(self, **options):
            super().__init__(str(root), fsspec.filesystem("file", auto_mkdir=True))

    fsspec.register_implementation("gs", Cloud, clobber=True)
    buckets.connect.cache_clear()
    return root


def test_a_corpus_in_another_cloud_gives_the_same_shards(other_cloud, prepared, speech_corpus):
    shutil.copytree(speech_corpus, other_cloud / "bucket/speech")
    local = prepared(corpus="sphinx", path=str(speech_corpus)).manifest["hash"]
    assert prepared(corpus="sphinx", path="gs://bucket/speech").manifest["hash"] == local


@pytest.fixture(params=["folder", "bucket", "other cloud"])
def storage(request, upload, other_cloud, tmp_path, monkeypatch):
    place = tmp_path / "storage" if request.param == "folder" else f"s3://bucket/{tmp_path.name}"
    place = "gs://bucket/storage" if request.param == "other cloud" else place
    monkeypatch.setenv("MMFLOW_STORAGE", str(place))
    return Storage.configured()


def test_a_buckets_paths_answer_as_local_ones_do(upload, tmp_path):
    for name in "a.txt", "b/c d é.txt", "b/e/f.gz", "b/e/g.txt", ".h/i.txt":
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{name}\r\n")
    remote = buckets.locate(upload(tmp_path, "paths") + "/")
    assert str(remote / "b") == "s3://bucket/paths/b"

    def answers(root):
        def names(paths):
            return sorted(str(path.relative_to(root)) for path in paths)

        places = [root / name for name in ("b", "a.txt", "b/e/../e/f.gz", "absent", "no/such")]
        return (
            [(place.exists(), place.is_dir(), place.is_file()) for place in places],
            [names(root.glob(pattern)) for pattern in ("*", "*/*.txt", "**/*.txt", "b/**/f*")],
            names(find_files(root, ".txt")),
            names((root / "b").iterdir()),
            (places[2].read_bytes(), (root / "b/c d é.txt").read_text()),
        )

    assert answers(remote) == answers(remote) == answers(tmp_path)  # the second from its listings


def test_a_manifest_in_a_bucket_gives_the_same_shards(upload, project, tmp_path):
    for number in range(3):
        write_noise(tmp_path / "raw" / "clips" / f"{number}.wav", seed=number)
    (tmp_path / "raw/clips/2.wav").write_text("no sound")
    rows = "".join(f"{number}.wav,word\n" for number in range(4))
    (tmp_path / "raw/list.csv").write_text(f"audio,text\n{rows}")
    url = upload(tmp_path / "raw", "manifest")
    blocks = {"here": "raw/list.csv", "there": f"{url}/list.csv"}
    blocks = {n: {"corpus": "manifest", "path": p, "max_rejected": 1} for n, p in blocks.items()}
    for name in "there", "here":
        shutil.rmtree(tmp_path / ".mmflow", ignore_errors=True)
        prepare(project({"datasets": blocks}), name)
    here, there = (tmp_path / "data/shards" / name for name in blocks)
    assert read_json(here / "manifest.json") == read_json(there / "manifest.json")
    assert [line["file"] for line in read_jsonl(there / "rejected.jsonl")] == [
        f"{url}/clips/2.wav",
        f"{url}/clips/3.wav",
    ]


@pytest.mark.parametrize("name", ["an4", "librispeech", "wnut17", "ucr"])
def test_real_corpora_list_alike_in_a_bucket(upload, project, corpora, name, tmp_path):
    reader = {"an4": "sphinx", "wnut17": "conll"}.get(name, name)
    source = corpora / name / "GunPoint" if name == "ucr" else corpora / name
    shutil.copytree(source, tmp_path / name, ignore=shutil.ignore_patterns("an4_clstk"))
    paths = {"here": str(tmp_path / name), "there": upload(tmp_path / name, name)}
    opened = project({"datasets": {n: {"corpus": reader, "path": p} for n, p in paths.items()}})
    here, there = (parse_dataset(opened, name).list() for name in paths)
    assert len(here.examples) > 50
    assert here.digest() == there.digest()


def test_keys_in_a_url_are_refused_and_not_repeated(project, monkeypatch):
    url = "s3://key:hush@bucket/corpus"
    opened = project({"datasets": {"d": {"corpus": "sphinx", "path": url}}})
    monkeypatch.setenv("MMFLOW_STORAGE", url)
    for attempt in Storage.configured, lambda: parse_dataset(opened, "d"):
        with pytest.raises(MmflowError, match="AWS_SECRET_ACCESS_KEY") as refusal:
            attempt()
        assert "hush" not in str(refusal.value)


def test_a_cut_off_copy_is_fetched_again_and_a_damaged_blob_is_refused(storage, tmp_path):
    (file := tmp_path / "a.gz").write_text(tmp_path.name)
    bundle = storage.put_bundle({"folder/a.gz": file})
    copy = storage.local_copy(bundle) / "folder/a.gz"
    copy.write_text("")
    assert (storage.local_copy(bundle) / "folder/a.gz").read_text() == tmp_path.name
    blob = bundle["folder/a.gz"]
    file.write_text(tmp_path.name.upper())
    storage.put(file, f"blobs/{blob[0]}")
    with pytest.raises(MmflowError, match="damaged"):
        storage.get_blob(blob, tmp_path / "b")
    assert not (tmp_path / "b").exists()


@pytest.mark.pipeline
def test_work_in_the_storage_is_not_done_again(storage, project, speech_params, tmp_path, capsys):
    opened, outputs = project(speech_params(ctc=with_train(TINY_CTC, epochs=1))), []
    for _ in range(2):
        shutil.rmtree(opened.cache, ignore_errors=True)
        prepare(opened, "d")
        train(opened, "e")
        weights = (tmp_path / "results/e/ctc/weights.safetensors").read_bytes()
        outputs.append((folder_bytes(opened.shards / "d"), weights))
        said = capsys.readouterr().err
    assert outputs[0] == outputs[1]
    assert "(0 extracted anew)" in said
    assert "0 fits to run" in said


def test_workers_get_the_cores_that_still_let_them_all_run():
    nodes = [Node(0, 0), Node(64, 0), Node(8, 2), Node(16, 2)]
    assert ResourceRequest.of(nodes, 2, "auto", 1).widened(nodes, 4) == ResourceRequest(
        2, 1, cores=4
    )
    assert ResourceRequest.of(nodes, None, "auto", 0.1).places(nodes) == 8 + 16
    assert ResourceRequest.of(nodes, None, "cpu", 1).widened(nodes, 1) == ResourceRequest(
        1, 0, cores=64
    )
    assert ResourceRequest.of(nodes, None, "cpu", 1).widened(nodes, 1_000) == ResourceRequest(
        1, 0, cores=1
    )
    with pytest.raises(MmflowError, match="is 5, and there are 4 GPUs and 88 cores"):
        ResourceRequest.of(nodes, 5, "auto", 1).refuse_if_impossible(nodes)
    with pytest.raises(MmflowError, match="whole GPU"):
        TrainSettings.parse({"workers": 2, "gpu_share": 0.5}, "train")


def test_a_cluster_that_can_grow_is_given_limited_time(monkeypatch):
    nodes, need = [Node(0, 0, managed=True)], ResourceRequest(2, 1)
    need.refuse_if_impossible(nodes)
    monkeypatch.setattr(capacity, "living_nodes", lambda: nodes)
    monkeypatch.setattr(capacity, "_LOOK_SECONDS", 0)
    monkeypatch.setenv("MMFLOW_WAIT_MINUTES", "0.001")
    (patience := Patience()).wait([Future()], [need])
    time.sleep(0.1)
    with pytest.raises(MmflowError, match=r"Too few nodes joined in 0\.001 minutes"):
        patience.wait([Future()], [need])
