"""A head and two nodes that share no folder with the driver, an MLflow server and a bucket."""

import json
import re
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pytest
from helpers import (
    TINY_CTC,
    folder_bytes,
    make_project,
    mlflow_runs,
    run,
    wait_until,
    with_train,
    write_noise,
)
from services import DASHBOARD, HEAD, KEYS, MLFLOW, SECRET, Network

from mmflow.core.files import read_json, read_jsonl

pytestmark = pytest.mark.pipeline

STORAGE = "s3://bucket/storage"
ON_CLUSTER = {"RAY_ADDRESS": f"{HEAD}:6379", "MLFLOW_TRACKING_URI": MLFLOW}
# Notes where each step runs, and lingers at the steps for which a test has left a file.
SPY = """
import os, time
from pathlib import Path
from base import ConvCtc

class Spy(ConvCtc):
    def loss(self, batch):
        self.steps = getattr(self, "steps", 0) + 1
        with open(SHARED / "steps", "a") as log:
            print(os.environ.get("NODE"), file=log)
        while (SHARED / f"hold-{self.steps}").exists():
            (SHARED / "holding").touch()
            time.sleep(0.05)
        return super().loss(batch)
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory, speech_corpus):
    network = Network(tmp_path_factory.mktemp("cluster"))
    try:
        network.start_s3()
        network.start_mlflow()
        network.start_head(MLFLOW_TRACKING_URI=MLFLOW)
        for number in 2, 3:
            network.start_node(number, "--num-gpus=0")
        network.upload(speech_corpus, "bucket/corpus é")
        for number in range(60):  # enough for several chunks
            write_noise(network.shared / "long" / "noise" / f"{number}.wav", 60, seed=number)
        for name in "node2", "node3":
            network.wait_for(name, "Ray runtime started")
        network.wait_for("mlflow", "startup complete")
        yield network
    finally:
        network.close()


@pytest.fixture(scope="module")
def new_project(network, speech_params, speech_corpus):
    def make(name, corpus):
        run(network.projects, "mmflow", "init", name)
        folder = network.projects / name
        (folder / "base.py").write_text("from mmflow.tasks.speech.conv_ctc import ConvCtc\n")
        (folder / "spy.py").write_text(f"{SPY}\nSHARED = Path({str(network.shared)!r})\n")
        shutil.copy(speech_corpus / "etc" / "demo.dic", folder)
        params = speech_params(
            pair=with_train(TINY_CTC, epochs=20, lr=0.01, workers=2, checkpoint_seconds=0.1)
            | {"model": "spy.py:Spy"},
            phones=TINY_CTC | {"units": "phone", "lexicon": "demo.dic", "stride": 2},
        )
        params["datasets"]["d"]["path"] = str(corpus)
        params["generate"] = {"shapes": {"painters": 4, "pictures": 8}}
        params["datasets"] |= {
            "long": {
                "corpus": "folders",
                "path": str(network.shared / "long"),
                "features": {"audio": {"mels": 8}},
            },
            "shapes": {
                "corpus": "manifest",
                "path": "data/generated/shapes/manifest.csv",
                "features": {"image": {"size": 8}},
            },
        }
        models = {"linear": {"search": {"l2": [0.01, 1]}}}
        params["experiments"]["s"] = {"dataset": "shapes", "task": "classify", "models": models}
        return make_project(folder, params)

    return make


@pytest.fixture(scope="module")
def local(new_project, speech_corpus):
    """The undisturbed run, on one machine, from its own disk."""
    run(folder := new_project("local", speech_corpus), "dvc", "repro")
    return folder


@pytest.fixture
def steps(network, local):
    """Gives the node of each training step since the test began."""
    (file := network.shared / "steps").write_text("")
    yield lambda: file.read_text().split()
    for held in network.shared.glob("hold*"):
        held.unlink()


def hold_at(network, step):
    (network.shared / "holding").unlink(missing_ok=True)
    (network.shared / f"hold-{step}").touch()


def wait_for_hold(network, name):
    def held():
        assert network.processes[name].poll() is None, network.log(name)
        return (network.shared / "holding").exists()

    wait_until(held)


def assert_same_results(project, local):
    for dataset in "d", "long", "shapes":
        shards = f"data/shards/{dataset}"
        assert folder_bytes(project / shards) == folder_bytes(local / shards)
    for experiment in "e", "s":
        ours, theirs = (read_json(p / f"metrics/{experiment}.json") for p in (project, local))
        assert ours == {label: pytest.approx(own, abs=0.03) for label, own in theirs.items()}
    weights = "results/e/pair/weights.safetensors"
    assert (project / weights).read_bytes() == (local / weights).read_bytes()


def statuses(network):
    return {run.info.status for run in mlflow_runs(network.folder, "e")[1]}


def test_a_submitted_job_can_be_stopped_and_ends_as_a_local_run(network, new_project, local, steps):
    project = new_project("submitted", "s3://bucket/corpus é")
    (project / "big.bin").write_bytes(bytes(1 << 20))  # nothing names it, so it stays here
    submit = ["mmflow", "submit", "--address", DASHBOARD]
    hold_at(network, 100)
    driver = network.start("submit", *submit, folder=project, MMFLOW_STORAGE=STORAGE)
    wait_for_hold(network, "submit")
    network.wait_for("submit", "Running stage 'train@e'")
    driver.send_signal(signal.SIGINT)
    assert driver.wait(120)
    first = network.log("submit")
    assert "Code, sent with the job: 4 files, 0.00 MB" in first
    assert re.search(r"Chunks extracted: \d on .*192.0.2.[23].*, \d on .*192.0.2.[23]", first)
    assert set(steps()) == {"node2", "node3"}
    assert "RUNNING" in statuses(network)

    network.run(project, *submit, "--stop", re.search(r"--stop (\S+)", first)[1])
    wait_until(lambda: "RUNNING" not in statuses(network), 60)
    (network.shared / "hold-100").unlink()

    # RAY_ADDRESS must not win over --address.
    variables = {"MMFLOW_STORAGE": STORAGE, "RAY_ADDRESS": "192.0.2.8:6379"}
    name = re.search(r"--attach (\S+)", network.run(project, *submit, "--detach", **variables))[1]
    second = network.run(project, *submit, "--attach", name, **variables)
    assert second.count("(0 extracted anew)") == 3
    assert 2 * 200 <= len(steps()) < 2 * 280, "the fit did not resume"
    assert_same_results(project, local)
    assert statuses(network) == {"FINISHED"}
    (pair,) = (r for r in mlflow_runs(network.folder, "e")[1] if r.info.run_name == "pair")
    commit = run(project, "git", "rev-parse", "HEAD").strip()
    assert pair.data.tags["mlflow.source.git.commit"] == commit

    again = network.run(project, "dvc", "repro", MMFLOW_STORAGE=STORAGE)
    assert re.findall(r"Running stage '(.*)'", again) == ["fingerprint"]
    audio = next((network.shared / "long" / "noise").iterdir())
    assert "text" in json.loads(run(project, "mmflow", "predict", "results/e/pair", audio))

    written = [network.folder / "mlflow.db", *filter(lambda f: f.is_file(), project.rglob("*"))]
    jobs = network.run(project, "ray", "job", "list", "--address", DASHBOARD)
    assert name in jobs
    for text in (first + second + jobs).encode(), *(file.read_bytes() for file in written):
        for secret in SECRET, KEYS["AWS_ACCESS_KEY_ID"], network.token:
            assert secret.encode() not in text

    network.run(project, "dvc", "remote", "add", "--default", "bucket", "s3://bucket/dvc")
    network.run(project, "dvc", "push")
    for folder in ".dvc/cache", "data", "results":
        shutil.rmtree(project / folder)
    network.run(project, "dvc", "pull")
    assert_same_results(project, local)


def test_lost_workers_nodes_and_tracking_cost_only_time(
    network, new_project, local, steps, speech_corpus
):
    shutil.copytree(speech_corpus, network.projects / "faults" / "raw")
    project, storage = new_project("faults", "raw"), network.shared / "storage"
    hold_at(network, 120)
    driver = network.start(
        "faults", "dvc", "repro", folder=project, MMFLOW_STORAGE=storage, **ON_CLUSTER
    )

    def decoders():
        children = psutil.Process(network.processes["node2"].pid).children(recursive=True)
        with suppress(psutil.Error):
            living = (child for child in children if child.status() != "zombie")
            return [child for child in living if "mmflow.data.isolation" in child.cmdline()]
        return []

    network.wait_for("faults", "Running stage 'prepare@long'")
    began = time.time()
    wait_until(lambda: [c for c in decoders() if c.create_time() > began])[0].parent().kill()

    wait_for_hold(network, "faults")
    wait_until(lambda: len(list(storage.glob("running/*/checkpoint*"))) >= 2)
    wait_until(lambda: list(project.glob(".mmflow/cache/fits/*/curve.jsonl")))
    network.kill("mlflow")
    network.kill("node2")
    network.kill("node3")
    (network.shared / "hold-120").unlink()
    network.wait_for("faults", "for more nodes to join")
    network.start_mlflow()
    for number in 2, 3:
        shutil.rmtree(network.folder / f"node{number}")
        network.start_node(number, "--num-gpus=0")
    assert driver.wait(600) == 0, network.log("faults")

    assert "A worker was lost" in network.log("faults")
    assert "Traceback" not in network.log("faults")
    assert 2 * 200 <= len(steps()) < 2 * 300, "the fit did not resume"
    assert_same_results(project, local)
    assert read_jsonl(project / "results/e/pair/curve.jsonl") == read_jsonl(
        local / "results/e/pair/curve.jsonl"
    )
    assert statuses(network) == {"FINISHED"}


def test_what_cannot_work_is_said_before_any_work(network, speech_params, speech_corpus):
    shutil.copytree(speech_corpus, hidden := network.projects / "only here")
    (project := network.projects / "refused").mkdir()
    params = speech_params()
    params["datasets"]["d"]["path"] = str(hidden)
    make_project(project, params)
    output = network.run(project, "mmflow", "prepare", "d", fails=True, **ON_CLUSTER)
    for address in "192.0.2.2", "192.0.2.3":
        assert f"({address}) cannot reach {hidden}" in output
        assert f"({address}) does not see the project's cache" in output

    make_project(project, speech_params(ctc=with_train(TINY_CTC, workers=3)))
    output = network.run(project, "mmflow", "check", fails=True, **ON_CLUSTER)
    assert "`train.workers` is 3, and there are 2 cores" in output

    submit = ["mmflow", "submit", "--address", DASHBOARD]
    assert "Set MMFLOW_STORAGE" in network.run(project, *submit, fails=True)
    output = network.run(project, *submit, "--stop", "any", fails=True, RAY_AUTH_TOKEN="wrong")
    assert "refuses the token" in output


def test_a_plain_ray_job_runs_small_fits_side_by_side_on_one_gpu(network, speech_params, steps):
    """The GPU is only a number that Ray shares out. The fits wait for each other to start."""
    network.start_node(4, "--num-cpus=2", "--num-gpus=1", RAY_NODE_TYPE_NAME="gpus")
    run(network.projects, "mmflow", "init", "plain")
    project = network.projects / "plain"
    (project / "meet.py").write_text(
        "import os, time\nfrom pathlib import Path\n"
        "from mmflow.tasks.speech.conv_ctc import ConvCtc\n"
        "class Meet(ConvCtc):\n"
        "    def fit(self, data, fold, run):\n"
        "        assert os.environ['NODE'] == 'node4'\n"
        f"        folder = Path({str(network.shared)!r})\n"
        "        (folder / f'fold{fold.number}').touch()\n"
        "        while len(list(folder.glob('fold*'))) < 2:\n"
        "            time.sleep(0.1)\n"
        "        return super().fit(data, fold, run)\n"
    )
    model = with_train(TINY_CTC, epochs=1, workers=1, gpu_share=0.5) | {"model": "meet.py:Meet"}
    params = speech_params(small=model)
    params["datasets"]["d"]["path"] = "s3://bucket/corpus é"
    params["experiments"]["e"]["split"] = {"method": "kfold", "folds": 2}
    make_project(project, params)
    network.wait_for("node4", "Ray runtime started")
    network.run(
        project,
        *["ray", "job", "submit", "--address", DASHBOARD, "--working-dir", "."],
        *["--", "env", f"MMFLOW_STORAGE={STORAGE}", "mmflow", "job", "by-hand"],
    )
    # The node's type marks a cluster that can grow, so a large request is given time.
    make_project(network.folder, speech_params(ctc=with_train(TINY_CTC, workers=9)))
    assert "3 nodes" in network.run(network.folder, "mmflow", "check", **ON_CLUSTER)
    network.kill("node4")
    network.run(project, "mmflow", "fetch", "by-hand", "--no-shards", MMFLOW_STORAGE=STORAGE)
    assert len(read_json(project / "results/e/summary.json")["models"]["small"]["fits"]) == 2
    assert not list(project.rglob("*.arrow"))
