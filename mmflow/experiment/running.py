"""Running those of an experiment's fits that no earlier run has done."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmflow.cluster.fits import Runner
from mmflow.config.experiments import ModelPlan
from mmflow.core.console import console
from mmflow.experiment.reuse import has_model, with_trained_models
from mmflow.experiment.schedule import Schedule
from mmflow.training.fit import Fit


def run_schedule(schedule: Schedule, starting: Callable[[dict[str, list[Fit]]], None]) -> list[str]:
    """Run the dependencies, then the search trials, the final fits, and any refits.

    Args:
        schedule: The experiment.
        starting: Is given each label's fits, at the start of each round.

    Returns:
        A message for each job that failed.
    """
    plan, failures = schedule.plan, []
    failed: set[Path] = set()

    def is_ready(fit: Fit) -> bool:
        return failed.isdisjoint(
            [fit.folder, *(model.parent for model in fit.dependencies.values())]
        )

    for fit in dependencies_without_models(schedule):
        (fit.folder / "fit.json").unlink()
    with Runner() as runner:
        for nouns, fits_of in _rounds(schedule):
            fits = {model.label: list(filter(is_ready, fits_of(model))) for model in plan.models}
            # Two labels with equal settings share their fits.
            owners = {fit.folder: label for label, listed in fits.items() for fit in listed}
            pending = []
            for label, listed in fits.items():
                owned = {fit.folder: fit for fit in listed if owners[fit.folder] == label}
                pending.append(with_trained_models(runner.unfinished(list(owned.values()))))
            if owners:
                console.print(f"{plan.name}: {_describe(pending, len(owners), *nouns)}")
                starting(fits)
            for (fit, *others), error in runner.run(pending):
                if error:
                    failed.add(fit.folder)
                    which = "" if others else f" (fold {fit.fold.number}, seed {fit.seed})"
                    which = " (its refit)" if fit.role == "refit" else which
                    failures.append(f"{plan.name}.{owners[fit.folder]}{which} failed. {error}")
    return failures


def _rounds(schedule: Schedule) -> list[tuple[tuple[str, str], Callable[[ModelPlan], list[Fit]]]]:
    """What each round's fits are called, and a function that lists a model's."""

    def of_dependencies(fits_of: Any, wanted: bool = True) -> Callable[[ModelPlan], list[Fit]]:
        return lambda model: fits_of(model) if schedule.is_dependency(model) == wanted else []

    trial, refit = ("search trial", "search trials"), ("refit on all data", "refits on all data")
    return [
        (trial, of_dependencies(schedule.trials)),
        (("fit of a dependency", "fits of dependencies"), schedule.early),
        (trial, of_dependencies(schedule.trials, False)),
        (("fit", "fits"), schedule.finals),
        (refit, of_dependencies(schedule.refits)),
        (refit, of_dependencies(schedule.refits, False)),
    ]


def dependencies_without_models(schedule: Schedule) -> list[Fit]:
    """Return the finished fits that must run again, because another fit needs their models.

    Results hold the model of a label's first fit alone, so the others are restored without one.
    """
    models = (model for model in schedule.plan.models if schedule.needed_by(model))
    unfinished = (model for model in models if not schedule.is_finished(model))
    needed = dict.fromkeys(other for model in unfinished for other in schedule.needed_by(model))
    fits = {fit.folder: fit for other in needed for fit in schedule.finals(other)}
    return [fit for fit in fits.values() if fit.finished and not has_model(fit.folder)]


def _describe(pending: list[list[Fit]], total: int, one: str, several: str) -> str:
    tested = sum(bool(fit.trained) for fits in pending for fit in fits)
    trained = sum(map(len, pending)) - tested
    again = f", {tested} of them to be tested again" if tested else ""
    if continued := sum(bool(fit.continued) for fits in pending for fit in fits):
        again += f", {continued} to be continued"
    return f"{trained} {one if trained == 1 else several} to run, {total - trained} reused{again}"
