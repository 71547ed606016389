"""The examples of docs/extending.md as they are printed, and the shape of the model contract."""

import ast
import csv
import json
import shutil

import numpy as np
import pytest
import ruamel.yaml
import torch
from documents import blocks
from helpers import CHECKOUT, make_project, mlflow_runs, run, write_noise, write_table

import mmflow
from mmflow.core.code import load_class
from mmflow.core.files import read_json, read_jsonl, write_json
from mmflow.demo.shapes import ShapesCorpus
from mmflow.tasks import TASKS
from mmflow.training.model import Estimator
from mmflow.training.task import Task

FILES = {block.split()[1]: block for block in blocks("python", "extending.md")}


def printed(name):
    """The block of params.yaml that names this file."""
    (block,) = (block for block in blocks("yaml", "extending.md") if name in block)
    return ruamel.yaml.YAML(typ="safe", pure=True).load(block)


@pytest.mark.parametrize("name", FILES)
def test_an_example_is_short(name):
    assert len(FILES[name].splitlines()) <= (60 if name == "my_task.py" else 25)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    run(folder, "mmflow", "init", ".")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "shapes").mkdir()
    ShapesCorpus(painters=6, pictures=12).write(folder / "shapes")
    header, *lines = (folder / "shapes/manifest.csv").read_text().splitlines()
    sounds = [write_noise(folder / f"shapes/{n}.wav", seed=n).name for n in range(len(lines))]
    rows = map(",".join, zip([header, *lines], ["audio", *sounds], strict=True))
    (folder / "shapes/manifest.csv").write_text("\n".join(rows))
    sizes = np.random.default_rng(0).uniform(1, 5, (80, 2))
    prices = [{"rooms": a, "area": b, "price": a + 2 * b - 9} for a, b in sizes.tolist()]
    write_table(folder / "prices.csv", prices)

    params = printed("my_task.py")
    models = printed("my_classifier.py")["models"] | printed("my_encoder.py")["models"]
    models["sparse"] = {"model": "my_loss.py:SparseGated", "sparsity": 0.5}
    for block in *models.values(), params["experiments"]["prices"]["models"]["line"]:
        block["train"] = {"epochs": 10} | block.get("train", {}) | {"workers": 2}
    features = {"image": {"size": 16}, "text": {}} | printed("my_feature.py")["features"]
    shapes = {"corpus": "manifest", "path": "shapes/manifest.csv", "features": features}
    params["datasets"]["shapes"] = shapes
    experiment = {"dataset": "shapes", "task": "classify", "models": models}
    params["experiments"]["shapes"] = experiment | printed("my_metric.py")
    run(make_project(folder, params), "dvc", "repro")
    return folder


@pytest.mark.pipeline
def test_a_users_metric_ranks_and_picks_epochs(extended):
    summary = read_json(extended / "results/shapes/summary.json")
    assert summary["metric"] == "worst_recall"
    for label, entry in summary["models"].items():
        records = read_jsonl(extended / "results/shapes" / label / "predictions.jsonl")
        truths, guesses = (np.array([line[key] for line in records]) for key in ("truth", "label"))
        worst = min(np.mean(guesses[truths == name] == name) for name in set(truths))
        assert entry["scores"]["worst_recall"] == pytest.approx(worst)
    curve = read_jsonl(extended / "results/shapes/gated/curve.jsonl")
    best = max(point["validation_worst_recall"] for point in curve)
    assert summary["models"]["gated"]["fits"][0]["validation"] == best


@pytest.mark.pipeline
def test_named_terms_add_up_over_two_workers_and_are_logged(extended):
    for point in read_jsonl(extended / "results/shapes/sparse/curve.jsonl"):
        assert point["loss_sparsity"] > 0
        assert point["loss_classes"] + point["loss_sparsity"] == pytest.approx(point["loss"], 1e-4)
    runs = {own.info.run_name: own for own in mlflow_runs(extended, "shapes")[1]}
    assert "loss_sparsity" in runs["sparse"].data.metrics


@pytest.mark.pipeline
@pytest.mark.parametrize("label", ["gated", "sparse", "mlp"])
def test_a_copied_classifier_predicts_as_it_was_scored(extended, label, tmp_path, monkeypatch):
    shutil.copytree(extended / "results/shapes" / label, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    record = read_jsonl(tmp_path / "model/predictions.jsonl")[0]
    with (extended / "shapes/manifest.csv").open() as table:
        (row,) = (row for row in csv.DictReader(table) if row["image"] in record["id"])
    files = {name: extended / "shapes" / row[name] for name in ("image", "audio")}
    found = mmflow.load("model").predict(files | {"text": row["text"]})
    assert (found["label"], found["confidence"]) == pytest.approx(
        (record["label"], record["confidence"]), abs=1e-3
    )


@pytest.mark.pipeline
def test_a_users_task_trains_and_predicts_away_from_its_project(extended, tmp_path):
    scores = read_json(extended / "metrics/prices.json")["line"]
    assert scores["pearson"] > 0.95
    shutil.copytree(extended / "results/prices/line", tmp_path / "model")
    command = ["mmflow", "predict", "model", "--input", "rooms=2", "--input", "area=4"]
    assert "--trust-code" in run(tmp_path, *command, fails=True, XDG_CACHE_HOME=tmp_path)
    assert json.loads(run(tmp_path, *command))["value"] == pytest.approx(1, abs=0.5)


@pytest.mark.pipeline
def test_a_card_cannot_name_an_encoder_outside_its_folder(extended, tmp_path):
    shutil.copytree(extended / "results/shapes/mlp", tmp_path / "model")
    card = read_json(tmp_path / "model/model.json")
    card["settings"]["encoders"]["image"]["kind"] = f"{extended}/my_encoder.py:Patches"
    write_json(tmp_path / "model/model.json", card)
    with pytest.raises(mmflow.MmflowError, match="does not hold"):
        mmflow.load(tmp_path / "model", trust_code=True)


@pytest.mark.parametrize("task", TASKS)
def test_a_model_is_at_most_three_classes_below_a_module(task):
    for reference in load_class(TASKS[task], Task).models.values():
        classes = load_class(reference, Estimator).__mro__
        modules = [kind for kind in classes if issubclass(kind, torch.nn.Module)]
        assert len(modules) <= 1 + 3, modules


def test_public_functions_and_classes_are_documented():
    """A method may instead override a documented one, so methods are left to the reader."""
    for file in (CHECKOUT / "mmflow").rglob("*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                assert ast.get_docstring(node), f"{file}: {node.name}"
