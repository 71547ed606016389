"""Scores that would mislead are prevented, refused or explained."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import CHECKOUT, edit, listed_dataset, write_noise

import mmflow
from mmflow import MmflowError
from mmflow.commands.check import check
from mmflow.commands.evaluate import evaluate
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.data.shards import Dataset
from mmflow.experiment.splitting import split_dataset
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import train
from mmflow.tasks.vqa.answers import credit


@pytest.fixture
def table(project):
    """Writes a manifest, and opens a project that classifies it."""

    def write(header, rows, features=("text",), models=("knn",), task="classify", **dataset):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        Path("list.csv").write_text("\n".join(lines))
        dataset |= {"corpus": "manifest", "path": "list.csv"}
        dataset["features"] = {name: {} for name in features}
        experiment = {"dataset": "d", "task": task, "models": {name: {} for name in models}}
        return project({"datasets": {"d": dataset}, "experiments": {"e": experiment}})

    return write


def summary_of(project):
    prepare(project, "d")
    train(project, "e")
    return read_json(project.results / "e/summary.json")


def parts(project):
    return {line["id"]: line["part"] for line in read_jsonl(project.results / "e/splits.jsonl")}


@pytest.mark.pipeline
def test_the_segments_of_a_recording_stay_on_one_side(table, tmp_path):
    for number in range(10):
        write_noise(tmp_path / f"{number}.wav", seconds=2, seed=number)
    rows = [(f"{n}.wav", at / 4, 0.25, n % 2) for n in range(10) for at in range(6)]
    summary = summary_of(opened := table("audio,offset,duration,label", rows, ["audio"]))
    assert len({(name.partition("@")[0], part) for name, part in parts(opened).items()}) == 10
    assert summary["split"]["groups"] == 2


def spoken_by(people):
    return [
        (f"word{person} take{n}", "ab"[person % 2], person) for person in people for n in range(4)
    ]


@pytest.mark.parametrize("column", ["participant", "Subject ID", "patient_id", "SpeakerID"])
def test_a_column_of_people_is_the_group(table, column):
    prepare(opened := table(f"text,label,{column}", spoken_by(range(10))), "d")
    assert len(set(Dataset.open(opened.shards / "d").values("group"))) == 10


def test_a_split_without_groups_says_so(table, capsys):
    check(table("text,label,informant", spoken_by(range(10))))
    assert "The examples have no group" in capsys.readouterr().out
    check(table("text,label,speaker", spoken_by(range(10))))
    assert "no group" not in capsys.readouterr().out


@pytest.mark.pipeline
def test_evaluate_leaves_out_the_speakers_that_were_trained_on(table):
    summary_of(opened := table("text,label,speaker", spoken_by(range(10))))
    model = mmflow.load(opened.results / "e/knn")
    later = [(f"{text} again", label, person) for text, label, person in spoken_by(range(12))]
    prepare(table("text,label,speaker", later), "d")
    scores = evaluate(model, "d", None)
    assert (scores["examples"], scores["left_out_for_seen_group"]) == (16, 32)
    assert evaluate(model, "d", None, seen_groups=True)["scored_in_seen_group"] == 32


@pytest.mark.pipeline
def test_evaluate_repeats_a_corpus_split_that_shares_speakers(table):
    rows = [(*row, "train" if n % 4 else "test") for n, row in enumerate(spoken_by(range(6)))]
    summary = summary_of(opened := table("text,label,speaker,split", rows))
    scores = evaluate(mmflow.load(opened.results / "e/knn"), "d", None)
    assert scores["accuracy"] == summary["models"]["knn"]["scores"]["accuracy"]
    assert scores["examples"] == scores["scored_in_seen_group"] == 6


@pytest.mark.pipeline
def test_rejects_are_judged_by_split_and_stand_beside_the_score(table, tmp_path, capsys):
    rows = [(f"{n}.wav", n % 2, "test" if n < 6 else "train") for n in range(100)]
    for number in range(3, 100):
        write_noise(tmp_path / f"{number}.wav", seconds=0.05, seed=number)
    with pytest.raises(MmflowError, match="3 of 6 test examples were rejected"):
        prepare(table("audio,label,split", rows, ["audio"]), "d")
    summary_of(opened := table("audio,label,split", rows, ["audio"], max_rejected=0.5))
    report(opened)
    for text in capsys.readouterr().err, opened.report.read_text():
        assert re.search(r"\d% \(3 unscored\)", text)
    assert evaluate(mmflow.load(opened.results / "e/knn"), "d", None)["unscored"] == 3


@pytest.mark.pipeline
def test_a_metric_with_nothing_to_count_is_not_0(table, capsys):
    rows = [
        (f"w{n} x", "B-A O" if n < 3 else "O O", "train" if n < 8 else "test") for n in range(12)
    ]
    table("text,tags,split", rows, models=["most_frequent"])
    edit(Path("params.yaml"), '"text": {}', '"text": {"kind": "one_hot"}')
    summary = summary_of(opened := Project())
    report(opened)
    assert read_json(opened.metrics / "e.json") == {"most_frequent": {"f1": None, "accuracy": 1}}
    assert "cannot measure f1" in summary["notes"][-1]
    for text in capsys.readouterr().err, opened.report.read_text():
        assert re.search(r"(?s)most_frequent.{0,80}n/a", text)


def test_test_labels_that_training_lacks(table, capsys):
    def rows(*tested):
        train = [(f"text {n}", n % 2, "train") for n in range(20)]
        return train + [(f"other {n}", label, "test") for n, label in enumerate(tested)]

    with pytest.raises(MmflowError, match=r"No test label occurs in training.*'-1'"):
        check(table("text,label,split", rows(-1, -1)))
    check(table("text,label,split", rows(0, 1, 7)))
    assert "1 of 3 test examples have a label that does not occur" in capsys.readouterr().out
    prepare(opened := table("text,label,split", rows("1.0", "0.0")), "d")
    assert set(Dataset.open(opened.shards / "d").values("label")) == {"0", "1"}


def test_measurements_are_not_taken_for_classes(table):
    values = np.random.default_rng(0).uniform(-3, 3, 300)
    with pytest.raises(MmflowError, match="different numbers"):
        check(table("text,label", enumerate(values.round(1))))
    for grades in (values * 2).round() / 2, (values * 10).round().astype(int):
        check(table("text,label", enumerate(grades)))


@pytest.mark.parametrize(
    ("features", "task", "model", "message"),
    [
        (["audio", "video", "text"], "classify", "coordinated", "needs two modalities"),
        (["video"], "speech", "conv_ctc", "needs sound or another sequence"),
        (["audio"], "speech", "wav2vec2", "needs `audio: {kind: waveform}`"),
        (["video"], "alignment", "tcc", "needs `video: {kind: frames}`"),
        (["audio", "video"], "separation", "nmf", "needs `audio: {kind: waveform}`"),
        (["image"], "vqa", "ban", "needs `image: {kind: picture}`"),
    ],
)
def test_check_finds_features_that_a_model_cannot_use(table, features, task, model, message):
    rows = [(f"{n}.mp4", "hello", n % 2) for n in range(9)]
    with pytest.raises(MmflowError, match=re.escape(message)):
        check(table("file,text,label", rows, features, [model], task))


def test_check_finds_a_split_that_cannot_be_made(table):
    with pytest.raises(MmflowError, match="belong to one group"):
        check(table("text,label,speaker", spoken_by([1])))


def test_wav2vec2_is_not_tested_on_its_own_training_speakers(project):
    opened = project((CHECKOUT / "pipelines/librispeech.yaml").read_text())
    plan = parse_experiment(opened, "librispeech")

    def corpus(splits):
        names = list(map(str, range(len(splits))))
        data = listed_dataset(len(splits), split=splits, group=names, text=names)
        data.manifest = {"corpus": "librispeech"}
        return data

    with pytest.raises(MmflowError, match="wav2vec2 have learned from all of these"):
        split_dataset(plan, corpus(["train"] * 50))
    (fold,) = split_dataset(plan, corpus(["train"] * 50 + ["validation"] * 10)).folds
    assert (fold.test.min() >= 50, len(fold.train) + len(fold.test)) == (True, 60)


@pytest.mark.parametrize("count", range(2, 11))
def test_an_answer_that_everyone_gave_gets_full_credit(count):
    assert credit("red", "red", ["red"] * count) == 1
    assert credit("blue", "red", ["red"] * count) == 0
