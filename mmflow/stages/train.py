"""Fit and score an experiment's models."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from mmflow.cluster.fits import Runner
from mmflow.config.experiments import ExperimentPlan, ModelPlan, parse_experiment
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.code import digest_code
from mmflow.core.console import console
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import read_jsonl
from mmflow.core.hashing import digest
from mmflow.core.machine import thread_count
from mmflow.data.shards import evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.report.results import describe_models, write_results
from mmflow.report.terminal import print_scores
from mmflow.stages.dvc_cache import damaged_shards
from mmflow.stages.further_datasets import gather_datasets
from mmflow.stages.used_inputs import digest_block, digest_contents, under_dvc, write_fingerprint
from mmflow.stages.watch import Watch
from mmflow.training.fit import Fit, run_job

_DEBUG_EXAMPLES = 16
_DEBUG_EPOCHS = 2


def train_fingerprint(project: Project, plan: ExperimentPlan, datasets: Mapping[str, str]) -> str:
    """A hash of all that the stage uses, but for its own dataset's shards, which DVC watches.

    `datasets` holds the fingerprints of its further datasets, by name.
    """
    models = [model.reference for model in plan.models]
    return digest(
        digest_block(project, "experiments", plan.name),
        digest_code(__name__, plan.task_reference, plan.task.illustrator, *models),
        digest_contents(project, plan.files()),
        [own.config.revisions() for model in plan.models for own in model.candidates],
        [datasets[name] for name in plan.settings.further_datasets],
    )


def train(project: Project, name: str) -> None:
    plan = parse_experiment(project, name)
    protect_other_files(project)
    if (project.shards / plan.settings.dataset / "manifest.json").exists() and (
        damaged := damaged_shards(project, plan.settings.dataset)
    ):
        raise MmflowError(f"{damaged[0]} is absent, damaged or cut off. Run `dvc repro`.")
    datasets = gather_datasets(project, plan)
    if under_dvc():
        write_fingerprint(project, f"train-{name}", train_fingerprint(project, plan, datasets))
    schedule = Schedule(plan)
    entries = describe_models(schedule)
    with Watch(project, name, entries) as watch:
        failures = run_schedule(schedule, watch.follow)
        summary = write_results(project, schedule, entries)
        watch.finish(summary)
    print_scores(summary)
    if failures:
        count = f"{len(failures)} jobs failed. Finished fits are kept."
        raise MmflowError("\n".join([*failures[:3], count]))


def run_schedule(schedule: Schedule, starting: Callable[[dict[str, list[Fit]]], None]) -> list[str]:
    """Runs what is not cached, and returns what failed. `starting` hears each label's next fits."""
    plan, failures, failed = schedule.plan, [], set[Path]()

    def is_ready(fit: Fit) -> bool:
        return failed.isdisjoint([fit.folder, *(part.parent for part in fit.uses.values())])

    with Runner() as runner:
        for noun, fits_of in [
            ("fit{} of parts", schedule.early),
            ("search trial{}", schedule.trials),
            ("fit{}", schedule.finals),
        ]:
            fits = {m.label: list(filter(is_ready, fits_of(m))) for m in plan.models}
            # Two labels with equal settings share their fits.
            owners = {fit.folder: label for label, own in fits.items() for fit in own}
            pending = [
                runner.unfinished(
                    [*{f.folder: f for f in own if owners[f.folder] == label}.values()]
                )
                for label, own in fits.items()
            ]
            if owners:
                count = sum(map(len, pending))
                todo = f"{count} {noun.format('s' * (count != 1))}"
                console.print(f"{plan.name}: {todo} to run, {len(owners) - count} reused")
                starting(fits)
            for (fit, *others), error in runner.run(pending):
                if error:
                    failed.add(fit.folder)
                    which = "" if others else f" (fold {fit.fold.number}, seed {fit.seed})"
                    failures.append(f"{plan.name}.{owners[fit.folder]}{which} failed. {error}")
    return failures


def debug(project: Project, name: str, label: str | None) -> None:
    """A short fit on a few examples, here, where a debugger can see it. Nothing is kept."""
    plan = parse_experiment(project, name)
    labels = [model.label for model in plan.models]
    if label and label not in labels:
        raise MmflowError(f"params.yaml: {name} has no model {label!r}. {suggest(label, labels)}")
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
    fit = schedule.fit(model, model.candidates[0], fold, model.seeds[0], "model")
    settings = dict(fit.settings)
    if "train" in settings:
        settings["train"] = settings["train"] | {"epochs": _DEBUG_EPOCHS}
    for key, part in schedule.parts_of(model, model.candidates[0]).items():
        _debug_model(schedule, part, fold, folder / key)
    uses = {key: folder / key / "model" for key in fit.uses}
    # From the user's own file, where breakpoints and tracebacks are expected.
    fit = replace(fit, folder=folder, model=model.reference, settings=settings, uses=uses)
    run_job([fit], thread_count())
    for file in "curve.jsonl", "predictions.jsonl":
        for line in read_jsonl(path) if (path := folder / file).exists() else []:
            console.print(f"{model.label}: {line}")
