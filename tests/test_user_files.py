"""No command destroys or sends away a file that is not its own, or the only copy of a result."""

import os
import shutil
import stat
from pathlib import Path

import mlflow
import pytest
from helpers import CHECKOUT, edit, make_project, reviews_project, run, write_noise

import mmflow
from mmflow import MmflowError
from mmflow.commands.check import check
from mmflow.commands.init import init
from mmflow.config.datasets import parse_dataset
from mmflow.config.inputs import data_files
from mmflow.config.project import Project
from mmflow.core.files import read_json, write_text
from mmflow.stages.fingerprint import fingerprint
from mmflow.stages.generate import generate
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import train
from mmflow.tracking.local_store import store_uri

OUTPUTS = [
    "data/shards/d/clips/a.wav",
    "data/shards/d/manifest.json",
    "data/generated/shapes/mine.png",
    "data/digests/e",
    "metrics/e.json",
    "plots/e/scores.csv",
    "results/report.html",
]


def run_stages():
    prepare(Project(), "d")
    train(Project(), "e")


@pytest.mark.parametrize("folder", ["results/e", "data/shards/d", "plots/e/figures", ".mmflow"])
def test_a_corpus_among_the_outputs_is_refused(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(reviews_project(tmp_path, {"knn": {}}))
    os.renames("reviews.csv", f"{folder}/reviews.csv")
    edit(tmp_path / "params.yaml", "reviews.csv", f"{folder}/reviews.csv")
    for command in check, fingerprint:
        with pytest.raises(MmflowError, match="is an output of this pipeline"):
            command(Project())


def test_a_corpus_at_the_projects_folder_does_not_take_in_results(project, tmp_path):
    for name in "dog/a.wav", "cat/b.wav":
        write_noise(tmp_path / name)
    dataset = {"corpus": "folders", "path": ".", "features": {"audio": {}}}
    experiment = {"dataset": "d", "task": "classify", "models": {"knn": {}}}
    plan = parse_dataset(
        project({"datasets": {"d": dataset}, "experiments": {"e": experiment}}), "d"
    )
    assert len(plan.list().examples) == 2
    write_noise(tmp_path / "results/e/knn/figures/example.wav")
    with pytest.raises(MmflowError, match=r"example\.wav, which is an output"):
        plan.list()


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_file_in_an_outputs_place_stops_every_stage(tmp_path, monkeypatch, name):
    monkeypatch.chdir(reviews_project(tmp_path, {"knn": {}}))
    params = read_json(tmp_path / "params.yaml") | {"generate": {"shapes": {"painters": 2}}}
    write_text(make_project(tmp_path, params) / name, '{"mine": true}')
    stages = [(generate, "shapes"), (prepare, "d"), (train, "e")]
    for stage, *arguments in [(check,), (fingerprint,), (report,), *stages]:
        with pytest.raises(MmflowError, match=f"did not write.*{name}"):
            stage(Project(), *arguments)
    assert (tmp_path / name).read_text() == '{"mine": true}'


def test_a_file_added_to_shards_or_a_generated_corpus_is_noticed(project, tmp_path):
    block = {"corpus": "manifest", "path": "data/generated/shapes/manifest.csv"}
    block["features"] = {"text": {}}
    opened = project({"generate": {"shapes": {"painters": 2}}, "datasets": {"d": block}})
    generate(opened, "shapes")
    prepare(opened, "d")
    fingerprint(opened)
    for name in "data/generated/shapes/images/mine.png", "data/shards/d/notes.txt":
        write_text(tmp_path / name, "mine")
        with pytest.raises(MmflowError, match=name):
            fingerprint(opened)
        (tmp_path / name).unlink()


@pytest.mark.parametrize("name", ["results/speech/table.csv", "metrics/shapes.json"])
def test_init_refuses_a_folder_whose_files_the_pipeline_would_replace(tmp_path, name):
    write_text(tmp_path / name, "{}")
    with pytest.raises(MmflowError, match="did not write"):
        init(tmp_path, None, None)
    assert not (tmp_path / "params.yaml").exists()


@pytest.mark.pipeline
def test_notes_and_the_last_good_model_outlive_reruns(tmp_path):
    run(tmp_path, "mmflow", "init", ".")
    (tmp_path / "mine.py").write_text(
        "from mmflow.tasks.classify.baseline import MostFrequent\n"
        "class Mine(MostFrequent):\n"
        "    def fit(self, *_): return {}\n"
    )
    models = {"mine": {"model": "mine.py:Mine"}, "knn": {}, "linear": {}}
    run(reviews_project(tmp_path, models), "dvc", "repro")
    results = tmp_path / "results/e"
    (results / "mine/NOTES.md").write_text("mine")
    assert "train@e' didn't change" in run(tmp_path, "dvc", "repro")
    assert (results / "mine/NOTES.md").stat().st_nlink == 1, "DVC took it into its cache"

    others = ["knn/NOTES.md", "knn/figures/poster.png", "../../plots/e/figures/poster.png"]
    for name in others:
        (results / name).write_text("mine")
    del models["knn"]
    edit(tmp_path / "mine.py", "return {}", "raise ValueError")
    output = run(reviews_project(tmp_path, models), "dvc", "repro", fails=True)
    assert "mine failed, so its folder still holds the model of an earlier run" in output
    assert mmflow.load(results / "mine").predict({"text": "any"})["label"]
    assert {(results / name).read_text() for name in ["mine/NOTES.md", *others]} == {"mine"}
    assert not (results / "knn/model.json").exists()
    assert not (tmp_path / "plots/e/figures/knn-confusion.png").exists()


@pytest.mark.pipeline
def test_a_file_under_a_name_that_mmflow_needs_is_set_aside(tmp_path, monkeypatch):
    monkeypatch.chdir(reviews_project(tmp_path, {"linear": {}}))
    write_text(tmp_path / "results/e/summary.json", "mine")
    run_stages()
    write_text(tmp_path / "results/e/linear/predictions.jsonl", "edited")
    run_stages()
    assert (tmp_path / "results/e/summary.yours-1.json").read_text() == "mine"
    assert (tmp_path / "results/e/linear/predictions.yours-1.jsonl").read_text() == "edited"
    files = (tmp_path / "results/e/linear").glob("*.*")
    assert len({stat.S_IMODE(file.stat().st_mode) for file in files}) == 1, "the weights' mode"


@pytest.mark.pipeline
def test_fetch_keeps_the_results_that_it_replaces(tmp_path, monkeypatch):
    monkeypatch.setenv("MMFLOW_STORAGE", str(tmp_path / "storage"))
    run(tmp_path, "mmflow", "init", "project")
    run(folder := reviews_project(tmp_path / "project", {"knn": {}}), "mmflow", "job", "one")
    monkeypatch.chdir(reviews_project(folder, {"linear": {}}))
    run_stages()
    (folder / "results/e/linear/NOTES.md").write_text("mine")
    for _ in range(2):
        run(folder, "mmflow", "fetch", "one")
    assert (folder / "results/e/knn/model.json").exists()
    (kept,) = (folder / "results").glob("e.*")
    assert (kept / "linear/NOTES.md").read_text() == "mine"
    assert mmflow.load(kept / "linear").predict({"text": "fine"})["label"] == "b"


def test_export_replaces_only_its_own_file(tmp_path):
    loaded = mmflow.load(CHECKOUT / "tests/released/1/results/speech/conv_ctc")
    for _ in range(2):
        loaded.export(tmp_path / "model.onnx")
    with pytest.raises(MmflowError, match="is already there"):
        loaded.export(write_noise(tmp_path / "a.wav"))


@pytest.mark.parametrize("corpus", ["manifest", "sphinx"])
def test_only_what_the_corpus_lists_is_uploaded(project, tmp_path, speech_corpus, corpus):
    if corpus == "manifest":
        write_noise(tmp_path / "clips/a.wav")
        (tmp_path / "train.csv").write_text("audio,text\na.wav,hello\n")
    else:
        shutil.copytree(speech_corpus, tmp_path, dirs_exist_ok=True)
    secrets = ["credentials.json", "keys/id_rsa", "clips/private.wav", "etc/passwords.txt"]
    for name in secrets:
        write_text(tmp_path / name, "hush")
    opened = project({"datasets": {"d": {"corpus": corpus, "path": "."}}})
    sent = [file.relative_to(tmp_path) for file in data_files(opened)]
    assert not set(map(Path, secrets)).intersection(sent)

    listing = parse_dataset(opened, "d").list().digest()
    for name in "params.yaml", *sent:
        os.renames(tmp_path / name, tmp_path / "head" / name)
    os.chdir("head")
    assert parse_dataset(Project(), "d").list().digest() == listing


def test_init_names_data_in_the_project_by_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "calls/raw/list.csv", "audio,text\n")
    init(Path("calls"), "manifest", "calls/raw/list.csv")
    assert 'path: "raw/list.csv"' in (tmp_path / "calls/params.yaml").read_text()


