"""Scores on the datasets that an experiment names under `test_on`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.project import Project
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import write_jsonl
from mmflow.data.shards import Dataset
from mmflow.evaluation.measurement import score_subsets
from mmflow.evaluation.slices import named_sets_of
from mmflow.evaluation.units import units_of
from mmflow.experiment.schedule import Schedule
from mmflow.training.model_dir import load_model
from mmflow.training.unseen import UnseenRows, unseen_rows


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
    models = {
        folder / model_label: load_model(folder / model_label, plan.task, True)
        for model_label in labels
    }
    for name in names:
        data = Dataset.open(project.further / name)
        data.manifest = {**data.manifest, "features": schedule.data.features}  # it may have more
        try:
            unseen = unseen_rows(plan.task, models, data, name)
        except MmflowError as error:
            raise MmflowError(f"params.yaml: experiments.{plan.name}.test_on: {error}") from None
        notes += _notes(name, unseen)
        rows, sets = unseen.rows, named_sets_of(data, unseen.rows) if unseen.split != "all" else {}
        sets = {f"{name}/{key}": positions for key, positions in sets.items()}
        sets, units = sets or {name: np.arange(len(rows))}, units_of(data)[rows]
        for label, model in zip(labels, models.values(), strict=True):
            records = plan.task.evaluate(model.to(pick_device()), data, rows)
            entries[label]["test_sets"] |= score_subsets(
                plan.task.measure(data, records), units, sets
            )
            pairs = zip(data.values("id", rows), records, strict=True)
            lines = ({"id": key} | record for key, record in pairs)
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
