import os
import signal
from pathlib import Path

import hypothesis
import pytest
from helpers import TINY_CTC, make_project

from mmflow.config.project import Project
from mmflow.core.files import read_json
from mmflow.core.machine import collect_garbage_lazily
from mmflow.data.shards import Dataset
from mmflow.demo.speech import SpeechCorpus
from mmflow.stages.prepare import prepare

collect_garbage_lazily()
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_services(tmp_path_factory):
    for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "DVC_ROOT", "MMFLOW_STORAGE":
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile mmflow again
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("user-cache"))


def pytest_collection_modifyitems(items):
    """The two longest files start first, or one process would end long after the other."""
    items.sort(key=lambda item: item.path.name not in ("test_pipeline.py", "test_cluster.py"))


@pytest.fixture(scope="session")
def corpora():
    if not (folder := os.environ.get("MMFLOW_CORPORA")):
        pytest.skip("needs real corpora: set MMFLOW_CORPORA to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def speech_corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech corpus é")
    SpeechCorpus(speakers=8, utterances=15, words=2).write(folder)
    return folder


@pytest.fixture(scope="session")
def speech_params(speech_corpus):
    """Builds the params of a small speech project with the given models."""

    def build(**models):
        features = {"audio": {"kind": "log_mel", "mels": 24}}
        return {
            "datasets": {
                "d": {"corpus": "sphinx", "path": str(speech_corpus), "features": features}
            },
            "experiments": {
                "e": {"dataset": "d", "task": "speech", "models": models or {"ctc": TINY_CTC}}
            },
        }

    return build


@pytest.fixture(scope="session")
def speech_shards(tmp_path_factory, speech_params):
    folder = make_project(tmp_path_factory.mktemp("shards"), speech_params())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        prepare(Project(), "d")
    return folder / "data" / "shards" / "d"


@pytest.fixture(scope="session")
def speech_data(speech_shards):
    return Dataset.open(speech_shards)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes params.yaml into the working folder, and opens the project."""
    monkeypatch.chdir(tmp_path)

    def open_with(params):
        make_project(tmp_path, params)
        return Project()

    return open_with


@pytest.fixture
def prepared(project, tmp_path):
    """Prepares the dataset `d`, which by default is the manifest list.csv."""

    def prepare_with(**settings):
        dataset = {"corpus": "manifest", "path": "list.csv"} | settings
        prepare(project({"datasets": {"d": dataset}}), "d")
        return Dataset.open(tmp_path / "data/shards/d")

    return prepare_with


@pytest.fixture
def trained(project, tmp_path):
    """Prepares the dataset `d` and trains the experiment `e` on it. Returns the summary."""
    from mmflow.stages.train import train

    def train_with(datasets, **experiment):
        datasets = {name: {"corpus": "manifest"} | own for name, own in datasets.items()}
        experiment = {"dataset": "d", "task": "classify"} | experiment
        opened = project({"datasets": datasets, "experiments": {"e": experiment}})
        prepare(opened, "d")
        train(opened, "e")
        return read_json(tmp_path / "results/e/summary.json")

    return train_with
