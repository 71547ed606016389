"""Fit and score an experiment's models."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmflow.cluster.fits import check_local_resources, run_fits
from mmflow.config.experiments import ExperimentPlan, ModelPlan, parse_experiment
from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import read_jsonl
from mmflow.core.machine import core_count
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold, make_folds
from mmflow.report.results import describe_model, write_results
from mmflow.report.terminal import print_scores
from mmflow.stages.watch import Watch
from mmflow.training.fit import run_fit

_DEBUG_EXAMPLES = 16
_DEBUG_EPOCHS = 2


def train(project: Project, name: str) -> None:
    plan = parse_experiment(project, name)
    data, folds = open_folds(plan)
    fits = {model.label: plan.fits(model, data, folds) for model in plan.models}
    # Two labels with equal settings share their fits.
    pending = {
        fit.folder: (model, fit)
        for model in plan.models
        for fit in fits[model.label]
        if not fit.finished
    }
    for _, fit in pending.values():
        check_local_resources(fit.workers, fit.device)
    total = len({fit.folder for own in fits.values() for fit in own})
    console.print(f"{name}: {len(pending)} fits to run, {total - len(pending)} reused")

    entries = {m.label: describe_model(plan, m, data, fits[m.label]) for m in plan.models}
    failures = {}
    with Watch(project, name, entries, fits) as watch:
        slow = [fit for model, fit in pending.values() if not model.kind.instant]
        instant = [fit for model, fit in pending.values() if model.kind.instant]
        for fit, error in run_fits(slow, instant):
            if error:
                label = pending[fit.folder][0].label
                failures[f"{name}.{label} (fold {fit.fold.number}, seed {fit.seed})"] = error
        summary = write_results(project, plan, data, folds, entries, fits)
        watch.finish(summary)
    print_scores(summary)
    if failures:
        reasons = "\n".join(f"{fit} failed. {error}" for fit, error in list(failures.items())[:3])
        raise MmflowError(
            f"{reasons}\n{len(failures)} of {total} fits failed. The others are kept."
        )


def open_folds(plan: ExperimentPlan) -> tuple[Dataset, list[Fold]]:
    data, target = Dataset.open(plan.shards), plan.task.target
    if absent := data.table[target].null_count:
        first = data.table["id"].filter(data.table[target].is_null())[0].as_py()
        raise MmflowError(
            f"{plan.shards}: {absent} examples have no {target}, which the task needs, such as "
            f"{first!r}. In a manifest, name its column with `columns: {{{target}: NAME}}`."
        )
    try:
        return data, make_folds(data, plan.settings.split)
    except MmflowError as error:
        raise MmflowError(f"params.yaml: experiments.{plan.name}.split: {error}") from None


def debug(project: Project, name: str, label: str | None) -> None:
    """A short fit on a few examples, here, where a debugger can see it. Nothing is kept."""
    plan = parse_experiment(project, name)
    labels = [model.label for model in plan.models]
    if label and label not in labels:
        raise MmflowError(f"params.yaml: {name} has no model {label!r}. {suggest(label, labels)}")
    data, (fold, *_) = open_folds(plan)
    # The few rows that stand in for the test set are training rows, so that it stays unseen.
    few = fold.train[np.unique(np.linspace(0, len(fold.train) - 1, _DEBUG_EXAMPLES).astype(int))]
    for model in plan.models:
        if label in (None, model.label):
            _debug_model(plan, model, data, Fold(0, few, few[:4], few[:4]))


def _debug_model(plan: ExperimentPlan, model: ModelPlan, data: Dataset, fold: Fold) -> None:
    fit = plan.fits(model, data, [fold])[0]
    settings = dict(fit.settings)
    if "train" in settings:
        settings["train"] = settings["train"] | {"epochs": _DEBUG_EPOCHS}
    with tempfile.TemporaryDirectory() as scratch:
        run_fit(replace(fit, folder=Path(scratch), settings=settings), core_count())
        for file in "curve.jsonl", "predictions.jsonl":
            for line in read_jsonl(path) if (path := Path(scratch, file)).exists() else []:
                console.print(f"{model.label}: {line}")
