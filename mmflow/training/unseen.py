"""Scoring a stored model on the examples of any dataset that are new to it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Estimator
from mmflow.training.seen import content_hashes, in_seen_groups, load_seen
from mmflow.training.task import Task


@dataclass
class UnseenRows:
    """The rows to score, the split that they are from, and counts of the examples left out."""

    rows: Rows
    split: str
    unscored: int  # examples of that split which were rejected, skipped or cannot be scored
    left_out_as_seen: int
    left_out_for_seen_group: int
    scored_in_seen_group: int


def unseen_rows(
    task: Task,
    models: dict[Path, Estimator],
    data: Dataset,
    name: str,
    split: str | None = None,
    seen_groups: bool = False,
) -> UnseenRows:
    """The rows on which some models can fairly be scored. Raises if there are none.

    Args:
        task: The models' task.
        models: Each by its folder. A row that any of them has learned from is left out.
        data: The dataset.
        name: The dataset's name, for messages.
        split: One of the corpus's splits, or all. By default the test split, if there is one.
        seen_groups: Whether to keep new examples of the groups that a model learned from.
    """
    task.require_targets(data, name)
    splits, usable = np.array(data.values("split"), dtype=object), task.usable(data)
    choices = {"all", *splits[usable]} - {None}
    preferred = ["test", *["validation"] * task.splitter.may_test_on_validation(splits), "all"]
    split = split or next(choice for choice in preferred if choice in choices)
    if split not in choices:
        raise MmflowError(f"{name} has no split {split!r}. {suggest(split, choices)}")
    in_split = (splits == split) | (split == "all")
    rows = np.flatnonzero(usable & in_split)

    learned = np.concatenate(list(map(load_seen, models)))
    seen = np.isin(content_hashes(data, rows), learned)
    for model in models.values():
        seen |= np.isin(rows, model.pretrained_on(model.config, data))
    if seen.all():
        raise MmflowError(f"The model learned from all these examples of {name}. Choose others.")
    kept_apart, shared = in_seen_groups(data, rows, learned)
    for_group = kept_apart & ~seen & (not seen_groups)
    if not (scored := ~(seen | for_group)).any():
        raise MmflowError(
            f"The model learned from the speakers or other groups of all these examples of {name}, "
            "which would raise its scores. Choose others. If the groups only have the same names, "
            "rename them, or pass --seen-groups to `mmflow evaluate`."
        )
    lost = data.manifest["rejected"] + data.manifest["skipped"]
    lost = lost if split == "all" else data.manifest.get("unused", {}).get(split, 0)
    return UnseenRows(
        rows[scored],
        split,
        lost + int(np.sum(in_split & ~usable)),
        int(seen.sum()),
        int(for_group.sum()),
        int((kept_apart | shared)[scored].sum()),
    )
