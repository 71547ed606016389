"""An entry under `experiments`."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
from pydantic import NonNegativeInt, PositiveFloat

from mmflow.config.project import Project, check_names
from mmflow.config.starts import Start, start_of, with_inherited
from mmflow.core.code import load_class, resolve, user_file
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings, dotted
from mmflow.evaluation.splits import SplitSettings
from mmflow.tasks import TASKS
from mmflow.training.model import (
    Estimator,
    Features,
    dependency_labels,
    dependency_under,
    require_features,
)
from mmflow.training.task import Task

MAX_CANDIDATES = 1_000


class ExperimentSettings(Settings):
    """The keys of an experiment. docs/configuration.md explains each."""

    dataset: str
    task: str
    metric: str | None = None  # ranks models, and picks epochs and settings
    metrics: list[str] = []  # further ones of the user's, which are only reported
    train_on: dict[str, PositiveFloat] = {}  # further datasets, and how much their examples count
    test_on: list[str] = []  # further datasets, each of which gets its own scores
    slices: list[str] = []  # columns, each of whose values gets its own scores
    split: pydantic.SerializeAsAny[SplitSettings] = SplitSettings()
    seeds: list[NonNegativeInt] = pydantic.Field([0], min_length=1)
    models: dict[Any, dict[str, Any] | None] = pydantic.Field(min_length=1)

    @pydantic.field_validator("train_on", "test_on", "slices", "metrics", mode="before")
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
    """One combination of a model's searched settings."""

    point: dict[str, Any]  # its value of each searched key
    config: Settings


@dataclass(frozen=True, eq=False)
class ModelPlan:
    """One label of an experiment."""

    label: str
    name: str  # as in params.yaml
    reference: str
    kind: type[Estimator]
    candidates: list[Candidate]  # one, unless there is a `search`
    seeds: list[int]

    def references(self) -> list[str]:
        """To its own class, and to those of its encoders."""
        encoders = (name for candidate in self.candidates for name in candidate.config.references())
        return [self.reference, *dict.fromkeys(encoders)]

    def files(self) -> list[Path]:
        """Every file or folder that its settings name."""
        return sorted({path for candidate in self.candidates for path in candidate.config.files()})


@dataclass(frozen=True)
class ExperimentPlan:
    """An experiment's settings, with the classes that they name."""

    name: str
    settings: ExperimentSettings
    task_reference: str
    task: Task
    users_metrics: list[str]  # references
    models: list[ModelPlan]
    shards: Path  # of `dataset`, with those of `train_on`
    cache: Path
    redo_mark: str
    starts: list[Start]  # the labels of other experiments that its models start from

    def files(self) -> list[Path]:
        """Every file or folder of the user's that its settings name."""
        started_from = [start.folder for start in self.starts]
        of_models = (p for model in self.models for p in model.files() if p not in started_from)
        return [*self.settings.split.files(), *self.task.options.files(), *of_models]

    def check_features(self, features: Features) -> None:
        """Refuse a dataset whose features the task or one of the models cannot use."""
        where = f"params.yaml: experiments.{self.name}"
        require_features(self.task.needs, features, f"{where}: the task {self.settings.task}")
        try:
            self.task.check_features(features)
        except MmflowError as error:
            raise MmflowError(f"{where}: {error}") from None
        for model in self.models:
            for candidate in model.candidates:
                try:
                    model.kind.check_features(candidate.config, features)
                except MmflowError as error:
                    raise MmflowError(f"{where}.models.{model.label}: {error}") from None


