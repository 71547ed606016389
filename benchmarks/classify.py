"""Model selection beside GridSearchCV, a backbone beside a plain timm loop, and many small fits.

Both sides of a search get the same features, folds and cores, choose on five inner folds, fit the
winner and predict the test set. "In Python" leaves out imports on both sides, and includes mmflow's
reading of shards and writing of fits. "Command" is all of `mmflow train`, with figures and MLflow.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from measure import CORES, corpora, measure
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.files import read_json
from mmflow.data.shards import Dataset
from mmflow.demo.shapes import ShapesCorpus
from mmflow.stages.train import run_schedule
from mmflow.tasks.classify.vectors import VectorSettings, dense_blocks, join

KS = [1, 3, 5, 8, 10, 12, 15, 20, 50, 100]
STRENGTHS = [0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
SEARCHES = {
    "knn": {"search": {"k": KS, "distance": ["l1", "l2"]}},
    "linear": {"search": {"l2": STRENGTHS}},
}
BACKBONE = "resnet18.a1_in1k"


def make_project(folder: Path, dataset: dict, **experiments: dict) -> Path:
    folder.mkdir(exist_ok=True)
    shared = {"dataset": "d", "task": "classify"}
    blocks = {name: shared | block for name, block in experiments.items()}
    (folder / "params.yaml").write_text(
        json.dumps({"datasets": {"d": dataset}, "experiments": blocks})
    )
    return folder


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


def _odd_training_images(folder: str, names: list[str]) -> list[str]:
    return sorted(names)[1::2] if Path(folder).parent.name == "train" else []


def searches(scratch: Path, models: list[str]) -> None:
    mfcc = {"audio": {"kind": "mfcc", "sample_rate": 8000, "mels": 24}}
    # With all 8,000 training images, scikit-learn's L1 search takes a quarter of an hour.
    shutil.copytree(corpora() / "cifar10", scratch / "half", ignore=_odd_training_images)
    datasets = {
        "fsdd": ({"corpus": "fsdd", "path": str(corpora() / "fsdd"), "features": mfcc}, SEARCHES),
        "cifar10 half": ({"corpus": "cifar10", "path": str(scratch / "half")}, ["knn"]),
        "cifar10": ({"corpus": "cifar10", "path": str(corpora() / "cifar10")}, ["linear"]),
    }
    print("| | GridSearchCV | In Python | Ratio | Command | Accuracy, theirs | Ours |")
    print("|---|---|---|---|---|---|---|")
    split = {"inner_folds": 5, "grouped": False}  # equal folds, so both sides average alike
    blocks = {model: {"split": split, "models": {model: SEARCHES[model]}} for model in models}
    for number, (name, (dataset, suited)) in enumerate(datasets.items()):
        folder = make_project(scratch / name, dataset, **blocks)
        measure(folder, "mmflow", "prepare", "d")
        for model in filter(suited.__contains__, models):
            command = measure(folder, "mmflow", "train", model)
            accuracy = read_json(folder / "metrics" / f"{model}.json")[model]["accuracy"]
            # The first round of all warms both sides up: imports, and scikit-learn's workers.
            for _ in range(1 if number else 2):
                shutil.rmtree(folder / ".mmflow" / "cache" / "fits")
                with contextlib.chdir(folder):
                    start = time.perf_counter()
                    schedule = Schedule(parse_experiment(Project(), model))
                    assert not run_schedule(schedule, lambda _: None)
                    ours = time.perf_counter() - start
                theirs, their_accuracy = grid_search(schedule, model)
            print(
                f"| {name}, {model} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f}x "
                f"| {command.seconds:.1f} s | {their_accuracy:.2%} | {accuracy:.2%} |",
                flush=True,
            )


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
    loop = time.perf_counter() - start

    seconds = []
    for path in root / "cat", root:  # the difference leaves out start-up, as the loop's clock does
        if path != root:
            shutil.copytree(path, (path := scratch / "few") / "cat")
        features = {"image": {"kind": "backbone", "name": BACKBONE}}
        dataset = {"corpus": "folders", "path": str(path), "features": features}
        folder = make_project(scratch / f"backbone-{path.name}", dataset)
        seconds.append(measure(folder, "mmflow", "prepare", "d").seconds)
    data = Dataset.open(folder / "data" / "shards" / "d")
    ours = data.arrays("image").joined(np.arange(len(data))).reshape(theirs.shape)
    y = np.array(data.values("label"))
    fit = [LogisticRegression(max_iter=999).fit(x[::2], y[::2]) for x in (theirs, ours)]
    scores = [f.score(x[1::2], y[1::2]) for f, x in zip(fit, (theirs, ours), strict=True)]
    print(f"timm loop: {len(files) / loop:.0f} images/s, {loop:.1f} s, accuracy {scores[0]:.1%}")
    print(
        f"mmflow prepare: {0.9 * len(files) / (seconds[1] - seconds[0]):.0f} images/s, "
        f"{seconds[1]:.1f} s with start-up, accuracy {scores[1]:.1%}"
    )


def small_fits(scratch: Path) -> None:
    (folder := scratch / "fits").mkdir()
    ShapesCorpus().write(folder)
    dataset = {
        "corpus": "manifest",
        "path": "manifest.csv",
        "features": {"image": {"size": 8}, "text": {}},
    }
    experiment = {
        "split": {"method": "kfold", "folds": 10},
        "seeds": list(range(10)),
        "models": {"coordinated": {"hidden": 32, "train": {"epochs": 5}}},
    }
    measure(make_project(folder, dataset, e=experiment), "mmflow", "prepare", "d")
    print(f"100 neural fits of 40 steps: {measure(folder, 'mmflow', 'train', 'e').seconds:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = sys.argv[1:] or [*SEARCHES, "backbone", "fits"]
    with tempfile.TemporaryDirectory() as scratch:
        if chosen := [part for part in parts if part in SEARCHES]:
            searches(Path(scratch), chosen)
        for part, benchmark in ("backbone", backbone), ("fits", small_fits):
            if part in parts:
                benchmark(Path(scratch))
