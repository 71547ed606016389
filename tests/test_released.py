"""What released versions stored, from generated corpora, by shard format. Never rewrite it."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import CHECKOUT, run

import mmflow
from mmflow.config.outputs import results_ledger
from mmflow.core.files import read_json, read_jsonl, write_json
from mmflow.core.ledger import list_files
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.experiment.reuse import restore_from_results
from mmflow.report.page import render_page
from mmflow.report.runs import finished_records, read_summary
from mmflow.training.model import Run
from mmflow.training.neural import new_trainer

RELEASED = Path(__file__).parent / "released"
MODELS = sorted(file.parent for file in RELEASED.glob("*/results/*/*/model.json"))
MODELS = [folder for folder in MODELS if folder.parent.name != "separation"]  # scored below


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
        for key in "confidence", "value":
            assert line.get(key) == pytest.approx(before.get(key), abs=1e-3)


@pytest.mark.parametrize("name", ["face_from_voice", "separation", "sound_from_video"])
def test_an_audiovisual_model_scores_as_it_did(name):
    data = Dataset.open(RELEASED / "2/data/shards" / name)
    for label, scores in read_json(RELEASED / f"2/metrics/{name}.json").items():
        loaded = mmflow.load(folder := RELEASED / "2/results" / name / label)
        names = [line["id"] for line in read_jsonl(folder / "predictions.jsonl")]
        rows = np.array([data.values("id").index(own) for own in names])
        now = loaded.task.validate(loaded.model, data, rows).scores
        # A score that the fixture's few test examples cannot measure was stored as 0 or 1.
        measured = {key: own for key, own in now.items() if own is not None}
        assert all(scores[key] in (0, 1) for key in scores.keys() - measured.keys())
        measured.pop("matching_accuracy", None)
        if name == "sound_from_video":  # stored as means over hits, and not over materials
            records = loaded.task.evaluate(loaded.model, data, rows)
            hits = [hit for record in records for hit in record["materials"]]
            ends = {
                "": "predicted",
                "_of_examples": "of_example",
                "_of_real_sounds": "of_real_sound",
            }
            for end, key in ends.items() if hits else ():
                measured[f"material_accuracy{end}"] = np.mean([h[key] == h["true"] for h in hits])
        assert measured == pytest.approx({key: scores[key] for key in measured}, abs=0.02)
        assert len(measured) >= 3


def test_a_checkpoint_resumes(tmp_path):
    shutil.copy(RELEASED / "1/checkpoint.safetensors", tmp_path)
    loaded = mmflow.load(RELEASED / "1/results/speech/conv_ctc")
    data = Dataset.open(RELEASED / "1/data/shards/speech")
    parts = read_jsonl(RELEASED / "1/results/speech/splits.jsonl")
    rows = np.array([data.values("id").index(p["id"]) for p in parts if p["part"] == "train"])
    resumed = Run(loaded.task, tmp_path, 0, loaded.model.device)
    config = loaded.model.config
    longer = config.train.model_copy(update={"epochs": 3})
    loaded.model.config = config.model_copy(update={"train": longer})
    trainer = new_trainer(loaded.model, data, Fold(0, rows, rows[:0], rows[:0]), resumed)
    assert trainer.state.step == 2
    assert all(trainer.optimizer.state[weight]["step"] == 2 for weight in trainer.parameters)
    assert trainer.train()["parameters"]
    assert trainer.state.step > 2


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


def test_a_list_of_fits_fills_a_cache(tmp_path):
    plan = SimpleNamespace(cache=tmp_path, models=[SimpleNamespace(label="linear")])
    restore_from_results(
        SimpleNamespace(plan=plan, trials=lambda _: []), RELEASED / "3/results/reviews"
    )
    assert len(list(tmp_path.glob("fits/*/fit.json"))) == 2 + 1  # the trials, and the final fit
    (model,) = tmp_path.glob("fits/*/model")
    assert mmflow.load(model, trust_code=True).card["model"] == "linear"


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
    row = {"text": "a", "title": "b", "numbers": [1, 2], "trace": np.zeros((3, 2))}
    assert mmflow.load(tmp_path / "model", trust_code=True).predict(row)["label"]
    assert "colorsys" in sys.modules


def test_a_folder_that_is_not_ours_is_refused_by_name(tmp_path):
    for text in "[]", '{"format": 1}':
        (tmp_path / "model.json").write_text(text)
        with pytest.raises(mmflow.MmflowError, match=r"model\.json was not written by mmflow"):
            mmflow.load(tmp_path)
    with pytest.raises(mmflow.MmflowError, match="~no-such-user/m has no model"):
        mmflow.load("~no-such-user/m")


def test_stored_code_that_imports_names_of_its_own_release(tmp_path):
    shutil.copytree(RELEASED / "1/results/speech/conv_ctc", tmp_path / "model")
    (tmp_path / "model/code").mkdir()
    (tmp_path / "model/code/mine.py").write_text(
        "from mmflow.core.settings import Settings, Share\n"
        "from mmflow.tasks.speech.conv_ctc import ConvCtc\n"
        "from mmflow.tasks.vqa.answerer import (\n    Glance as Look,\n    Reply,\n)\n"
        "from mmflow.tasks.speech.augment import Augment\n"
        "class Mine(ConvCtc):\n"
        "    names = Share, Look('hop'), Reply\n"
    )
    card = read_json(tmp_path / "model/model.json")
    write_json(tmp_path / "model/model.json", card | {"model": "code/mine.py:Mine"})
    assert mmflow.load(tmp_path / "model", trust_code=True).model.names[1].title == "hop"
