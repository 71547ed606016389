"""Training on several datasets, and scoring on named test sets and on slices."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from helpers import listed_dataset, run, write_table
from sklearn import linear_model

import mmflow
from mmflow import MmflowError
from mmflow.commands.evaluate import evaluate
from mmflow.core.files import read_json, read_jsonl
from mmflow.evaluation.splits import SplitSettings, Splitter
from mmflow.report.page import render_page
from mmflow.training.sampler import weighted_rows

NUMBERS = {"numbers": {"columns": ["x", "y"]}}


def points(name, count, shift=0.0, **columns):
    random = np.random.default_rng(list(name.encode()))
    return [
        {
            "id": str(number),
            "x": round(random.normal(number % 2 + shift), 4),
            "y": round(random.normal(), 4),
            "label": "ab"[number % 2],
            "speaker": f"{name} {number // 4}",
        }
        | {key: values[number % len(values)] for key, values in columns.items()}
        for number in range(count)
    ]


def datasets(folder, **tables):
    for name, rows in tables.items():
        write_table(folder / f"{name}.csv", rows)
    return {name: {"path": f"{name}.csv", "features": NUMBERS} for name in tables}


def accuracy(lines):
    return np.mean([line["truth"] == line["label"] for line in lines])


def test_weights_count_as_scikit_learns_do(tmp_path, trained):
    own, more = points("d", 40, split=["train"] * 4 + ["test"] * 4), points("more", 60, shift=1)
    linear = {"linear": {"standardize": False}, "knn": {"k": 200}}
    trained(datasets(tmp_path, d=own, more=more), train_on={"more": 0.25}, models=linear)
    train = pd.DataFrame([row for row in own if row["split"] == "train"] + more)
    test = pd.DataFrame([row for row in own if row["split"] == "test"]).sort_values("id")
    oracle = linear_model.LogisticRegression(C=2, tol=1e-8)
    oracle.fit(train[["x", "y"]], train.label, sample_weight=[1] * 20 + [0.25] * 60)
    lines = read_jsonl(tmp_path / "results/e/linear/predictions.jsonl")
    assert [line["id"] for line in lines] == list(test.id)
    expected = oracle.predict_proba(test[["x", "y"]]).max(axis=1)
    np.testing.assert_allclose([line["confidence"] for line in lines], expected, atol=5e-3)
    assert set(mmflow.load("results/e/knn").model.facts["votes"]) == {1, 0.25}


@hypothesis.given(st.lists(st.sampled_from([0.25, 1, 2.5]), min_size=1), st.integers(0, 9))
def test_an_epoch_holds_each_row_as_often_as_its_weight(weights, epoch):
    weights, rows = np.array(weights * 4), np.arange(4 * len(weights))
    counts = np.bincount(weighted_rows(rows, weights, 0, epoch), minlength=len(rows))
    assert counts.sum() == weights.sum()
    assert (np.abs(counts - weights) < 1).all()


def test_a_further_dataset_never_leaks_into_a_test_or_a_validation():
    groups = [f"s{number}" for number in range(10)] * 2 + ["new", "new"]
    data = listed_dataset(22, group=groups, split=[None] * 21 + ["test"])
    alone = Splitter(listed_dataset(10, group=groups[:10]), SplitSettings(method="kfold"))
    data.manifest = {"datasets": [{"examples": 10, "weight": 1}, {"examples": 12, "weight": 1}]}
    splitter = Splitter(data, SplitSettings(method="kfold", inner_folds=2))
    for outer, before in zip(splitter.folds, alone.folds, strict=True):
        assert list(outer.test) == list(before.test)
        for fold in outer, splitter.with_validation(outer), *splitter.inner_folds(outer):
            held = {groups[row] for row in [*fold.validation, *fold.test, *outer.test]}
            assert list(fold.train) == [row for row in range(21) if groups[row] not in held]
    assert any("2 examples of `train_on` are not trained on" in note for note in splitter.notes)


def test_each_test_set_and_slice_has_its_own_scores(tmp_path, trained):
    splits = ["train"] * 8 + ["test-clean"] * 4 + ["test-other"] * 4
    own = points("d", 96, split=splits, age=["10", "9", "<b>", ""])
    other = [*points("other", 24, shift=2), points("d", 1)[0] | {"id": "seen"}]
    tables = datasets(tmp_path, d=own, other=other)
    summary = trained(tables, test_on="other", slices=["Age", "speaker"], models={"linear": {}})
    entry, rows = summary["models"]["linear"], {row["id"]: row for row in own}
    lines = read_jsonl(tmp_path / "results/e/linear/predictions.jsonl")
    assert list(entry["test_sets"]) == ["test-clean", "test-other", "other"]
    assert list(entry["slices"]["Age"]) == ["9", "10", "<b>", ""]
    for column, parts in ("split", entry["test_sets"]), ("age", entry["slices"]["Age"]):
        for value in {rows[line["id"]][column] for line in lines}:
            some, part = [own for own in lines if rows[own["id"]][column] == value], parts[value]
            assert (part["examples"], part["scores"]["accuracy"]) == (len(some), accuracy(some))
            low, high = part["intervals"]["accuracy"]
            assert low <= accuracy(some) <= high

    model, metrics = mmflow.load("results/e/linear"), read_json(tmp_path / "metrics/e.json")
    right = [model.predict(row)["label"] == row["label"] for row in other[:-1]]
    assert metrics["linear"]["other/accuracy"] == np.mean(right)
    assert any(note.startswith("1 examples of other are in no score") for note in summary["notes"])
    clean = evaluate(model, "d", None)["test_sets"]["test-clean"]
    assert clean["scores"]["accuracy"] == metrics["linear"]["test-clean/accuracy"]
    page = render_page(tmp_path / "results", {"e": summary})
    assert "test-other" in page
    assert "<b>" not in page


def test_a_column_gives_the_folds(tmp_path, trained):
    rows = points("d", 36, fold=[2, 10, 1, 2, 10, ""])
    summary = trained(datasets(tmp_path, d=rows), split={"column": "fold"}, models={"knn": {}})
    lines = read_jsonl(tmp_path / "results/e/knn/predictions.jsonl")
    expected = {row["id"]: [1, 2, 10].index(row["fold"]) for row in rows if row["fold"]}
    assert {line["id"]: line["fold"] for line in lines} == expected
    assert "30 of 30 test examples belong to a group that is also trained on." in summary["notes"]


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"slices": ["speakr"]}, r"e\.slices: .*Did you mean 'speaker'"),
        ({"split": {"column": "fold"}}, r"e\.split: the dataset has no column 'fold'"),
        ({"train_on": ["mor"]}, r"e\.train_on: .*Did you mean 'more'"),
        ({"test_on": ["more"]}, r"d and more differ in features\.numbers\.names"),
    ],
)
def test_mistakes_are_named(tmp_path, trained, experiment, message):
    tables = datasets(tmp_path, d=points("d", 24), more=points("more", 8))
    tables["more"]["features"] = {"numbers": {"columns": ["y", "x"]}}
    with pytest.raises(MmflowError, match=message):
        trained(tables, models={"knn": {}}, **experiment)


@pytest.mark.pipeline
def test_dvc_reruns_an_experiment_when_a_further_dataset_changes(tmp_path, project):
    run(tmp_path, "mmflow", "init", ".")
    tables = datasets(tmp_path, d=points("d", 24), more=points("more", 8))
    experiment = {"dataset": "d", "train_on": "more", "task": "classify", "models": {"knn": {}}}
    tables = {name: own | {"corpus": "manifest"} for name, own in tables.items()}
    project({"datasets": tables, "experiments": {"e": experiment}})
    for count in 8, 12:
        write_table(tmp_path / "more.csv", points("more", count))
        run(tmp_path, "dvc", "repro", "train@e")
        lines = read_jsonl(tmp_path / "results/e/splits.jsonl")
        assert sum(line["id"].startswith("more/") for line in lines) == count
    assert "Running stage 'train@e'" not in run(tmp_path, "dvc", "repro", "train@e")
