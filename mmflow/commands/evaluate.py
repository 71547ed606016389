"""Score a trained model on a prepared dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import pooled
from mmflow.evaluation.units import units_of
from mmflow.predictor import Predictor
from mmflow.training.fit import check_features
from mmflow.training.seen import content_hashes, in_seen_groups, load_seen


def evaluate(
    predictor: Predictor, dataset: str, split: str | None, seen_groups: bool = False
) -> dict[str, Any]:
    """Score a model on examples that are new to it.

    Args:
        predictor: The model.
        dataset: A name in params.yaml, or a folder of shards.
        split: One of the corpus's splits, or all. By default the test split, if there is one.
        seen_groups: Whether to score new examples of the groups that the model learned from.
    """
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
    learned = load_seen(predictor.folder)
    task, model = predictor.task, predictor.model
    seen = np.isin(content_hashes(data, rows), learned)
    seen |= np.isin(rows, model.pretrained_on(model.config, data))
    if seen.all():
        raise MmflowError(f"The model learned from all these examples of {dataset}. Choose others.")
    kept_apart, shared = in_seen_groups(data, rows, learned)
    for_group = kept_apart & ~seen & (not seen_groups)
    scored = ~(seen | for_group)
    if not len(rows := rows[scored]):
        raise MmflowError(
            f"The model learned from the speakers or other groups of all these examples of "
            f"{dataset}, which would raise its scores. Choose others. If the groups only have the "
            "same names, pass --seen-groups."
        )
    data.require(task.target(data), dataset)
    if model.facts.get("column", task.target(data)) != task.target(data):
        raise MmflowError(f"{dataset} has {task.target(data)}, which the model does not predict.")
    data.manifest = {**data.manifest, "features": predictor.settings}  # it may have more

    counts = task.score(model, data, rows, model.predict(data, rows))
    lost = data.manifest["rejected"] + data.manifest["skipped"]
    return pooled(counts) | {
        "intervals": task.intervals(counts, units_of(data)[rows]),
        "split": split,
        "examples": len(rows),
        "unscored": lost if split == "all" else data.manifest.get("unused", {}).get(split, 0),
        "left_out_as_seen": int(seen.sum()),
        "left_out_for_seen_group": int(for_group.sum()),
        "scored_in_seen_group": int((kept_apart | shared)[scored].sum()),
    }
