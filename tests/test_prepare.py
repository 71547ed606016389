import json
import os
import re
import shutil
import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers import folder_bytes, make_project, run, write_noise

from mmflow import MmflowError
from mmflow.commands.prune import prune
from mmflow.core.files import read_jsonl
from mmflow.data import chunks
from mmflow.data.audio import load_audio
from mmflow.data.features import parse_features
from mmflow.data.shards import Dataset
from mmflow.stages.prepare import prepare


def write_corpus(folder, numbers, extra=(), seconds=0.3):
    names = [f"{number:03}.wav" for number in numbers]
    for number, name in zip(numbers, names, strict=True):
        write_noise(folder / name, seconds + number / 1000, seed=number)
    rows = "".join(f"{name},said {name}\n" for name in [*names, *extra])
    (folder / "m.csv").write_text("audio,text\n" + rows)


def params(**settings):
    return {"datasets": {"d": {"corpus": "manifest", "path": "raw/m.csv"} | settings}}


@pytest.fixture
def build(project, capsys, monkeypatch):
    """Prepares the dataset in small chunks. Returns how many files were decoded."""
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 100_000)

    def build(**settings):
        prepare(project(params(**settings)), "d")
        return int(re.search(r"(\d+) extracted anew", capsys.readouterr().err)[1])

    return build


@pytest.mark.parametrize("kind", ["log_mel", "spectrogram", "mfcc", "waveform"])
def test_plain_pyarrow_reads_the_features(tmp_path, build, kind):
    write_corpus(tmp_path / "raw", range(20))
    build(features={"audio": {"kind": kind}})
    files = sorted((tmp_path / "data/shards/d").glob("*.arrow"))
    table = pa.concat_tables(pa.ipc.open_file(file).read_all() for file in files)
    assert len(files) > 1
    assert table["id"].to_pylist() == [f"{number:03}.wav" for number in range(20)]
    feature = parse_features({"audio": {"kind": kind}}, "")["audio"]
    expected = feature.compute(load_audio(tmp_path / "raw/017.wav", 16_000, 9)[0])
    np.testing.assert_allclose(table["audio"][17].as_py(), expected, atol=0.01)
    batch = Dataset.open(files[0].parent).arrays("audio").padded(np.array([17, 0, 19]))
    np.testing.assert_allclose(batch[0, : len(expected)], expected, atol=0.01)
    assert not batch[0, len(expected) :].any()


def test_ten_new_files_cost_ten_decodes_and_equal_a_clean_build(tmp_path, build):
    write_corpus(tmp_path / "raw", [n for n in range(100) if n % 10])
    assert build() == 90
    write_corpus(tmp_path / "raw", range(100))
    assert build() == 10
    assert build() == 0
    incremental = folder_bytes(tmp_path / "data/shards/d")
    shutil.rmtree(tmp_path / ".mmflow")
    assert build() == 100
    assert folder_bytes(tmp_path / "data/shards/d") == incremental


def test_content_decides_what_is_decoded(tmp_path, build):
    write_corpus(tmp_path / "raw", range(5))
    build()
    before = (file := tmp_path / "raw/000.wav").stat()
    write_noise(file, seed=77)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build() == 1
    (tmp_path / "raw/m.csv").write_text("audio,text\n000.wav,new words\n")
    assert build() == 0
    assert Dataset.open(tmp_path / "data/shards/d").values("text") == ["new words"]
    assert build(features={"audio": {"mels": 20}}) == 1


def test_a_cut_off_shard_is_refused_and_built_again(tmp_path, build):
    write_corpus(tmp_path / "raw", range(3))
    build()
    whole = folder_bytes(folder := tmp_path / "data/shards/d")
    os.truncate(folder / "00000.arrow", 500)
    with pytest.raises(MmflowError, match=r"00000\.arrow is absent or cut off"):
        Dataset.open(folder)
    assert build() == 3
    assert folder_bytes(folder) == whole