def test_init_takes_any_one_ucr_set(tmp_path, monkeypatch):
    for part in "TRAIN", "TEST":
        write_text(tmp_path / f"Beef/Beef_{part}.tsv", "1\t0.5\t0.25\n2\t1\t2\n")
    init(tmp_path / "project", "ucr", str(tmp_path / "Beef"))
    monkeypatch.chdir(tmp_path / "project")
    assert len(parse_dataset(Project(), "ucr").list().examples) == 4


def tracked(folder):
    """The experiment's runs, and the path of a file that one of them holds."""
    client = mlflow.MlflowClient(store_uri(folder))
    runs = client.search_runs([client.get_experiment_by_name("e").experiment_id])
    return runs, Path(client.download_artifacts(runs[0].info.run_id, "model.json"))


@pytest.mark.pipeline
@pytest.mark.parametrize("name", ["why?", "my%20runs #1"])
def test_tracking_stays_in_the_project_wherever_that_is(tmp_path, monkeypatch, name):
    (folder := tmp_path / name).mkdir()
    monkeypatch.chdir(reviews_project(folder, {"linear": {}}))
    run_stages()
    assert list(tmp_path.iterdir()) == [folder]
    assert tracked(folder)[1].is_file()

    monkeypatch.chdir(moved := folder.rename(tmp_path / f"moved {name}"))
    fingerprint(Project())
    assert tracked(moved)[1].is_file()
    reviews_project(moved, {"linear": {"l2": 1}})
    run_stages()
    assert list(tmp_path.iterdir()) == [moved]
    assert len(list(moved.glob("mlruns/e/*/artifacts/model.json"))) == len(tracked(moved)[0]) == 3


@pytest.mark.pipeline
def test_tracking_goes_on_after_its_experiment_is_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(reviews_project(tmp_path, {"linear": {}}))
    run_stages()
    client = mlflow.MlflowClient(store_uri(tmp_path))
    client.delete_experiment(deleted := client.get_experiment_by_name("e").experiment_id)
    report(Project())
    assert [run.info.status for run in tracked(tmp_path)[0]] == ["FINISHED"] * 2
    assert client.get_experiment(deleted).lifecycle_stage == "deleted"
