"""The models that an experiment names as `init_from: EXPERIMENT/LABEL`.

dvc.yaml cannot tie one experiment to another. So the stage takes such a model from the cache of
fits, and trains it there if its own stage has not run yet. That stage then finds it done.
"""

from dataclasses import replace

from mmflow.config.experiments import ExperimentPlan, parse_experiment
from mmflow.config.project import Project
from mmflow.config.starts import Start
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import link, replacing
from mmflow.experiment.reuse import restore_from_results
from mmflow.experiment.running import run_schedule
from mmflow.experiment.schedule import Schedule
from mmflow.stages.further_datasets import gather_dataset, gather_datasets
from mmflow.training.model import dependency_labels


def gather_starts(project: Project, plan: ExperimentPlan) -> dict[str, str]:
    """Put those models in place. Returns the fingerprint of each dataset behind them, by name."""
    fingerprints: dict[str, str] = {}
    for start in plan.starts:
        console.print(f"{plan.name} starts from {start.experiment}/{start.label}.")
        source = source_plan(project, start)
        dataset = source.settings.dataset
        fingerprints[dataset] = gather_dataset(project, dataset)
        fingerprints |= gather_datasets(project, source, project.further / dataset)
        fingerprints |= gather_starts(project, source)
        if not source.settings.train_on:
            source = replace(source, shards=project.further / dataset)
        _fetch_model(project, Schedule(source), start)
    return fingerprints


def source_plan(project: Project, start: Start) -> ExperimentPlan:
    """Return the other experiment with only the label itself, first, and those that it needs."""
    plan = parse_experiment(project, start.experiment)
    (wanted,) = (model for model in plan.models if model.label == start.label)
    needed = dependency_labels(wanted.kind, wanted.candidates[0].config).values()
    models = [wanted, *(model for model in plan.models if model.label in needed)]
    named = {path for model in models for path in model.files()}
    starts = [other for other in plan.starts if other.folder in named]
    return replace(plan, models=models, starts=starts)


def _fetch_model(project: Project, schedule: Schedule, start: Start) -> None:
    restore_from_results(schedule, project.results / start.experiment)
    if failures := run_schedule(schedule, lambda fits: None):
        raise MmflowError(failures[0])
    wanted = schedule.plan.models[0]
    model = (schedule.refits(wanted) or schedule.finals(wanted))[0].folder / "model"
    with replacing(start.folder) as scratch:
        for file in (path for path in model.rglob("*") if path.is_file()):
            (copy := scratch / file.relative_to(model)).parent.mkdir(parents=True, exist_ok=True)
            link(file, copy)
