"""A result is never older than its inputs, whenever they are edited."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    edit,
    environment,
    folder_bytes,
    make_project,
    mlflow_runs,
    reviews_project,
    run,
    wait_until,
    write_noise,
)

import mmflow
from mmflow import MmflowError
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json
from mmflow.data.shards import Dataset
from mmflow.experiment.schedule import Schedule
from mmflow.stages import prepare as prepare_stage
from mmflow.stages.prepare import prepare
from mmflow.stages.train import train
from mmflow.training.fit import run_fits

# Lingers in its fit for as long as the project has a file named `hold`.
SLOW = """
import time
from pathlib import Path
from mmflow.core.settings import UserPath
from mmflow.training.model import Model

class Slow(Model):
    class Config(Model.Config):
        epochs: int = 1
        table: UserPath | None = None

    def fit(self, data, fold, run):
        while Path("hold").exists():
            Path("holding").touch()
            time.sleep(0.05)
        if self.config.table:
            self.config.table.write_text("edited meanwhile")
        return {}

    def predict(self, data, rows):
        return [{"label": "a"} for _ in rows]
"""


@pytest.mark.pipeline
def test_edits_during_a_fit_reach_the_next_run_and_not_this_one(tmp_path):
    run(tmp_path, "mmflow", "init", ".")
    (tmp_path / "slow.py").write_text(SLOW)
    reviews_project(tmp_path, {"slow": {"model": "slow.py:Slow", "epochs": 3}})
    (tmp_path / "hold").touch()
    process = subprocess.Popen(["dvc", "repro"], cwd=tmp_path, env=environment())
    wait_until(lambda: (tmp_path / "holding").exists() or process.poll() is not None)
    edit(tmp_path / "params.yaml", '"epochs": 3', '"epochs": 12')
    edit(tmp_path / "slow.py", '"label": "a"', '"label": "b"')
    (tmp_path / "hold").unlink()
    assert process.wait(300) == 0
    edit(tmp_path / "slow.py", '"label": "b"', '"label": "a"')

    model = tmp_path / "results/e/slow"
    assert (model / "code/slow.py").read_text() == SLOW
    assert mmflow.load(model).predict({"text": "any"})["label"] == "a"
    assert read_json(model / "model.json")["settings"]["epochs"] == 3
    run(tmp_path, "dvc", "repro")
    assert read_json(model / "model.json")["settings"]["epochs"] == 12


@pytest.mark.pipeline
def test_an_edit_that_lasts_only_while_a_stage_runs_is_not_kept(tmp_path):
    """The corpus changes between `fingerprint` and `prepare`, and then changes back."""
    run(tmp_path, "mmflow", "init", ".")
    whole = (reviews_project(tmp_path, {"most_frequent": {}}) / "reviews.csv").read_text()
    run(tmp_path, "dvc", "repro", "fingerprint")
    edit(tmp_path / "reviews.csv", "dull film 0,a\n", "")
    run(tmp_path, "dvc", "repro", "--single-item", "prepare@d")
    (tmp_path / "reviews.csv").write_text(whole)
    assert "d: 40 examples" in run(tmp_path, "dvc", "repro", "prepare@d")


@pytest.fixture
def slow_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "table.txt").write_text("as it was")
    reviews_project(tmp_path, {"slow": {"model": "slow.py:Slow", "table": "table.txt"}})
    prepare(Project(), "d")
    schedule = Schedule(parse_experiment(Project(), "e"))
    return schedule.finals(schedule.plan.models[0])[0]


def test_a_fit_whose_named_file_changes_is_not_cached(slow_fit):
    with pytest.raises(MmflowError, match=r"table\.txt has changed since this stage began"):
        run_fits([slow_fit], 1)
    assert not slow_fit.finished


def test_a_worker_with_other_code_than_the_drivers_refuses_the_fit(slow_fit):
    with pytest.raises(MmflowError, match="own code has changed"):
        run_fits([replace(slow_fit, code="of an earlier install")], 1)


def noise_project(folder, **dataset):
    for number in range(4):
        write_noise(folder / "raw" / f"{number}.wav", seed=number)
    (folder / "raw/list.csv").write_text("audio\n0.wav\n1.wav\n2.wav\n3.wav\n")
    return {"datasets": {"d": {"corpus": "manifest", "path": "raw/list.csv"} | dataset}}


def test_media_that_changes_while_it_is_prepared_is_not_cached(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MMFLOW_STORAGE", str(tmp_path / "storage"))
    opened, find = project(noise_project(tmp_path)), prepare_stage.find_known_rows
    with monkeypatch.context() as patch:
        late_edit = lambda chunks: (find(chunks), write_noise(tmp_path / "raw/2.wav", 2))  # noqa: E731
        patch.setattr(prepare_stage, "find_known_rows", late_edit)
        with pytest.raises(MmflowError, match=r"2\.wav was changed while it was being prepared"):
            prepare(opened, "d")
    write_noise(tmp_path / "raw/2.wav", seed=2)
    prepare(opened, "d")
    assert Dataset.open(opened.shards / "d").values("seconds") == pytest.approx([0.3] * 4)


def damage(file):
    """Changes some bytes in place, as a failing disk would: the size and the time stay."""
    before = file.stat()
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(before.st_size // 2)
        stream.write(b"damage")
    file.chmod(before.st_mode)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.pipeline
def test_damaged_bytes_never_come_back(tmp_path):
    run(tmp_path, "mmflow", "init", ".")
    run(make_project(tmp_path, noise_project(tmp_path)), "dvc", "repro")
    whole = folder_bytes(shards := tmp_path / "data/shards/d")
    for removed, options in [
        ([], []),
        (["data/shards"], ["--force"]),
        (["data/shards", ".mmflow"], []),
    ]:
        damage(shards / "00000.arrow")
        for folder in removed:
            shutil.rmtree(tmp_path / folder)
        run(tmp_path, "dvc", "repro", *options, "prepare@d")
        assert folder_bytes(shards) == whole, removed


def test_a_damaged_shard_is_not_trained_on_or_copied_from(tmp_path, monkeypatch):
    monkeypatch.chdir(reviews_project(tmp_path, {"knn": {}}))
    prepare(Project(), "d")
    damage(tmp_path / "data/shards/d/00000.arrow")
    with pytest.raises(MmflowError, match=r"00000\.arrow is absent, damaged"):
        train(Project(), "e")

    prepare(Project(make_project(tmp_path, noise_project(tmp_path))), "d")
    before = Dataset.open(tmp_path / "data/shards/d").arrays("audio").joined(np.arange(3))
    damage(tmp_path / "data/shards/d/00000.arrow")
    edit(tmp_path / "raw/list.csv", "3.wav\n", "")  # a new chunk, which would copy the old rows
    prepare(Project(), "d")
    after = Dataset.open(tmp_path / "data/shards/d").arrays("audio").joined(np.arange(3))
    np.testing.assert_array_equal(after, before)


def test_a_damaged_shard_in_the_storage_is_replaced(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MMFLOW_STORAGE", str(tmp_path / "storage"))
    prepare(opened := project(noise_project(tmp_path)), "d")
    (blob,) = (tmp_path / "storage/blobs").iterdir()
    whole = blob.read_bytes()
    damage(blob)
    shutil.rmtree(opened.cache)
    prepare(opened, "d")
    assert blob.read_bytes() == (opened.shards / "d/00000.arrow").read_bytes() == whole


@pytest.mark.pipeline
def test_redo_reuses_nothing_from_the_storage_and_libraries_are_recorded(tmp_path):
    run(tmp_path, "mmflow", "init", "project")
    folder, storage = reviews_project(tmp_path / "project", {"knn": {}}), tmp_path / "storage"
    run(folder, "dvc", "repro", MMFLOW_STORAGE=storage)
    output = run(folder, "mmflow", "redo", MMFLOW_STORAGE=storage)
    assert "(40 extracted anew)" in output
    assert "2 fits to run, 0 reused" in output

    fit = read_json(folder / "results/e/summary.json")["models"]["knn"]["fits"][0]
    assert fit["libraries"] == read_json(folder / "results/e/knn/model.json")["libraries"]
    assert fit["libraries"]["numpy"] == np.__version__
    assert read_json(folder / "data/shards/d/manifest.json")["libraries"]["numpy"] == np.__version__
    runs = mlflow_runs(folder, "e")[1]
    assert [run.data.tags["version.mmflow"] for run in runs] == [mmflow.__version__] * 4
