"""What the next `dvc repro` will do again, and why."""

import hashlib
from collections.abc import Iterator, Mapping

from mmflow.config.datasets import DatasetPlan
from mmflow.config.experiments import ExperimentPlan
from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.experiment.reuse import reasons_to_train, restore_from_results, with_trained_models
from mmflow.experiment.running import dependencies_without_models
from mmflow.experiment.schedule import Schedule
from mmflow.stages.dvc_cache import locked_stages
from mmflow.stages.prepare import prepare_fingerprint


def why_prepare(project: Project, plan: DatasetPlan) -> str | None:
    """Return why a dataset that has shards will be prepared again, or None if it will not."""
    stage = locked_stages(project).get(f"prepare@{plan.name}")
    if not (stage and (project.shards / plan.name / "manifest.json").exists()):
        return None
    settings = stage.get("params", {}).get("params.yaml", {}).get(f"datasets.{plan.name}")
    if settings != project.block("datasets", plan.name):
        return "its settings have changed"
    fingerprint = f"{prepare_fingerprint(project, plan)}\n".encode()
    md5 = hashlib.md5(fingerprint, usedforsecurity=False).hexdigest()
    if all(dependency["md5"] != md5 for dependency in stage["deps"]):
        return "its files, or the code that reads them, have changed"
    return None


def describe_reruns(
    project: Project, plan: ExperimentPlan, outdated: Mapping[str, str | None]
) -> Iterator[str]:
    """Yield a sentence for each label of an experiment that has work to do.

    Args:
        project: The project.
        plan: The experiment. Nothing is yielded if it has never run.
        outdated: What `why_prepare` gave for each dataset.
    """
    results = project.results / plan.name
    if not (results / "summary.json").exists():
        return
    changed = [
        name for name in (plan.settings.dataset, *plan.settings.train_on) if outdated.get(name)
    ]
    if changed or not (plan.shards / "manifest.json").exists():
        yield (
            f"Once {' and '.join(changed) or 'its data'} has been prepared, a model is trained "
            "again only if its settings, its code or its training examples have changed."
        )
        return
    if plan.starts:
        others = " and ".join(f"{start.experiment}/{start.label}" for start in plan.starts)
        yield f"A model that starts from {others} is also trained again if that has changed."
        if not all(start.folder.exists() for start in plan.starts):
            return
    try:
        schedule = Schedule(plan)
    except MmflowError as error:
        yield f"What will be trained cannot be told from the present shards: {error}"
        return
    restore_from_results(schedule, results)
    if not (sentences := list(_describe_labels(project, schedule))):
        sentences.append("Nothing will be trained.")
    yield from sentences


def _describe_labels(project: Project, schedule: Schedule) -> Iterator[str]:
    without_models = {fit.folder for fit in dependencies_without_models(schedule)}
    for model in schedule.plan.models:
        trials, finals = schedule.trials(model), schedule.finals(model)
        finals += schedule.refits(model)
        pending = [
            fit for fit in trials + finals if not fit.finished or fit.folder in without_models
        ]
        if not pending:
            continue
        count = sum(not fit.trained for fit in with_trained_models(pending))
        if not count:
            yield f"{model.label} will only be tested again."
            continue
        work = f"{count} of its {len(finals)} fits"
        if not finals:
            work = f"{count} of its {len(trials)} search trials"
        reasons = reasons_to_train(schedule, model, project.results / schedule.plan.name)
        yield f"{model.label} will train {work}, because {' and '.join(reasons)}."
