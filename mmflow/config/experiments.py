"""An entry under `experiments`."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from pydantic import NonNegativeInt, PositiveFloat

from mmflow.config.project import Project, check_names
from mmflow.core.code import load_class, resolve
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings, dotted
from mmflow.data.shards import Dataset
from mmflow.evaluation.slices import slices_of
from mmflow.evaluation.splits import SplitSettings, Splitter
from mmflow.tasks import TASKS
from mmflow.training.model import Features, Model, Task, require_features

MAX_CANDIDATES = 1_000


class ExperimentSettings(Settings):
    dataset: str
    task: str
    train_on: dict[str, PositiveFloat] = {}  # further datasets, and how much their examples count
    test_on: list[str] = []  # further datasets, each of which gets its own scores
    slices: list[str] = []  # columns, each of whose values gets its own scores
    split: pydantic.SerializeAsAny[SplitSettings] = SplitSettings()
    seeds: list[NonNegativeInt] = pydantic.Field([0], min_length=1)
    models: dict[Any, dict[str, Any] | None] = pydantic.Field(min_length=1)

    @pydantic.field_validator("train_on", "test_on", "slices", mode="before")
    @classmethod
    def _short_forms(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        """One name stands for a list of it, and a list of datasets for weights of 1."""
        value = [value] if isinstance(value, str) else value
        if info.field_name == "train_on" and isinstance(value, list):
            return dict.fromkeys(map(str, value), 1)
        return value

    @property
    def further_datasets(self) -> list[str]:
        """Those that it uses besides `dataset`."""
        return [
            name for name in dict.fromkeys([*self.train_on, *self.test_on]) if name != self.dataset
        ]


@dataclass(frozen=True, eq=False)
class Candidate:
    point: dict[str, Any]  # its value of each searched key
    config: Settings


@dataclass(frozen=True, eq=False)
class ModelPlan:
    label: str
    name: str  # as in params.yaml
    reference: str
    kind: type[Model]
    candidates: list[Candidate]  # one, unless there is a `search`
    seeds: list[int]

    def files(self) -> list[Path]:
        return sorted({path for candidate in self.candidates for path in candidate.config.files()})


@dataclass(frozen=True)
class ExperimentPlan:
    name: str
    settings: ExperimentSettings
    task_reference: str
    task: Task
    models: list[ModelPlan]
    shards: Path  # of `dataset`, with those of `train_on`
    cache: Path
    redo_mark: str

    def files(self) -> list[Path]:
        """Every file or folder that its settings name."""
        return [*self.settings.split.files(), *(p for model in self.models for p in model.files())]

    def check_features(self, features: Features) -> None:
        """Refuse a dataset whose features the task or one of the models cannot use."""
        where = f"params.yaml: experiments.{self.name}"
        require_features(self.task.needs, features, f"{where}: the task {self.settings.task}")
        for model in self.models:
            for candidate in model.candidates:
                try:
                    model.kind.check_features(candidate.config, features)
                except MmflowError as error:
                    raise MmflowError(f"{where}.models.{model.label}: {error}") from None

    def split(self, data: Dataset) -> Splitter:
        """Divide the dataset, and refuse a division that would give misleading scores."""
        where = f"params.yaml: experiments.{self.name}"
        self.task.require_targets(data, f"params.yaml: datasets.{self.settings.dataset}")
        learned = {
            model.label: model.kind.pretrained_on(model.candidates[0].config, data)
            for model in self.models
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
            splitter = self.task.splitter(
                data, self.settings.split, train_only, self.task.usable(data)
            )
        except MmflowError as error:
            raise MmflowError(f"{where}.split: {error}") from None
        splitter.notes[:0] = self._unusable_notes(data)
        tested = np.concatenate([fold.test for fold in splitter.folds])
        for column in self.settings.slices:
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
            splitter.notes += self.task.review(data, splitter.folds, [m.kind for m in self.models])
        except MmflowError as error:
            raise MmflowError(f"{where}: {error}") from None
        return splitter

    def _unusable_notes(self, data: Dataset) -> list[str]:
        notes, column = [], self.task.target(data)
        if count := np.sum(~data.has(column)):
            role = self.task.target_role or column
            notes.append(f"{count} examples have no {role}, and are in no score.")
        if count := np.sum(~self.task.has_inputs(data)):
            needs = " or ".join(self.task.needs)
            notes.append(f"{count} examples lack {needs}, and are in no score.")
        return notes


def parse_experiment(project: Project, name: str) -> ExperimentPlan:
    where = f"params.yaml: experiments.{name}"
    block = project.block("experiments", name)
    split = block.pop("split", None)  # whose keys depend on the task
    settings = ExperimentSettings.parse(block, where)
    for key, values, choices in [
        ("dataset", [settings.dataset], project.names("datasets")),
        ("train_on", list(settings.train_on), project.names("datasets")),
        ("test_on", settings.test_on, project.names("datasets")),
        ("task", [settings.task], list(TASKS)),
    ]:
        for value in values:
            if value not in choices:
                raise MmflowError(f"{where}.{key}: {value!r} is unknown. {suggest(value, choices)}")
    task = load_class(TASKS[settings.task], Task)()
    split = task.splitter.Settings.parse(split, f"{where}.split")
    settings = settings.model_copy(update={"split": split})
    for path in settings.split.files():
        _check_file(project, path, f"{where}.split.keep")
    where = f"{where}.models"
    blocks = {label: dict(block or {}) for label, block in settings.models.items()}
    for baseline in task.baselines:
        if all(block.get("model", label) != baseline for label, block in blocks.items()):
            if baseline in blocks:
                raise MmflowError(f"{where}: {baseline!r} is a baseline's label. Use another.")
            blocks[baseline] = {}
    check_names(blocks, where)
    models = []
    for label, block in blocks.items():
        whole = _reusing(block, blocks, f"{where}.{label}")
        models.append(model := _parse_model(task, label, whole, settings.seeds, f"{where}.{label}"))
        if "reuse" in block and (extra := block.keys() - {"reuse", *model.kind.reuses_with}):
            raise MmflowError(
                f"{where}.{label}.{min(extra)} would need training, which `reuse` does without. "
                "Take one of them out."
            )
        for path in model.files():
            _check_file(project, path, f"{where}.{label}")
    for model in models:
        for candidate in model.candidates:
            _check_uses(model.kind, candidate.config, models, f"{where}.{model.label}")
    shards = project.combined / name if settings.train_on else project.shards / settings.dataset
    return ExperimentPlan(
        name, settings, TASKS[settings.task], task, models, shards, project.cache, project.redo_mark
    )


def _reusing(block: dict[str, Any], blocks: dict[str, Any], where: str) -> dict[str, Any]:
    """A copy. With `reuse: LABEL`, it starts from that label's settings."""
    if "reuse" not in block:
        return dict(block)
    if (label := str(block["reuse"])) not in blocks:
        raise MmflowError(f"{where}.reuse: {label!r} is unknown. {suggest(label, blocks)}")
    return {"model": label} | blocks[label] | block