def test_bad_files_are_listed_and_the_stage_goes_on(tmp_path, build):
    raw = tmp_path / "raw"
    write_corpus(raw, range(10), ["absent.wav", "empty.wav", "text.wav", "long.wav", "big.wav"])
    (raw / "empty.wav").touch()
    (raw / "text.wav").write_text("not sound")
    write_noise(raw / "long.wav", seconds=2)
    write_noise(raw / "big.wav", seconds=9)
    limits = {"max_file_mb": 0.1, "features": {"audio": {"max_seconds": 1}}}
    with pytest.raises(MmflowError, match=r"of 15 examples were rejected.*max_rejected"):
        build(**limits)
    with pytest.raises(MmflowError, match="holds no shards"):
        Dataset.open(tmp_path / "data/shards/d")
    build(max_rejected=0.5, **limits)
    reasons = {r["id"]: r["reason"] for r in read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")}
    expected = {
        "absent.wav": "does not exist",
        "big.wav": "max_file_mb",
        "empty.wav": "is empty",
        "long.wav": "max_seconds",
        "text.wav": "cannot be decoded",
    }
    assert reasons.keys() == expected.keys()
    assert all(expected[name] in reason for name, reason in reasons.items())
    assert len(Dataset.open(tmp_path / "data/shards/d")) == 10


def test_a_partial_download_is_counted_and_skipped(tmp_path, project, speech_corpus):
    shutil.copytree(speech_corpus, tmp_path / "raw", ignore=shutil.ignore_patterns("speaker0[1-6]"))
    prepare(project(params(corpus="sphinx", path="raw")), "d")
    manifest = json.loads((tmp_path / "data/shards/d/manifest.json").read_text())
    assert [manifest[key] for key in ("examples", "skipped", "rejected")] == [30, 90, 0]


def test_a_file_that_crashes_the_decoder_is_rejected(tmp_path, build, monkeypatch):
    write_corpus(tmp_path / "raw", range(30))
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes, soundfile\n"
        "read = soundfile.SoundFile.read\n"
        "def crash(file, *arguments):\n"
        "    return ctypes.string_at(0) if b'013' in file.name else read(file, *arguments)\n"
        "soundfile.SoundFile.read = crash\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    build()
    (reject,) = read_jsonl(tmp_path / "data/shards/d/rejected.jsonl")
    assert (reject["id"], reject["reason"]) == ("013.wav", "crashes the decoder (SIGSEGV)")
    assert len(Dataset.open(tmp_path / "data/shards/d")) == 29


def test_a_repeated_id_is_an_error(tmp_path, build):
    write_corpus(tmp_path / "raw", range(2), ["001.wav"])
    with pytest.raises(MmflowError, match=r"lists '001\.wav' twice"):
        build()


def test_prune_keeps_only_what_is_in_use(tmp_path, build, project):
    write_corpus(tmp_path / "raw", range(3))
    build(features={"audio": {"kind": "mfcc"}})
    build()
    prune(project(params()))
    (kept,) = (tmp_path / ".mmflow/cache/shards").rglob("*.arrow")
    assert kept.samefile(tmp_path / "data/shards/d/00000.arrow")
    assert build() == 0


@pytest.mark.pipeline
def test_shards_are_the_same_with_one_worker_two_or_no_ray(tmp_path):
    write_corpus(tmp_path / "raw", range(40), seconds=60)
    builds = []
    for workers in None, 1, 2:
        shutil.rmtree(tmp_path / ".mmflow", ignore_errors=True)
        run(make_project(tmp_path, params(workers=workers)), "mmflow", "prepare", "d")
        builds.append(folder_bytes(tmp_path / "data/shards/d"))
    assert sum(name.endswith(".arrow") for name in builds[0]) > 1
    assert builds[0] == builds[1] == builds[2]


# Each of Ray Data's threads uses Ray once more at its very end, as it may on a busy machine.
LATE_THREADS = """
import threading, time
from mmflow.cli import main

def run_late(thread, run=threading.Thread.run):
    if not getattr(thread._target, "__module__", "").startswith("ray.data"):
        return run(thread)
    from ray._private.worker import global_worker
    core = global_worker.core_worker
    run(thread)
    deadline = time.monotonic() + 1
    while time.monotonic() < deadline and hasattr(global_worker, "core_worker"):
        time.sleep(0.001)
    core.get_current_node_id()  # ends the process if Ray has shut down
    print("a late thread", flush=True)

threading.Thread.run = run_late
main()
"""


@pytest.mark.pipeline
@pytest.mark.parametrize("fails", [False, True])
def test_ray_outlasts_the_threads_of_ray_data(tmp_path, fails):
    write_corpus(tmp_path / "raw", range(40), seconds=60)
    make_project(tmp_path, params(workers=1))
    if fails:  # a file stands where workers write
        (tmp_path / ".mmflow/cache").mkdir(parents=True)
        (tmp_path / ".mmflow/cache/shards").touch()
    said = run(tmp_path, sys.executable, "-c", LATE_THREADS, "prepare", "d", fails=fails)
    assert "a late thread" in said
    assert said.splitlines()[-1].startswith("Error: " if fails else "d: 40 examples"), said
