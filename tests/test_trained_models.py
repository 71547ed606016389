"""Using what `mmflow train` leaves behind."""

import json
import os
import re
import shutil

import pytest
import safetensors.torch
import soundfile
import soxr
import torch
from helpers import CHECKOUT, TINY_CTC, make_project, mlflow_runs, run, with_train

import mmflow
from mmflow.commands.evaluate import evaluate
from mmflow.commands.inspect import inspect
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import debug, train

pytestmark = pytest.mark.pipeline
GOOD_CTC = with_train(TINY_CTC, epochs=30, lr=0.01)


def documented(name):
    """The example file of that name in docs/extending.md."""
    text = (CHECKOUT / "docs" / "extending.md").read_text()
    return re.search(rf"```python\n(# {name}\n.*?)```", text, re.DOTALL)[1]


def train_in(project, params):
    opened = project(params)
    prepare(opened, "d")
    train(opened, "e")
    return opened


@pytest.fixture(scope="module")
def trained(tmp_path_factory, speech_params):
    folder = make_project(tmp_path_factory.mktemp("trained"), speech_params(ctc=GOOD_CTC))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train_in(lambda _: Project(), None)
    return folder


def test_a_moved_model_predicts_raw_files_as_it_did_shards(trained, speech_corpus, tmp_path):
    shutil.copytree(trained / "results/e/ctc", tmp_path / "model")
    stored = read_jsonl(tmp_path / "model/predictions.jsonl")
    files = [speech_corpus / "wav" / f"{line['id']}.wav" for line in stored]
    model = mmflow.load(tmp_path / "model")
    assert [p["text"] for p in model.predict(files)] == [line["text"] for line in stored]
    right = next(n for n, line in enumerate(stored) if line["text"] == line["truth"])
    samples = soxr.resample(soundfile.read(files[right])[0], 16_000, 44_100)
    soundfile.write(tmp_path / "a b.flac", samples[:, None].repeat(2, 1), 44_100)
    assert model.predict(tmp_path / "a b.flac")["text"] == stored[right]["truth"]

    output = run(tmp_path, "mmflow", "predict", "model", "absent.wav", "a b.flac", fails=True)
    absent, present = map(json.loads, output.splitlines()[:2])
    assert "is not a file" in absent["error"]
    assert (present["file"], present["text"]) == ("a b.flac", stored[right]["truth"])
    assert "Traceback" not in output


def test_evaluate_agrees_with_training_and_leaves_out_what_was_seen(trained):
    model, shards = mmflow.load(trained / "results/e/ctc"), str(trained / "data/shards/d")
    expected = read_json(trained / "metrics/e.json")["ctc"]["wer"]
    assert evaluate(model, shards, None)["wer"] == expected
    whole = evaluate(model, shards, "all")
    assert (whole["wer"], whole["examples"], whole["left_out_as_seen"]) == (expected, 30, 90)


def test_evaluate_refuses_other_features(trained, project, speech_params):
    params = speech_params()
    params["datasets"]["d"]["features"]["audio"]["hop_ms"] = 12
    prepare(project(params), "d")
    with pytest.raises(mmflow.MmflowError, match=r"hop_ms = 10.*has 12"):
        evaluate(mmflow.load(trained / "results/e/ctc"), "d", None)


def test_a_newer_format_is_refused(trained, tmp_path):
    shutil.copytree(trained / "results/e/ctc", tmp_path / "model")
    card = tmp_path / "model/model.json"
    card.write_text(json.dumps(read_json(card) | {"format": 99}))
    with pytest.raises(mmflow.MmflowError, match=r"format version 99.*Upgrade"):
        mmflow.load(tmp_path / "model")


def test_init_from_starts_at_the_given_weights(trained, project, speech_params, tmp_path):
    start = trained / "results/e/ctc"
    model = with_train(TINY_CTC, epochs=1, lr=1e-9) | {"init_from": str(start)}
    train_in(project, speech_params(tuned=model))
    weights = [
        safetensors.torch.load_file(f / "weights.safetensors")
        for f in (start, tmp_path / "results/e/tuned")
    ]
    torch.testing.assert_close(*weights)


def test_inspect(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained)
    inspect(Project(), "d")
    assert re.search(r"test.* 30 +2 .*train.* 90 +6 ", capsys.readouterr().out, re.DOTALL)
    assert (trained / "results/d.examples.png").read_bytes().startswith(b"\x89PNG")


def test_report_replays_results_into_a_new_store(trained, tmp_path, monkeypatch):
    shutil.copytree(
        trained, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("mlflow.db")
    )
    summary = read_json(file := tmp_path / "results/e/summary.json")
    file.write_text(json.dumps(summary | {"notes": ["<script>alert(1)</script>"]}))
    monkeypatch.chdir(tmp_path)
    report(Project())
    report(Project())
    client, runs = mlflow_runs(tmp_path, "e")
    (ctc,) = (run for run in runs if run.info.run_name == "ctc")
    assert len(client.get_metric_history(ctc.info.run_id, "loss")) == 30
    page = (tmp_path / "results/report.html").read_text()
    assert f"{ctc.data.metrics['wer']:.1%}" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_training_outlasts_a_tracking_outage(project, speech_params, tmp_path, monkeypatch, capsys):
    (tmp_path / "broken.db").write_text("no database" * 100)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/broken.db")
    train_in(project, speech_params())
    assert "MLflow cannot be written to" in capsys.readouterr().err
    assert set(read_json(tmp_path / "metrics/e.json")) == {"ctc", "most_frequent"}


def test_the_documented_model_and_reader(
    project, speech_params, speech_corpus, tmp_path, monkeypatch
):
    for name in "my_model.py", "my_reader.py":
        (tmp_path / name).write_text(documented(name))
    for line in (speech_corpus / "etc/demo_train.transcription").read_text().splitlines():
        _, *words, _, name = line.split()
        (folder := tmp_path / "raw" / name[1:10]).mkdir(parents=True, exist_ok=True)
        shutil.copy(speech_corpus / "wav" / folder.name / f"{name[1:-1]}.wav", folder)
        (folder / f"{name[1:-1]}.txt").write_text(" ".join(words))
    params = speech_params(mine={"model": "my_model.py:Gru", "width": 16, "train": {"epochs": 1}})
    params["datasets"]["d"] = {"corpus": "my_reader.py:Pairs", "path": "raw"}
    train_in(project, params)

    (tmp_path / "my_model.py").unlink()
    audio = next((tmp_path / "raw").rglob("*.wav"))
    assert "text" in mmflow.load("results/e/mine").predict(audio)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "somebody else"))
    with pytest.raises(mmflow.MmflowError, match="--trust-code"):
        mmflow.load("results/e/mine")
    assert "text" in mmflow.load("results/e/mine", trust_code=True).predict(audio)


def test_debug_runs_here_and_keeps_nothing(project, speech_params, tmp_path):
    spy = (
        "\n    def forward(self, *_):\n        raise ZeroDivisionError(__import__('os').getpid())\n"
    )
    (tmp_path / "mine.py").write_text(documented("my_model.py") + spy)
    opened = project(
        speech_params(ctc=with_train(TINY_CTC, workers=2), mine={"model": "mine.py:Gru"})
    )
    prepare(opened, "d")
    debug(opened, "e", "ctc")
    with pytest.raises(ZeroDivisionError, match=str(os.getpid())):
        debug(opened, "e", "mine")
    assert not any(
        path.exists() for path in (opened.results, opened.cache / "fits", tmp_path / "mlflow.db")
    )
