"""An entry under `experiments`, and the fits that it stands for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
import xxhash
from pydantic import NonNegativeInt

from mmflow.config.project import Project, check_names
from mmflow.core.code import digest_code, load_class, resolve
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hashing import digest
from mmflow.core.settings import Settings
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold, SplitSettings
from mmflow.tasks import TASKS
from mmflow.training.fit import Fit
from mmflow.training.model import Model, Task


class ExperimentSettings(Settings):
    dataset: str
    task: str
    split: SplitSettings = SplitSettings()
    seeds: list[NonNegativeInt] = pydantic.Field([0], min_length=1)
    models: dict[Any, dict[str, Any] | None] = pydantic.Field(min_length=1)


@dataclass(frozen=True)
class ModelPlan:
    label: str
    name: str  # as in params.yaml
    reference: str
    kind: type[Model]
    config: Settings


@dataclass(frozen=True)
class ExperimentPlan:
    name: str
    settings: ExperimentSettings
    task_reference: str
    task: Task
    models: list[ModelPlan]
    shards: Path
    cache: Path

    def fits(self, model: ModelPlan, data: Dataset, folds: list[Fold]) -> list[Fit]:
        code = digest_code(Fit.__module__, self.task_reference, model.reference)
        shared = digest(
            data.manifest["hash"], data.manifest["features"], code, model.config.identity()
        )
        settings = model.config.model_dump(mode="json")
        about = {
            "task": self.settings.task,
            "model": model.name,
            "features": data.manifest["features"],
        }
        return [
            Fit(
                self.cache / "fits" / digest(shared, _digest_fold(fold), seed),
                self.shards,
                self.task_reference,
                model.reference,
                settings,
                about | {"fit": {"data": data.manifest["hash"], "fold": fold.number, "seed": seed}},
                fold,
                seed,
            )
            for seed in dict.fromkeys(self.settings.seeds)
            for fold in folds
        ]


def _digest_fold(fold: Fold) -> list[Any]:
    parts = (fold.train, fold.validation, fold.test)
    return [fold.number, *(xxhash.xxh3_128_hexdigest(rows.tobytes()) for rows in parts)]


def parse_experiment(project: Project, name: str) -> ExperimentPlan:
    where = f"params.yaml: experiments.{name}"
    settings = ExperimentSettings.parse(project.block("experiments", name), where)
    for key, choices in ("dataset", project.names("datasets")), ("task", list(TASKS)):
        if (value := getattr(settings, key)) not in choices:
            raise MmflowError(f"{where}.{key}: {value!r} is unknown. {suggest(value, choices)}")
    task = load_class(TASKS[settings.task], Task)()
    blocks = {label: block or {} for label, block in settings.models.items()}
    if all(block.get("model", label) != task.baseline for label, block in blocks.items()):
        if task.baseline in blocks:
            raise MmflowError(
                f"{where}.models: {task.baseline!r} is the baseline's label. Use another."
            )
        blocks[task.baseline] = {}
    check_names(blocks, f"{where}.models")
    models = [_parse_model(project, task, *item, f"{where}.models") for item in blocks.items()]
    shards = project.shards / settings.dataset
    return ExperimentPlan(name, settings, TASKS[settings.task], task, models, shards, project.cache)


def _parse_model(
    project: Project, task: Task, label: str, block: dict[str, Any], where: str
) -> ModelPlan:
    block, where = dict(block), f"{where}.{label}"
    if "model" not in block and label not in task.models:
        raise MmflowError(f"{where}.model is missing. {suggest(label, task.models)}")
    name = str(block.pop("model", label))
    reference = resolve(name, task.models, f"{where}.model")
    kind = load_class(reference, Model)
    config = kind.Config.parse(block, where, ["model"])
    for path in config.files():
        if any(path.is_relative_to(project.results / e) for e in project.names("experiments")):
            raise MmflowError(
                f"{where}: {path} is an output of this pipeline, which may rewrite it. "
                "Copy it out of results/, and name the copy."
            )
        if not (path.exists() or project.generator_of(path)):
            raise MmflowError(f"{where}: {path} does not exist. Correct the path.")
    return ModelPlan(label, name, reference, kind, config)