def _parse_model(
    task: Task, label: str, block: dict[str, Any], seeds: list[int], where: str
) -> ModelPlan:
    if "model" not in block and label not in task.models:
        raise MmflowError(f"{where}.model is missing. {suggest(label, task.models)}")
    name = str(block.pop("model", label))
    reference = resolve(name, task.models, f"{where}.model")
    kind = load_class(reference, Model)
    candidates = [
        Candidate(point, kind.Config.parse(_with_values(block, point), where, ["model", "search"]))
        for point in _grid(block.pop("search", None) or {}, f"{where}.search")
    ]
    seeds = list(dict.fromkeys(seeds)) if kind.seeded else seeds[:1]
    return ModelPlan(label, name, reference, kind, candidates, seeds)


def _check_uses(kind: type[Model], config: Settings, models: list[ModelPlan], where: str) -> None:
    parts = {model.label: model for model in models if model.kind.serves}
    for key, label in kind.uses(config).items():
        try:
            if label not in parts:
                fix = suggest(label, parts) if parts else f"Add `{label}: {{model: {key}}}`."
                raise ValueError(f"the experiment has no {key} with the label {label!r}. {fix}")
            if len(parts[label].candidates) > 1:
                raise ValueError(f"{label} has a `search`. Run that first, and keep its choice.")
            if parts[label].kind.uses(parts[label].candidates[0].config):
                raise ValueError(f"{label} needs another model itself. Name one that does not.")
            kind.check_used(parts[label].candidates[0].config)
        except ValueError as error:
            raise MmflowError(f"{where}.{key}: {error}") from None


def _grid(search: Any, where: str) -> list[dict[str, Any]]:
    axes: dict[str, Any] = dotted(search) if isinstance(search, dict) else {"": None}
    for key, values in axes.items():
        if not (isinstance(values, list) and values):
            raise MmflowError(f"{where}: give {key or 'each key'} a list, as in `k: [1, 3, 5]`.")
    if (size := math.prod(map(len, axes.values()))) > MAX_CANDIDATES:
        raise MmflowError(f"{where} has {size:,} combinations. Keep to {MAX_CANDIDATES:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _with_values(block: Any, point: dict[str, Any]) -> dict[str, Any]:
    block = dict(block) if isinstance(block, dict) else {}
    for key, value in point.items():
        head, dot, rest = key.partition(".")
        block[head] = _with_values(block.get(head), {rest: value}) if dot else value
    return block


def _check_file(project: Project, path: Path, where: str) -> None:
    project.require_input(path, where)
    if not (path.exists() or project.generator_of(path)):
        raise MmflowError(f"{where}: {path} does not exist. Correct the path.")
