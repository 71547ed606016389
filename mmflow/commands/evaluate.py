"""Score a trained model on a prepared dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import interval, pooled
from mmflow.evaluation.units import units_of
from mmflow.predictor import Predictor
from mmflow.training.fit import check_features
from mmflow.training.model_dir import content_hashes


def evaluate(predictor: Predictor, dataset: str, split: str | None) -> dict[str, Any]:
    """`dataset` is a name in params.yaml, or a folder of shards."""
    if (Path(dataset) / "manifest.json").is_file():
        data = Dataset.open(Path(dataset))
    else:
        project = Project()
        project.block("datasets", dataset)
        data = Dataset.open(project.shards / dataset)
    check_features(predictor.folder, predictor.settings, data)

    splits = np.array(data.values("split"), dtype=object)
    answered = ~data.withheld()
    choices = {"all", *splits[answered]} - {None}
    split = split or next(s for s in ("test", *["validation"] * data.asks, "all") if s in choices)
    if split not in choices:
        raise MmflowError(f"{dataset} has no split {split!r}. {suggest(split, choices)}")
    rows = np.flatnonzero(answered & ((splits == split) | (split == "all")))
    seen = np.isin(content_hashes(data, rows), np.load(predictor.folder / "seen.npy"))
    if not len(rows := rows[~seen]):
        raise MmflowError(f"The model learned from all these examples of {dataset}. Choose others.")
    task, model = predictor.task, predictor.model
    data.require(task.target(data), dataset)
    if model.facts.get("column", task.target(data)) != task.target(data):
        raise MmflowError(f"{dataset} has {task.target(data)}, which the model does not predict.")
    data.manifest = {**data.manifest, "features": predictor.settings}  # it may have more

    counts = task.score(model, data, rows, model.predict(data, rows))
    units = units_of(data)[rows]
    return pooled(counts) | {
        "intervals": {metric: interval(pairs, units) for metric, pairs in counts.items()},
        "split": split,
        "examples": len(rows),
        "left_out_as_seen": int(seen.sum()),
    }
