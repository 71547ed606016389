"""Scores beside the main one: of each named test set, and of each slice of the test."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import write_jsonl
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts, pooled
from mmflow.evaluation.slices import named_sets_of, slices_of
from mmflow.evaluation.units import units_of
from mmflow.training.model import Task
from mmflow.training.model_dir import load_model
from mmflow.training.unseen import UnseenRows, unseen_rows


def score_parts(
    task: Task, counts: Counts, units: np.ndarray, parts: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The size, scores and intervals of each part of a test.

    Args:
        task: Its task.
        counts: Of all tested examples.
        units: (examples,), each one's unit.
        parts: By name, positions among those examples.
    """
    found = {}
    for name, positions in parts.items():
        own = {metric: pairs[positions] for metric, pairs in counts.items()}
        intervals = task.intervals(own, units[positions])
        found[name] = {"examples": len(positions), "scores": pooled(own), "intervals": intervals}
    return found


class Breakdown:
    """The parts of an experiment's own test. `tested` are its rows, and `units` are theirs."""

    def __init__(self, schedule: Schedule, tested: Rows, units: np.ndarray) -> None:
        data, self._task, self._units = schedule.data, schedule.plan.task, units
        self._sets = named_sets_of(data, tested) if schedule.splitter.tested_split else {}
        columns = schedule.plan.settings.slices
        self._slices = {column: slices_of(data, column, tested) for column in columns}

    def of(self, counts: Counts) -> dict[str, Any]:
        """A model's `test_sets` and `slices`, for its entry in summary.json."""
        task, units = self._task, self._units
        slices = {name: score_parts(task, counts, units, own) for name, own in self._slices.items()}
        return {"test_sets": score_parts(task, counts, units, self._sets), "slices": slices}


def score_further_tests(
    project: Project, schedule: Schedule, folder: Path, entries: dict[str, Any]
) -> list[str]:
    """Score the stored models on the datasets of `test_on`, all on the same examples.

    Args:
        project: The project.
        schedule: The experiment.
        folder: Holds each label's MODEL_DIR, which gets the predictions.
        entries: By label. The scores are added to their `test_sets`.

    Returns:
        Notes on the examples that were left out.
    """
    plan, notes = schedule.plan, list[str]()
    names = [name for name in plan.settings.further_datasets if name in plan.settings.test_on]
    labels = [label for label, entry in entries.items() if not entry["is_part"]]
    if not (names and labels):
        return notes
    models = {folder / own: load_model(folder / own, plan.task.models, True) for own in labels}
    for name in names:
        data = Dataset.open(project.further / name)
        data.manifest = {**data.manifest, "features": schedule.data.features}  # it may have more
        try:
            unseen = unseen_rows(plan.task, models, data, name)
        except MmflowError as error:
            raise MmflowError(f"params.yaml: experiments.{plan.name}.test_on: {error}") from None
        notes += _notes(name, unseen)
        rows, sets = unseen.rows, named_sets_of(data, unseen.rows) if unseen.split != "all" else {}
        parts = {f"{name}/{key}": own for key, own in sets.items()} or {name: np.arange(len(rows))}
        units, truths = units_of(data)[rows], data.values(plan.task.target(data), rows)
        for label, model in zip(labels, models.values(), strict=True):
            predictions = model.to(pick_device()).predict(data, rows)
            counts = plan.task.score(model, data, rows, predictions)
            entries[label]["test_sets"] |= score_parts(plan.task, counts, units, parts)
            columns = zip(data.values("id", rows), truths, predictions, strict=True)
            lines = ({"id": key, "truth": truth, **own} for key, truth, own in columns)
            write_jsonl(folder / label / f"predictions.{name}.jsonl", lines)
            model.cpu()
    return notes


def _notes(name: str, unseen: UnseenRows) -> Iterator[str]:
    if unseen.unscored:
        yield f"{unseen.unscored} examples of {name} cannot be used, and are in no score."
    if count := unseen.left_out_as_seen + unseen.left_out_for_seen_group:
        yield f"{count} examples of {name} are in no score, as they or their groups were learned."
    if count := unseen.scored_in_seen_group:
        yield f"{count} examples of {name} are of groups that were trained on."
