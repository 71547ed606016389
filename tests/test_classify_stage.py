"""Classification experiments, from raw files to predictions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CHECKOUT, make_project, mlflow_runs, run
from sklearn import model_selection, neighbors

import mmflow
from mmflow.commands.evaluate import evaluate
from mmflow.commands.inspect import inspect
from mmflow.config.project import Project
from mmflow.core.devices import pick_device
from mmflow.core.files import read_json, read_jsonl
from mmflow.data.shards import Dataset
from mmflow.demo.shapes import ShapesCorpus
from mmflow.evaluation.splits import SplitSettings, Splitter
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import train
from mmflow.tasks.classify.coordinated import Coordinated
from mmflow.tasks.classify.task import Classify
from mmflow.training.model import Run

pytestmark = pytest.mark.pipeline
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FEATURES = {"image": {"size": 16}, "text": {}}


def experiment(path, models, split=None, **dataset):
    return {
        "datasets": {"d": {"corpus": "manifest", "path": str(path)} | dataset},
        "experiments": {
            "e": {"dataset": "d", "task": "classify", "split": split or {}, "models": models}
        },
    }


def run_stages(project, dataset="d", name="e"):
    prepare(project, dataset)
    train(project, name)
    return read_json(project.results / name / "summary.json")


@pytest.fixture(scope="module")
def prepared_shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    ShapesCorpus().write(folder)
    models = {
        "knn": {"modalities": ["image"], "search": {"k": [1, 3, 7], "distance": ["l1", "l2"]}},
        "joined": {"model": "knn", "k": 3},
        "linear": {"search": {"l2": [0.001, 10]}},
    }
    split = {"method": "kfold", "folds": 3, "inner_folds": 3}
    make_project(folder, experiment("manifest.csv", models, split, features=FEATURES))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        prepare(Project(), "d")
    return folder


@pytest.fixture(scope="module")
def shapes(prepared_shapes):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(prepared_shapes)
        train(Project(), "e")
        report(Project())
        inspect(Project(), "d")
    return prepared_shapes


def test_nested_search_scores_equal_scikit_learns(shapes):
    data, results = Dataset.open(shapes / "data/shards/d"), shapes / "results/e"
    ids, y = data.values("id"), np.array(data.values("label"))
    x = data.arrays("image").joined(np.arange(len(ids))).reshape(len(ids), -1).astype(float)
    parts = {}
    for line in read_jsonl(results / "splits.jsonl"):
        parts.setdefault((line["fold"], line["part"]), []).append(ids.index(line["id"]))
    entry, expected = read_json(results / "summary.json")["models"]["knn"], []
    for fold, fit in enumerate(entry["fits"]):
        rest = np.setdiff1d(range(len(ids)), parts[fold, "test"])
        inner = [parts[fold, f"search {n}"] for n in range(3)]
        assert sorted(np.concatenate(inner)) == list(rest)
        cv = [
            (np.flatnonzero(~np.isin(rest, held)), np.flatnonzero(np.isin(rest, held)))
            for held in inner
        ]
        guesses = model_selection.cross_val_predict(
            neighbors.KNeighborsClassifier(1), x[rest], y[rest], cv=cv
        )
        expected.append(np.mean(guesses == y[rest]))
        assert set(fit["chosen"]) == {"k", "distance"}
    (found,) = (t["score"] for t in entry["search"] if t["settings"] == {"k": 1, "distance": "l2"})
    assert found == pytest.approx(np.mean(expected))


def test_each_example_is_tested_once_and_models_beat_the_baseline(shapes):
    summary = read_json(shapes / "results/e/summary.json")
    for label, scores in read_json(shapes / "metrics/e.json").items():
        lines = read_jsonl(shapes / "results/e" / label / "predictions.jsonl")
        assert len({line["id"] for line in lines}) == len(lines) == 600
        assert len({(line["group"], line["fold"]) for line in lines}) == 20
        assert scores["accuracy"] == np.mean([line["label"] == line["truth"] for line in lines])
    assert all(
        test["significant"] for test in summary["comparisons"] if "most_frequent" in test["models"]
    )
    assert all(fit["chosen"] == {"l2": 0.001} for fit in summary["models"]["linear"]["fits"])


def test_the_report_and_mlflow_show_it(shapes):
    page = (shapes / "results/report.html").read_text()
    for figure in (
        "knn: search",
        "knn: neighbours",
        "knn: confusion",
        "linear: templates-image",
        "linear: templates-text",
    ):
        assert f'alt="{figure}"' in page
    runs = {run.info.run_name: run for run in mlflow_runs(shapes, "e")[1]}
    assert len(runs) == 4 * (1 + 3)
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert runs["linear fold 2 seed 0"].data.params["chosen.l2"] == "0.001"


FIRST = "results/e/{}/first_fold"


def test_predict_takes_each_modality(shapes):
    line = read_jsonl(shapes / "results/e/linear/predictions.jsonl")[0]
    data = Dataset.open(shapes / "data/shards/d")
    text = data.values("text")[data.values("id").index(line["id"])]
    found = json.loads(
        run(shapes, "mmflow", "predict", FIRST.format("linear"), line["id"], "--text", text)
    )
    assert (found["label"], found["confidence"]) == (
        line["label"],
        pytest.approx(line["confidence"], abs=1e-3),
    )
    for label in "knn", "joined":
        model = mmflow.load(shapes / FIRST.format(label))
        expected = read_jsonl(shapes / "results/e" / label / "predictions.jsonl")[0]["label"]
        assert model.predict({"image": shapes / line["id"], "text": text})["label"] == expected
        first = read_json(shapes / "results/e/summary.json")["models"][label]["fits"][0]
        assert (
            evaluate(model, str(shapes / "data/shards/d"), None)["accuracy"]
            == first["scores"]["accuracy"]
        )
    with pytest.raises(mmflow.MmflowError, match="needs image and text"):
        model.predict(model.pair_up([shapes / line["id"]], []))


def test_a_new_setting_costs_only_its_own_trials(shapes, tmp_path, monkeypatch, capsys):
    shutil.copytree(shapes, tmp_path, dirs_exist_ok=True)
    params = read_json(tmp_path / "params.yaml")
    params["experiments"]["e"]["models"]["linear"]["search"]["l2"].append(100)
    monkeypatch.chdir(make_project(tmp_path, params))
    train(Project(), "e")
    output = capsys.readouterr().err
    assert "9 search trials to run, 72 reused" in output
    assert "0 fits to run, 12 reused" in output


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
@pytest.mark.parametrize("constraint", ["triplet", "ranking", "reconstruction"])
def test_the_constraint_is_what_makes_retrieval_work(prepared_shapes, tmp_path, constraint, device):
    data, scores = Dataset.open(prepared_shapes / "data/shards/d"), {}
    (fold,) = Splitter(data, SplitSettings()).folds
    for weight in 0, 1:
        config = Coordinated.Config(constraint=constraint, constraint_weight=weight)
        torch.manual_seed(0)
        model = Coordinated(config, Coordinated.survey(config, data, fold.train)).to(device)
        model.fit(data, fold, Run(Classify(), tmp_path / str(weight), 0, pick_device(device)))
        scores[weight] = Classify().validate(model, data, fold.test).scores
    assert scores[1]["accuracy"] > 0.6
    for metric in "image_to_text_recall_10", "text_to_image_recall_10":
        assert scores[1][metric] > max(0.5, scores[0][metric] + 0.15)


def test_one_modality_retrieves_the_other_from_raw_inputs(shapes, project):
    run_stages(project(experiment(shapes / "manifest.csv", {"coordinated": {}}, features=FEATURES)))
    data = Dataset.open(shapes / "data/shards/d")
    captions = dict(zip(data.values("id"), data.values("text"), strict=True))
    tested = read_jsonl(Path("results/e/coordinated/predictions.jsonl"))
    files = [shapes / line["id"] for line in tested]
    model = mmflow.load("results/e/coordinated")
    alone = model.predict(files[0])["embeddings"]
    assert alone == {"image": pytest.approx(tested[0]["embeddings"]["image"], abs=2e-4)}
    best = model.retrieve({"text": "a large red shape"}, files)[:5]
    assert all("red" in captions[str(Path(p["file"]).relative_to(shapes))] for p in best)
    texts = ["a small blue shape", captions[str(Path(best[0]["file"]).relative_to(shapes))]]
    output = run(".", "mmflow", "retrieve", "results/e/coordinated", best[0]["file"], *texts)
    assert [json.loads(line)["input"]["text"] for line in output.splitlines()] == texts[::-1]


def test_with_shuffled_labels_search_and_early_stopping_leave_the_score_at_chance(shapes, tmp_path):
    header, *rows = [line.split(",") for line in (shapes / "manifest.csv").read_text().splitlines()]
    labels = np.random.default_rng(0).permutation(np.arange(len(rows)) % 2)
    lines = [f"{row[0]},{row[1]},{label}" for row, label in zip(rows, labels, strict=True)]
    (tmp_path / "m.csv").write_text("\n".join([",".join(header[:3]), *lines]))
    models = {
        "knn": {"search": {"k": list(range(1, 41)), "distance": ["l1", "l2"]}},
        "coordinated": {"train": {"epochs": 25}, "search": {"train": {"lr": [0.003, 0.03]}}},
    }
    params = experiment(
        "m.csv", models, {"method": "kfold", "folds": 5}, features=FEATURES, media_root=str(shapes)
    )
    run(make_project(tmp_path, params), "mmflow", "prepare", "d")
    run(tmp_path, "mmflow", "train", "e")
    entries = read_json(tmp_path / "results/e/summary.json")["models"]
    for label in models:
        assert abs(entries[label]["scores"]["accuracy"] - 0.5) < 2.5 * np.sqrt(0.25 / 600)
    # Had the test rows done the choosing, the score would be what validation believed.
    assert np.mean([fit["validation"] for fit in entries["coordinated"]["fits"]]) > 0.56


def test_word_tags_from_a_file_to_a_prediction(project, tmp_path):
    random = np.random.default_rng(0)
    places, people = ["Rome", "Oslo", "Lima"], ["Ann", "Bo", "Cy"]
    text = "".join(
        f"{random.choice(people)} B-per\nsaw O\n{n} O\nin O\n"
        f"Old B-loc\n{random.choice(places)} I-loc\n\n"
        for n in range(60)
    )
    (tmp_path / "a.conll").write_text(text)
    summary = run_stages(project(experiment("a.conll", {"knn": {}, "linear": {}}, corpus="conll")))
    assert {k: entry["scores"]["f1"] for k, entry in summary["models"].items()} == {
        "knn": 1,
        "linear": 1,
        "most_frequent": 0,
    }
    found = mmflow.load("results/e/linear").predict({"text": "Di saw 7 in Old Paris"})
    assert found["tags"] == ["B-per", "O", "O", "O", "B-loc", "I-loc"]


@pytest.mark.parametrize(
    ("name", "errors", "rows"),
    [
        ("GunPoint", {"euclidean": 13, "dtw": 14}, 150),
        ("ItalyPowerDemand", {"euclidean": 46, "dtw": 51}, 1029),
        ("Trace", {"euclidean": 24, "dtw": 0}, 100),
        ("Coffee", {"euclidean": 0, "dtw": 0}, 28),
    ],
)
def test_errors_on_ucr_are_the_published_ones(corpora, project, name, errors, rows):
    text = (CHECKOUT / "pipelines/ucr.yaml").read_text()
    text = text.replace("/data/UCRArchive_2018", str(corpora / "ucr")).replace(
        "name: GunPoint", f"name: {name}"
    )
    summary = run_stages(project(text), "ucr", "ucr")
    for label, count in errors.items():
        assert summary["models"][label]["scores"]["accuracy"] == (rows - count) / rows
