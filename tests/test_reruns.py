"""A model is trained again only for a reason, and `check` gives that reason."""

import re
import shutil

import pytest
from helpers import CHECKOUT, TINY_CTC, edit, make_project, reviews_project, run

from mmflow.commands.check import check
from mmflow.config.project import Project
from mmflow.core.code import digest_code
from mmflow.core.files import read_json, read_jsonl
from mmflow.stages.prepare import prepare
from mmflow.stages.train import train

# Fits itself at once, and notes each fit in a file beside the project.
COUNTING = """
from mmflow.training.model import Model

class Counting(Model):
    class Config(Model.Config):
        word: str = "fine"

    def fit(self, data, fold, run):
        with open(LOG, "a") as log:
            print(self.config.word, file=log)
        return {}

    def predict(self, data, rows):
        texts = data.values("text", rows)
        return [{"label": "ab"[self.config.word in text]} for text in texts]
"""
METRIC = """
from mmflow.evaluation.metrics import Metric

class Hits(Metric):
    def score(self, records):
        return 1 * sum(record["label"] == record["truth"] for record in records)
"""


@pytest.fixture
def rerun(tmp_path, monkeypatch, capsys):
    """Runs both stages in `tmp_path`, and returns how many fits were trained."""
    monkeypatch.chdir(tmp_path)

    def rerun():
        capsys.readouterr()
        prepare(Project(), "d")
        train(Project(), "e")
        return sum(map(int, re.findall(r"e: (\d+) [a-z ]+ to run", capsys.readouterr().err)))

    return rerun


def test_only_code_counts_in_a_hash(tmp_path):
    def hash_of(text):
        (tmp_path / "mine.py").write_text(text)
        return digest_code(f"{tmp_path}/mine.py:f")

    plain = hash_of("def f(x=0):\n    return x + 1\n")
    assert plain == hash_of('"""Mine."""\ndef f(x = 0):  # adds\n    "Adds."\n    return (x + 1)')
    for other in "x=0.0", "x=False", "x=None", "x=''", "x":
        assert plain != hash_of(f"def f({other}):\n    return x + 1\n")


def test_a_typo_in_a_test_transcript_trains_nothing(rerun, tmp_path, speech_corpus, speech_params):
    shutil.copytree(speech_corpus, tmp_path / "raw")
    params = speech_params(ctc=TINY_CTC | {"train": {"epochs": 1}})
    params["datasets"]["d"]["path"] = "raw"
    make_project(tmp_path, params)
    assert rerun() == 2
    kept = {
        name: (tmp_path / "results/e/ctc" / name) for name in ("weights.safetensors", "curve.jsonl")
    }
    before = {name: file.read_bytes() for name, file in kept.items()}
    record = read_jsonl(tmp_path / "results/e/ctc/predictions.jsonl")[0]
    name = record["id"].rpartition("/")[2]
    (file,) = (
        file for file in tmp_path.glob("raw/etc/*.transcription") if name in file.read_text()
    )
    (line,) = (line for line in file.read_text().splitlines() if name in line)
    edit(file, line, line.replace(record["truth"], f"typo {record['truth']}"))
    assert rerun() == 0
    assert "typo" in read_jsonl(tmp_path / "results/e/ctc/predictions.jsonl")[0]["truth"]
    assert before == {name: file.read_bytes() for name, file in kept.items()}

    (file,) = set(tmp_path.glob("raw/etc/*.transcription")) - {file}
    file.write_text(file.read_text().replace(" ", " typo ", 1))
    assert rerun() == 2


