"""Dividing an experiment's dataset into folds."""

import numpy as np

from mmflow.config.experiments import ExperimentPlan
from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset
from mmflow.evaluation.slices import slices_of
from mmflow.evaluation.splits import Splitter


def split_dataset(plan: ExperimentPlan, data: Dataset) -> Splitter:
    """Divide the dataset, and refuse a division that would give misleading scores."""
    where = f"params.yaml: experiments.{plan.name}"
    plan.task.require_targets(data, f"params.yaml: datasets.{plan.settings.dataset}")
    try:
        plan.task.main_metric(data)
    except MmflowError as error:
        raise MmflowError(f"{where}.metric: {error}") from None
    learned = {
        model.label: model.kind.pretrained_on(model.candidates[0].config, data)
        for model in plan.models
    }
    train_only = np.unique(np.concatenate(list(learned.values())))
    labels = " and ".join(label for label, rows in learned.items() if len(rows))
    if np.sum(train_only < data.own_size) == data.own_size:
        raise MmflowError(
            f"{where}: the published weights of {labels} have learned from all of these "
            "examples, so none can test them. Add a dev or test subset to the corpus, or take "
            "that model out."
        )
    try:
        splitter = plan.task.splitter(data, plan.settings.split, train_only, plan.task.usable(data))
    except MmflowError as error:
        raise MmflowError(f"{where}.split: {error}") from None
    splitter.notes[:0] = _unusable_notes(plan, data)
    tested = np.concatenate([fold.test for fold in splitter.folds])
    for column in plan.settings.slices:
        try:
            slices_of(data, column, tested)
        except MmflowError as error:
            raise MmflowError(f"{where}.slices: {error}") from None
    if labels and splitter.method != "given":
        splitter.notes.append(
            f"{len(train_only)} examples are never tested on, because the published weights "
            f"of {labels} have learned from them."
        )
    try:
        splitter.notes += plan.task.review(data, splitter.folds, [m.kind for m in plan.models])
    except MmflowError as error:
        raise MmflowError(f"{where}: {error}") from None
    return splitter


def _unusable_notes(plan: ExperimentPlan, data: Dataset) -> list[str]:
    notes, column = [], plan.task.target(data)
    if count := np.sum(~plan.task.has_target(data)):
        role = plan.task.target_role or column
        notes.append(f"{count} examples have no {role}, and are in no score.")
    if count := np.sum(~plan.task.has_inputs(data)):
        needs = " or ".join(plan.task.needs) or "an input"
        notes.append(f"{count} examples lack {needs}, and are in no score.")
    return notes
