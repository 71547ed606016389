"""What released versions stored, from generated corpora, in released/FORMAT. Never rewrite it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mmflow
from mmflow.core.files import read_json, read_jsonl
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
    predictions = mmflow.load(folder).model.predict(data, rows)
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
        assert pooled(counts) == pytest.approx(scores, abs=0.02)


def test_a_checkpoint_resumes(tmp_path):
    shutil.copy(RELEASED / "1/checkpoint.safetensors", tmp_path)
    loaded = mmflow.load(RELEASED / "1/results/speech/conv_ctc")
    data = Dataset.open(RELEASED / "1/data/shards/speech")
    parts = read_jsonl(RELEASED / "1/results/speech/splits.jsonl")
    rows = np.array([data.values("id").index(p["id"]) for p in parts if p["part"] == "train"])
    run = Run(loaded.task, tmp_path, 0, loaded.model.device)
    trainer = Trainer(loaded.model, data, Fold(0, rows, rows[:0], rows[:0]), run)
    assert trainer.position.step == 2
    assert all(torch.is_tensor(own["exp_avg"]) for own in trainer.optimizer.moments.values())


def test_results_are_reported():
    results = RELEASED / "1/results"
    summaries = {name: read_summary(results / name) for name in ("shapes", "speech")}
    score = summaries["shapes"]["models"]["knn"]["scores"]["accuracy"]
    assert f"{score:.1%}" in render_page(results, summaries)
    records = finished_records(results / "speech", summaries["speech"])
    assert [record.name for record in records] == ["conv_ctc", "deep_speech2", "most_frequent"]


def test_a_folder_that_is_not_ours_is_refused_by_name(tmp_path):
    for text in "[]", '{"format": 1}':
        (tmp_path / "model.json").write_text(text)
        with pytest.raises(mmflow.MmflowError, match=r"model\.json was not written by mmflow"):
            mmflow.load(tmp_path)
    with pytest.raises(mmflow.MmflowError, match="~no-such-user/m has no model"):
        mmflow.load("~no-such-user/m")