def test_a_metric_scores_again_and_only_a_search_follows_it(rerun, tmp_path):
    (tmp_path / "hits.py").write_text(METRIC)
    models, split = {"knn": {"search": {"k": [1, 3]}}}, {"method": "kfold", "folds": 3}
    reviews_project(tmp_path, models, split=split)
    assert rerun() == 6 + 2 * (3 + 1)  # the trials, and two labels' folds and refits
    reviews_project(tmp_path, models, split=split, metric="hits.py:Hits")
    assert rerun() == 0
    before = read_json(tmp_path / "results/e/summary.json")["models"]["knn"]
    edit(tmp_path / "hits.py", "1 *", "2 *")
    assert rerun() == 0
    after = read_json(tmp_path / "results/e/summary.json")["models"]["knn"]
    assert after["scores"]["hits"] == 2 * before["scores"]["hits"] > 0
    assert after["search"][0]["score"] == 2 * before["search"][0]["score"]


def test_another_metric_picks_a_networks_epoch_again(rerun, tmp_path, capsys):
    models = {"mlp": {"train": {"epochs": 2}}, "linear": {}}
    reviews_project(tmp_path, models)
    rerun()
    check(Project())
    assert "Nothing will be trained." in capsys.readouterr().out
    check(Project(reviews_project(tmp_path, models, metric="macro_f1")))
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "will" in line)
    assert "mlp will train 1 of its 1 fits, because another metric" in line
    assert rerun() == 1


def test_results_alone_restore_every_fit(rerun, tmp_path):
    models = {"knn": {"search": {"k": [1, 3]}}, "mlp": {"train": {"epochs": 2}}}
    reviews_project(tmp_path, models)
    rerun()
    before = read_json(tmp_path / "results/e/.written.json")
    shutil.rmtree(tmp_path / ".mmflow")
    assert rerun() == 0
    assert read_json(tmp_path / "results/e/.written.json") == before

    shutil.rmtree(tmp_path / ".mmflow")
    (tmp_path / "results/e/mlp/weights.safetensors").write_text("damaged")
    assert rerun() == 1


@pytest.mark.pipeline
def test_a_clone_trains_only_the_changed_model_and_comments_rerun_nothing(tmp_path):
    origin, clone, log = tmp_path / "origin", tmp_path / "clone", tmp_path / "fits.log"
    run(tmp_path, "mmflow", "init", origin)
    (origin / "mine.py").write_text(COUNTING.replace("LOG", repr(str(log))))
    models = {"mine": {"model": "mine.py:Counting"}, "knn": {"k": 1}, "linear": {}}
    reviews_project(origin, models)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(origin, "dvc", "remote", "add", "--default", "folder", tmp_path / "remote")
    run(origin, "dvc", "repro")
    run(origin, "git", "add", "--all")
    run(origin, "git", *author, "commit", "--message", "Train")
    run(origin, "dvc", "push")
    run(tmp_path, "git", "clone", origin, clone)
    run(clone, "dvc", "pull")

    edit(clone / "params.yaml", '"k": 1', '"k": 3')
    reasons = [line for line in run(clone, "mmflow", "check").splitlines() if "will" in line]
    assert len(reasons) == 1
    assert "knn will train 1 of its 1 fits, because its settings" in reasons[0]
    assert "1 fit to run, 3 reused" in run(clone, "dvc", "repro")
    assert log.read_text() == "fine\n"

    # With a copy of mmflow in which a comment has been added to a file that everything imports.
    shutil.copytree(CHECKOUT / "mmflow", package := tmp_path / "edited/mmflow")
    for file in package / "core/errors.py", clone / "mine.py":
        file.write_text(file.read_text() + "# a comment\n")
    output = run(clone, "dvc", "repro", PYTHONPATH=package.parent)
    assert re.findall(r"Running stage '(.*)'", output) == ["fingerprint"]

    edit(package / "evaluation/metrics.py", "np.mean(right[true > 0]", "np.min(right[true > 0]")
    assert "0 fits to run, 4 reused\n" in run(clone, "dvc", "repro", PYTHONPATH=package.parent)
    edit(clone / "reviews.csv", "dull film 0,a", "dull film 0,b")
    assert "prepared again, because its files" in run(clone, "mmflow", "check")
