"""Faults on one machine. Each ends in the result of an undisturbed run."""

import os
import shutil
import signal
import subprocess
import uuid

import psutil
import pytest
from helpers import (
    TINY_CTC,
    environment,
    folder_bytes,
    make_project,
    mlflow_runs,
    run,
    wait_until,
    with_train,
)

from mmflow.core.files import read_jsonl

pytestmark = pytest.mark.pipeline


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, speech_params):
    def make(**train):
        run(folder := tmp_path_factory.mktemp("faults"), "mmflow", "init", ".")
        return make_project(folder, speech_params(ctc=with_train(TINY_CTC, **train)))

    return make


@pytest.fixture(scope="module")
def undisturbed(new_project):
    run(folder := new_project(), "dvc", "repro")
    return folder


def assert_recovered(project, undisturbed):
    assert folder_bytes(project / "data/shards/d") == folder_bytes(undisturbed / "data/shards/d")
    for file in "weights.safetensors", "predictions.jsonl":
        path = f"results/e/ctc/{file}"
        assert (project / path).read_bytes() == (undisturbed / path).read_bytes()
    assert {run.info.status for run in mlflow_runs(project, "e")[1]} == {"FINISHED"}


def test_ctrl_c_leaves_no_process_and_no_running_run(new_project):
    project, mark = new_project(epochs=5_000, workers=2, checkpoint_seconds=0), uuid.uuid4().hex
    process = subprocess.Popen(
        ["dvc", "repro"], cwd=project, env=environment(MARK=mark), start_new_session=True
    )

    def ours():
        every = psutil.process_iter(["environ", "status"])
        marked = (p for p in every if (p.info["environ"] or {}).get("MARK") == mark)
        return [p for p in marked if p.info["status"] != "zombie"]

    wait_until(lambda: any(map(read_jsonl, project.glob(".mmflow/cache/fits/*/curve.jsonl"))))
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) > 5
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60)
    wait_until(lambda: not ours(), 20)
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 20)
    assert {run.info.status for run in mlflow_runs(project, "e")[1]} == {"KILLED"}
    assert list(project.glob(".mmflow/cache/fits/*/checkpoint*"))
    assert not (project / "results/e").exists()


def test_a_full_disk(new_project, undisturbed):
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("needs permission to make a mount namespace")
    project = new_project(checkpoint_seconds=0)
    shard_bytes = (undisturbed / "data/shards/d/00000.arrow").stat().st_size
    script = f"""
        mkdir -p .mmflow/cache; mount -t tmpfs -o size={shard_bytes // 2} none .mmflow/cache
        mmflow prepare d
        mount -o remount,size={shard_bytes + 100_000} .mmflow/cache
        mmflow prepare d && mmflow train e
        mount -o remount,size=100m .mmflow/cache
        dvc repro
    """
    output = run(project, "unshare", "-rm", "sh", "-c", script)
    assert "Traceback" not in output
    first, second = (line for line in output.splitlines() if "The disk is full" in line)
    assert ".arrow" in first
    assert "e.ctc" in second
    assert "checkpoint" in second
    assert "(0 extracted anew)" in output
    assert_recovered(project, undisturbed)


def test_a_truncated_shard(undisturbed, tmp_path):
    """The copy keeps its hard links, so the damage reaches both caches too."""
    run(tmp_path, "cp", "-a", undisturbed, project := tmp_path / "copy")
    shard = project / "data/shards/d/00000.arrow"
    assert shard.stat().st_nlink == 3
    shard.chmod(0o644)
    os.truncate(shard, 1_000)
    shard.chmod(0o444)
    assert "cut off" in run(project, "mmflow", "train", "e", fails=True)
    assert "Running stage 'train@e'" not in run(project, "dvc", "repro")
    assert_recovered(project, undisturbed)


def test_two_runs_at_once(new_project, undisturbed):
    project = new_project()
    options = {"cwd": project, "env": environment(), "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen(["dvc", "repro"], **options) for _ in range(2)]
    errors = [process.communicate(timeout=480)[1] for process in both]
    assert min(process.returncode for process in both) == 0, errors
    for process, error in zip(both, errors, strict=True):
        assert not process.returncode or "lock" in error or "busy" in error
    assert_recovered(project, undisturbed)
    assert len(mlflow_runs(project, "e")[1]) == 2


def test_a_fit_that_exhausts_memory_or_kills_its_worker_stops_alone(tmp_path, speech_params):
    (tmp_path / "bad.py").write_text(
        "import os, torch\n"
        "from mmflow.tasks.speech.baseline import MostFrequent\n"
        "class Fine(MostFrequent):\n"
        "    instant = False\n"
        "class Greedy(Fine):\n"
        "    def fit(self, *_): torch.empty(1 << 50)\n"
        "class Killed(Fine):\n"
        "    def fit(self, *_): os.kill(os.getpid(), 9)\n"
    )
    models = {name.lower(): {"model": f"bad.py:{name}"} for name in ("Fine", "Greedy", "Killed")}
    run(make_project(tmp_path, speech_params(**models)), "mmflow", "prepare", "d")
    output = run(tmp_path, "mmflow", "train", "e", fails=True)
    assert "e.greedy (fold 0, seed 0) failed. It ran out of memory. Raise `train.accum" in output
    assert "e.killed (fold 0, seed 0) failed. Its worker died 4 times" in output
    statuses = {run.info.run_name: run.info.status for run in mlflow_runs(tmp_path, "e")[1]}
    assert [statuses[label] for label in models] == ["FINISHED", "FAILED", "FAILED"]
