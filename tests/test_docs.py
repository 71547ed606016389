"""The manual's examples. Those that need the demo's results run in test_pipeline.py."""

import json
import re
import shutil

import numpy as np
import pytest
import ruamel.yaml
import torch
import typer
from documents import PAGES, blocks, commands
from helpers import run, write_noise

from mmflow.cli import app
from mmflow.commands.init import init
from mmflow.config.datasets import parse_dataset
from mmflow.config.experiments import parse_experiment
from mmflow.data.corpora.manifest import Manifest
from mmflow.data.events import read_events


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in titles]


@pytest.mark.parametrize("arguments", commands(), ids=" ".join)
def test_commands_have_the_options_that_are_shown(arguments, tmp_path):
    command = typer.main.get_command(app).commands[arguments[0]]
    given = command.make_context("mmflow", arguments[1:]).params
    if arguments[0] == "init":
        init(tmp_path, given["pipeline"], None)
        assert (tmp_path / "params.yaml").exists()


@pytest.mark.parametrize("block", [b for b in blocks("yaml") if ".py:" not in b])
def test_settings_parse(block, project, tmp_path):
    """Those that name the user's own code run in test_trained_models.py."""
    params = ruamel.yaml.YAML(typ="safe", pure=True).load(block)
    for name in "words.dic", "news.arpa.gz":
        (tmp_path / name).touch()
    if "datasets" not in params:
        task = "speech" if "ctc" in block else "vqa" if "larger" in block else "classify"
        experiment = {"dataset": "d", "task": task, "models": {"most_frequent": {}}} | params
        params = {"datasets": {"d": {"corpus": "fsdd", "path": "."}}}
        params["experiments"] = {"e": experiment}
    opened = project(params)
    assert all(parse_dataset(opened, name).features for name in opened.names("datasets"))
    assert all(parse_experiment(opened, name).models for name in opened.names("experiments"))


def test_tables_are_read(tmp_path):
    files = [tmp_path / name for name in ("speech.csv", "questions.csv", "a.events.csv")]
    for file, block in zip(
        files, blocks("csv", "tables.md") + blocks("csv", "corpora.md"), strict=True
    ):
        file.write_text(block)
    assert [row.text for row in Manifest().examples(files[0])] == ["turn left", "stop, please"]
    questions = Manifest().asked_for(["image"]).questions(files[1], files[1])
    assert [question.label for question in questions] == ["3", "no"]
    assert [event["name"] for event in read_events(tmp_path / "a.mp4")] == ["lift", "pour"]


def test_the_kernels_example():
    x, y = np.arange(6.0).reshape(2, 3, 1)
    *plain, soft = blocks("python", "alignment.md")[0].splitlines()
    exec("\n".join(plain), names := {"x": x, "y": y, "xs": [x], "ys": [y]})
    assert names["distance"] == 9 + 4 + 4 + 9
    names |= {"x": torch.tensor(x[None], requires_grad=True), "y": torch.tensor(y[None])}
    exec(soft, names)
    assert (names["x"].grad < 0).all()


@pytest.mark.pipeline
def test_the_readmes_own_data(tmp_path, speech_corpus):
    (calls := tmp_path / "my cälls").mkdir()
    rows = ["audio,text,speaker"]
    for file in sorted(speech_corpus.glob("wav/*/*-000.wav")):
        rows.append(f"{shutil.copy(file, calls)},<b>ma</b>,{file.parent.name}")
    (calls / "list.csv").write_text("\n".join(rows))
    (block,) = (block for block in blocks("sh", "README.md") if "--pipeline manifest" in block)
    lines = [line for line in block.splitlines() if not line.startswith(("pip", "mlflow"))]
    script = "\n".join(lines).replace("/data/calls/list.csv", f"'{calls}/list.csv'")
    write_noise(tmp_path / "calls" / "new.mp3")
    output = run(tmp_path, "sh", "-ec", script)
    assert json.loads(output.splitlines()[-1])["file"] == "new.mp3"
    assert "<b>" not in (tmp_path / "calls/results/report.html").read_text()
