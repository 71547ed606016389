"""Model selection beside GridSearchCV, a backbone beside a plain timm loop, and many small fits.

Both sides of a search get the same features, folds and cores, choose on five inner folds, fit the
winner and predict the test set. Python leaves out imports on both sides, and includes mmflow's
reading of shards and writing of fits. The CLI is all of `mmflow train`, with figures and MLflow.
"""

import contextlib
import shutil
import time
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from measure import CORES, corpora, make_project, measure, record, scratch_folder, timed
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json
from mmflow.data.shards import Dataset
from mmflow.demo.shapes import ShapesCorpus
from mmflow.experiment.running import run_schedule
from mmflow.experiment.schedule import Schedule
from mmflow.models.vectors import VectorSettings, dense_blocks, join

KS = [1, 3, 5, 8, 10, 12, 15, 20, 50, 100]
STRENGTHS = [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
GRID = {
    "knn": {"search": {"k": KS, "distance": ["l1", "l2"]}},
    "linear": {"search": {"l2": STRENGTHS}},
}
BACKBONE = "resnet18.a1_in1k"


def classify_project(folder: Path, dataset: dict, **experiment: object) -> Path:
    experiments = {"e": {"dataset": "d", "task": "classify"} | experiment} if experiment else {}
    return make_project(folder, datasets={"d": dataset}, experiments=experiments)


def grid_search(schedule: Schedule, model: str) -> tuple[float, float]:
    """scikit-learn's seconds and test accuracy."""
    data, (fold,) = schedule.data, schedule.splitter.folds
    rows, y = np.arange(len(data)), np.array(data.values("label"))
    x = join(dense_blocks(VectorSettings(), data, rows), len(rows)).astype(np.float32)
    inner = schedule.splitter.inner_folds(fold)
    cv = [tuple(np.searchsorted(fold.train, part) for part in (f.train, f.test)) for f in inner]
    start = time.perf_counter()
    if model == "knn":
        estimator, grid = KNeighborsClassifier(), {"n_neighbors": KS, "metric": ["l1", "l2"]}
    else:  # scaled once and not in each fold, and stopped at its default 100 iterations
        x = StandardScaler().fit(x[fold.train]).transform(x)
        estimator = LogisticRegression()
        grid = {"C": [1 / (strength * len(inner[0].train)) for strength in STRENGTHS]}
    search = GridSearchCV(estimator, grid, cv=cv, n_jobs=CORES).fit(x[fold.train], y[fold.train])
    accuracy = search.score(x[fold.test], y[fold.test])
    return time.perf_counter() - start, accuracy


def _every_fourth_training_image(folder: str, names: list[str]) -> set[str]:
    return set(names) - set(sorted(names)[::4]) if Path(folder).parent.name == "train" else set()


def fit_here() -> Schedule:
    shutil.rmtree(".mmflow/cache/fits")
    schedule = Schedule(parse_experiment(Project(), "e"))
    assert not run_schedule(schedule, lambda _: None)
    return schedule


def searches(scratch: Path) -> None:
    mfcc = {"audio": {"kind": "mfcc", "sample_rate": 8000, "mels": 24}}
    digits = {"corpus": "fsdd", "path": corpora() / "fsdd", "features": mfcc}
    # With all 8,000 training images, scikit-learn's L1 search takes a quarter of an hour.
    shutil.copytree(corpora() / "cifar10", scratch / "some", ignore=_every_fourth_training_image)
    split = {"inner_folds": 5, "grouped": False}  # equal folds, so both sides average alike
    for model, name, dataset in [
        ("knn", "FSDD", digits),
        ("linear", "FSDD", digits),
        ("knn", "2,000 CIFAR-10 images", {"corpus": "cifar10", "path": scratch / "some"}),
        ("linear", "8,000 CIFAR-10 images", {"corpus": "cifar10", "path": corpora() / "cifar10"}),
    ]:
        folder = classify_project(scratch / name, dataset, split=split, models={model: GRID[model]})
        measure(folder, "mmflow", "prepare", "d")
        command = measure(folder, "mmflow", "train", "e")
        accuracy = read_json(folder / "metrics" / "e.json")[model]["accuracy"]
        with contextlib.chdir(folder):
            ours = timed(fit_here, once=name != "FSDD")
        if (model, name) == ("knn", "FSDD"):
            grid_search(ours.output, "linear")  # starts scikit-learn's workers
        seconds, theirs = grid_search(ours.output, model)
        feature, peers = f"Search, `{model}`", {"GridSearchCV": seconds}
        record(feature, "Python", name, ours, peers, f"{accuracy:.1%} v {theirs:.1%}")
        record(feature, "CLI", name, command, peers, "the peer without its start-up")


def backbone(scratch: Path) -> None:
    root = corpora() / "cifar10" / "test"
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted(root.glob("*/*"))
    start = time.perf_counter()
    with torch.inference_mode():
        batches = (files[at : at + 32] for at in range(0, len(files), 32))
        inputs = (
            torch.stack([transform(Image.open(f).convert("RGB")) for f in b]) for b in batches
        )
        theirs = torch.cat([model(batch) for batch in inputs]).numpy()
    peers = {"timm, without its start-up": time.perf_counter() - start}
    features = {"image": {"kind": "backbone", "name": BACKBONE}}
    dataset = {"corpus": "folders", "path": root, "features": features}
    done = measure(classify_project(scratch / "backbone", dataset), "mmflow", "prepare", "d")
    data = Dataset.open(scratch / "backbone/data/shards/d")
    ours = data.arrays("image").joined(np.arange(len(data))).reshape(theirs.shape)
    y = np.array(data.values("label"))
    probes = ((LogisticRegression(max_iter=999).fit(x[::2], y[::2]), x) for x in (ours, theirs))
    note = " v ".join(f"{probe.score(x[1::2], y[1::2]):.1%}" for probe, x in probes)
    record("Images to ResNet-18 shards", "CLI", "2,000 images", done, peers, f"a probe: {note}")


def small_fits(scratch: Path) -> None:
    (folder := scratch / "fits").mkdir()
    ShapesCorpus().write(folder)
    features = {"image": {"size": 8}, "text": {}}
    classify_project(
        folder,
        {"corpus": "manifest", "path": "manifest.csv", "features": features},
        split={"method": "kfold", "folds": 10},
        seeds=list(range(10)),
        models={"coordinated": {"hidden": 32, "train": {"epochs": 5}}},
    )
    measure(folder, "mmflow", "prepare", "d")
    record("Many small fits", "CLI", "100 of 40 steps", measure(folder, "mmflow", "train", "e"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for benchmark in searches, backbone, small_fits:
        with scratch_folder() as folder:
            benchmark(folder)
