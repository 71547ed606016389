"""What released versions stored, from generated corpora, by shard format. Never rewrite it."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CHECKOUT, run

import mmflow
from mmflow.config.outputs import results_ledger
from mmflow.core.files import read_json, read_jsonl, write_json
from mmflow.core.ledger import list_files
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import pooled
from mmflow.evaluation.splits import Fold
from mmflow.report.page import render_page
from mmflow.report.runs import finished_records, read_summary
from mmflow.training.loop import Trainer
from mmflow.training.model import Run

RELEASED = Path(__file__).parent / "released"
MODELS = sorted(file.parent for file in RELEASED.glob("*/results/*/*/model.json"))


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: str(folder.relative_to(RELEASED)))
def test_a_model_predicts_its_shards_as_it_did(folder):
    data = Dataset.open(folder.parents[2] / "data" / "shards" / folder.parent.name)
    stored = read_jsonl(folder / "predictions.jsonl")
    rows = np.array([data.values("id").index(line["id"]) for line in stored])
    predictions = mmflow.load(folder, trust_code=True).model.predict(data, rows)
    for line, before in zip(predictions, stored, strict=True):
        for key in "text", "label", "answer", "program":
            assert line.get(key) == before.get(key)
        assert len(line.get("objects", ())) == len(before.get("objects", ()))
        assert line.get("confidence") == pytest.approx(before.get("confidence"), abs=1e-3)


@pytest.mark.parametrize("name", ["face_from_voice", "separation", "sound_from_video"])
def test_an_audiovisual_model_scores_as_it_did(name):
    data = Dataset.open(RELEASED / "2/data/shards" / name)
    for label, scores in read_json(RELEASED / f"2/metrics/{name}.json").items():
        loaded = mmflow.load(folder := RELEASED / "2/results" / name / label)
        names = [line["id"] for line in read_jsonl(folder / "predictions.jsonl")]
        rows = np.array([data.values("id").index(own) for own in names])
        counts = loaded.task.score(loaded.model, data, rows, loaded.model.predict(data, rows))
        # A score that the fixture's few test examples cannot measure was stored as 0 or 1.
        measured = {key: own for key, own in pooled(counts).items() if own is not None}
        assert all(scores[key] in (0, 1) for key in scores.keys() - measured.keys())
        measured.pop("matching_accuracy", None)
        assert measured == pytest.approx({key: scores[key] for key in measured}, abs=0.02)
        assert len(measured) >= 3


def test_a_checkpoint_resumes(tmp_path):
    shutil.copy(RELEASED / "1/checkpoint.safetensors", tmp_path)
    loaded = mmflow.load(RELEASED / "1/results/speech/conv_ctc")
    data = Dataset.open(RELEASED / "1/data/shards/speech")
    parts = read_jsonl(RELEASED / "1/results/speech/splits.jsonl")
    rows = np.array([data.values("id").index(p["id"]) for p in parts if p["part"] == "train"])
    resumed = Run(loaded.task, tmp_path, 0, loaded.model.device)
    trainer = Trainer(loaded.model, data, Fold(0, rows, rows[:0], rows[:0]), resumed)
    assert trainer.position.step == 2
    assert all(torch.is_tensor(own["exp_avg"]) for own in trainer.optimizer.moments.values())


def test_results_are_reported():
    results = RELEASED / "1/results"
    summaries = {name: read_summary(results / name) for name in ("shapes", "speech")}
    score = summaries["shapes"]["models"]["knn"]["scores"]["accuracy"]
    assert f"{score:.1%}" in render_page(results, summaries)
    records = finished_records(results / "speech", summaries["speech"])
    assert [record.name for record in records] == ["conv_ctc", "deep_speech2", "most_frequent"]


def test_a_summary_of_format_2_is_reported():
    summary = read_summary(results := RELEASED / "3/results/reviews")
    score = summary["models"]["linear"]["scores"]["accuracy"]
    assert f"{score:.1%}" in render_page(results.parent, {"reviews": summary})
    assert results_ledger(results) == list_files(results)


def test_a_score_of_nothing_in_format_1_is_not_shown_as_0(tmp_path):
    summary = read_json(RELEASED / "1/results/speech/summary.json")
    summary["models"]["conv_ctc"]["unscored"] = ["cer"]
    write_json(tmp_path / "summary.json", summary)
    assert read_summary(tmp_path)["models"]["conv_ctc"]["scores"]["cer"] is None


@pytest.mark.pipeline
def test_a_job_with_a_users_code_and_japanese_text(tmp_path):
    """Its models must cut raw text into words as they did when they were trained."""
    job = RELEASED / "2/job"
    run(tmp_path, "mmflow", "init", ".")
    for name in "params.yaml", "dvc.yaml", "reviews.csv", "mine.py", "lengths.py":
        shutil.copy(job / name, tmp_path)
    run(tmp_path, "mmflow", "fetch", "stored", MMFLOW_STORAGE=job)
    data = Dataset.open(tmp_path / "data/shards/reviews")
    texts = dict(zip(data.values("id"), data.values("text"), strict=True))
    for label in "linear", "mine":
        model = mmflow.load(folder := tmp_path / "results/reviews" / label, trust_code=True)
        for stored in read_jsonl(folder / "predictions.jsonl"):
            found = model.predict({"text": texts[stored["id"]]})
            assert found["label"] == stored["label"]
            assert found.get("confidence") == pytest.approx(stored.get("confidence"), abs=1e-3)

    # Its folder has no ledger, and its dvc.yaml lets DVC delete the folder.
    (notes := tmp_path / "results/reviews/linear/NOTES.md").write_text("good enough")
    assert "results/reviews/linear/NOTES.md. Move" in run(tmp_path, "dvc", "repro", fails=True)
    shutil.copy(CHECKOUT / "dvc.yaml", tmp_path)
    run(tmp_path, "dvc", "repro")
    assert read_json(tmp_path / "results/reviews/linear/model.json")["format"] == 2
    others = list_files(notes.parents[1]).keys() - results_ledger(notes.parents[1]).keys()
    assert others == {"linear/NOTES.md"}


def test_a_model_that_holds_copies_of_libraries_does_not_unload_them(tmp_path):
    """An installed mmflow once copied whatever it imported into code/."""
    shutil.copytree(RELEASED / "3/results/reviews/mine", tmp_path / "model")
    (tmp_path / "model/code/colorsys.py").write_text("raise ImportError")
    with (tmp_path / "model/code/mine.py").open("a") as file:
        file.write("import colorsys\n")
    sys.modules.pop("colorsys", None)
    assert mmflow.load(tmp_path / "model", trust_code=True).predict({"text": "a"})["label"]
    assert "colorsys" in sys.modules


def test_a_folder_that_is_not_ours_is_refused_by_name(tmp_path):
    for text in "[]", '{"format": 1}':
        (tmp_path / "model.json").write_text(text)
        with pytest.raises(mmflow.MmflowError, match=r"model\.json was not written by mmflow"):
            mmflow.load(tmp_path)
    with pytest.raises(mmflow.MmflowError, match="~no-such-user/m has no model"):
        mmflow.load("~no-such-user/m")