def parse_experiment(project: Project, name: str) -> ExperimentPlan:
    """Return an entry under `experiments`. Raises `MmflowError` for any mistake in it."""
    where = f"params.yaml: experiments.{name}"
    block = project.block("experiments", name)
    split = block.pop("split", None)  # whose keys depend on the task
    options = _task_options(block, where)
    settings = ExperimentSettings.parse(block, where, type(options).model_fields)
    for key, values, choices in [
        ("dataset", [settings.dataset], project.names("datasets")),
        ("train_on", list(settings.train_on), project.names("datasets")),
        ("test_on", settings.test_on, project.names("datasets")),
    ]:
        for value in values:
            if value not in choices:
                raise MmflowError(f"{where}.{key}: {value!r} is unknown. {suggest(value, choices)}")
    task_reference = resolve(settings.task, TASKS, f"{where}.task")
    metric, users_metrics = settings.metric, []
    if metric and user_file(metric):
        users_metrics.append(metric := resolve(metric, {}, f"{where}.metric"))
    users_metrics += [resolve(name, {}, f"{where}.metrics") for name in settings.metrics]
    task = load_class(task_reference, Task)(metric, users_metrics)
    task.options = options
    split = task.splitter.Settings.parse(split, f"{where}.split")
    settings = settings.model_copy(update={"split": split})
    for path in settings.split.files():
        _check_file(project, path, f"{where}.split.keep")
    for path in options.files():
        _check_file(project, path, where)
    where = f"{where}.models"
    blocks, starts = {}, {}
    for label, given in settings.models.items():
        if start := start_of(project, given or {}, f"{where}.{label}"):
            starts[start.folder] = start
        blocks[label] = with_inherited(project, dict(given or {}), f"{where}.{label}", (name,))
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
        reuse = model.kind.dependencies.get("reuse") if "reuse" in block else None
        if reuse and (extra := block.keys() - {"reuse", *reuse.free_settings}):
            raise MmflowError(
                f"{where}.{label}.{min(extra)} would need training, which `reuse` does without. "
                "Take one of them out."
            )
        for path in model.files():
            if path not in starts:
                _check_file(project, path, f"{where}.{label}")
    for model in models:
        for candidate in model.candidates:
            _check_dependencies(model, candidate.config, models, f"{where}.{model.label}")
    shards = project.combined / name if settings.train_on else project.shards / settings.dataset
    return ExperimentPlan(
        name,
        settings,
        task_reference,
        task,
        users_metrics,
        models,
        shards,
        project.cache,
        project.redo_mark,
        list(starts.values()),
    )


def _task_options(block: dict[str, Any], where: str) -> Settings:
    """Take the keys that belong to the task out of an experiment's block, and parse them."""
    kind = Task
    if isinstance(block.get("task"), str):
        kind = load_class(resolve(block["task"], TASKS, f"{where}.task"), Task)
    own = {key: block.pop(key) for key in kind.Options.model_fields if key in block}
    return kind.Options.parse(own, where)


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
    kind, block = load_class(reference, Estimator), task.presets.get(name, {}) | block
    candidates = [
        Candidate(point, kind.Config.parse(_with_values(block, point), where, ["model", "search"]))
        for point in _grid(block.pop("search", None) or {}, f"{where}.search")
    ]
    seeds = list(dict.fromkeys(seeds)) if kind.seeded else seeds[:1]
    return ModelPlan(label, name, reference, kind, candidates, seeds)


def _check_dependencies(
    dependent: ModelPlan, config: Settings, models: list[ModelPlan], where: str
) -> None:
    for key, label in dependency_labels(dependent.kind, config).items():
        dependency, place = dependency_under(dependent.kind, key), f"{where}.{key}"
        is_member = dependency.use == "member"
        key = "model that can be a member" if is_member else key
        fitting = {
            model.label: model
            for model in models
            if issubclass(model.kind, dependency.kind or Estimator)
        }
        if label not in fitting:
            model_name = "linear" if is_member else key
            fix = suggest(label, fitting) if fitting else f"Add `{label}: {{model: {model_name}}}`."
            raise MmflowError(
                f"{place}: the experiment has no {key} with the label {label!r}. {fix}"
            )
        first, *others = fitting[label].candidates
        if others and not (is_member and len(dependent.candidates) == 1):
            raise MmflowError(
                f"{place}: {label} has a `search`. Run that first, and keep its choice."
            )
        if dependency_labels(fitting[label].kind, first.config):
            raise MmflowError(
                f"{place}: {label} needs another model itself. Name one that does not."
            )
        for setting, value in dependency.requires.items():
            if getattr(first.config, setting) != value:
                raise MmflowError(
                    f"{place}: this model needs one with `{setting}: {str(value).lower()}`. "
                    f"Give {label} that, or name another."
                )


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
