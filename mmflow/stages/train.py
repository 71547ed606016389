"""Fit and score an experiment's models."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mmflow.config.experiments import ExperimentPlan, ModelPlan, parse_experiment
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.code import digest_code, with_kinds
from mmflow.core.console import console
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hashing import digest
from mmflow.core.machine import thread_count
from mmflow.data.shards import evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.experiment.results import write_results
from mmflow.experiment.reuse import restore_from_results
from mmflow.experiment.running import run_schedule
from mmflow.experiment.schedule import Schedule
from mmflow.experiment.scoring import describe_models
from mmflow.report.runs import read_curve
from mmflow.report.terminal import print_scores
from mmflow.stages.dvc_cache import damaged_shards
from mmflow.stages.further_datasets import gather_datasets
from mmflow.stages.starts import gather_starts, source_plan
from mmflow.stages.used_inputs import digest_block, digest_contents, under_dvc, write_fingerprint
from mmflow.stages.watch import Watch
from mmflow.training.fit import run_fits

_DEBUG_EXAMPLES = 16
_DEBUG_EPOCHS = 2


def train_fingerprint(project: Project, plan: ExperimentPlan, datasets: Mapping[str, str]) -> str:
    """A hash of all that the stage uses, but for its own dataset's shards, which DVC watches.

    `datasets` holds the fingerprints of the other datasets that it depends on, by name.
    """
    sources = [source_plan(project, start) for start in plan.starts]
    task, code = plan.task, [plan.task_reference, *plan.users_metrics]
    code += [reference for model in plan.models for reference in model.references()]
    code += [task.illustrator] if isinstance(task.illustrator, str) else []
    return digest(
        digest_block(project, "experiments", plan.name),
        digest_code(__name__, *dict.fromkeys(code)),
        digest_contents(project, plan.files()),
        [candidate.config.revisions() for model in plan.models for candidate in model.candidates],
        [datasets[name] for name in plan.settings.further_datasets],
        [datasets[source.settings.dataset] for source in sources],
        [train_fingerprint(project, source, datasets) for source in sources],
    )


def train(project: Project, name: str) -> None:
    """Run an entry under `experiments`, and write its results. Raises if any fit fails."""
    plan = parse_experiment(project, name)
    protect_other_files(project)
    if (project.shards / plan.settings.dataset / "manifest.json").exists() and (
        damaged := damaged_shards(project, plan.settings.dataset)
    ):
        raise MmflowError(f"{damaged[0]} is absent, damaged or cut off. Run `dvc repro`.")
    datasets = gather_starts(project, plan) | gather_datasets(project, plan)
    if under_dvc():
        write_fingerprint(project, f"train-{name}", train_fingerprint(project, plan, datasets))
    schedule = Schedule(plan)
    restore_from_results(schedule, project.results / name)
    entries = describe_models(schedule)
    with Watch(project, name, entries) as watch:
        failures = run_schedule(schedule, watch.follow)
        summary = write_results(project, schedule, entries)
        watch.finish(summary)
    print_scores(summary)
    if failures:
        count = f"{len(failures)} jobs failed. Finished fits are kept."
        raise MmflowError("\n".join([*failures[:3], count]))


def debug(project: Project, name: str, label: str | None) -> None:
    """A short fit on a few examples, here, where a debugger can see it. Nothing is kept."""
    plan = parse_experiment(project, name)
    labels = [model.label for model in plan.models]
    if label and label not in labels:
        raise MmflowError(f"params.yaml: {name} has no model {label!r}. {suggest(label, labels)}")
    gather_starts(project, plan)
    gather_datasets(project, plan)
    schedule = Schedule(plan)
    # The few rows that stand in for the test set are training rows, so that it stays unseen.
    rows = schedule.splitter.folds[0].train
    rows = schedule.data.with_features(rows)
    few = rows[evenly_spaced(len(rows), _DEBUG_EXAMPLES)]
    for model in plan.models:
        if label in (None, model.label):
            with tempfile.TemporaryDirectory() as scratch:
                _debug_model(schedule, model, Fold(0, few, few[:4], few[:4]), Path(scratch))


def _debug_model(schedule: Schedule, model: ModelPlan, fold: Fold, folder: Path) -> None:
    fit = schedule.fit(model, model.candidates[0], fold, model.seeds[0], "first")
    # From the user's own files, where breakpoints and tracebacks are expected.
    originals = {copy: reference for reference, copy in schedule.snapshots.items()}
    settings = with_kinds(dict(fit.settings), originals)
    if "train" in settings:
        settings["train"] = settings["train"] | {"epochs": _DEBUG_EPOCHS, "continue_from": []}
    dependencies = {}
    for key, other in schedule.dependencies_of(model, model.candidates[0]).items():
        _debug_model(schedule, other, fold, folder / key)
        dependencies[key] = folder / key / "model"
    fit = replace(fit, folder=folder, settings=settings, dependencies=dependencies, states=None)
    fit = replace(fit, model=model.reference, task=schedule.plan.task_reference)
    run_fits([fit], thread_count())
    for line in *read_curve(folder), *fit.predictions():
        console.print(f"{model.label}: {line}")
