"""The model contract: what a model declares, how it is fitted, and how it predicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.data.features import is_users_kind
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold

Prediction = dict[str, Any]  # JSON, such as {"text": "hello"}
Predict = Callable[[Rows], list[Prediction]]  # gives a model's predictions for rows of one dataset
# What a model notes about its training rows, such as a vocabulary: JSON values and NumPy arrays.
Facts = dict[str, Any]
Features = Mapping[str, Mapping[str, Any]]  # each input's settings, such as its `kind`
# By a metric's name, (rows, 2): each row's numerator and denominator.
Measures = Mapping[str, np.ndarray]
Needs = Mapping[str, tuple[str, ...]]  # modalities, each with the kinds of feature that will do


def require_features(needs: Needs, features: Features, who: str) -> None:
    """Refuse a dataset that lacks features which a task or a model needs."""
    for modality, kinds in needs.items():
        kind = features.get(modality, {}).get("kind", "")
        if kind not in kinds and not is_users_kind(kind):  # which may well fill the same columns
            others = f", or the kind {' or '.join(kinds[1:])}" if kinds[1:] else ""
            raise MmflowError(
                f"{who} needs `{modality}: {{kind: {kinds[0]}}}`{others}. "
                "Set that under the dataset's `features`."
            )


class Validation(NamedTuple):
    """The scores of validation rows. The first of them picks the epoch."""

    scores: dict[str, float | None]
    lower_is_better: bool


class Validator(Protocol):
    """What training knows of a task. It imports no metric, so editing one trains nothing again."""

    def validate(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> Validation:
        """Test a model on some rows, and return its scores."""


@dataclass(frozen=True)
class Run:
    """The circumstances of one fit, as one of its workers sees them.

    Attributes:
        task: Scores the validation rows.
        folder: Gets the checkpoints and the learning curve.
        seed: Of every random draw.
        device: Where this worker computes.
        rank: This worker's number, from 0.
        workers: How many workers share the fit.
        progress: Is told the number of each finished step, and of all steps.
        states: The folder in which all fits on this dataset cache what frozen layers give.
        earlier: In a refit on all the data, what `fit` returned in each fold. Without validation
            rows, a refit takes its choices from those.
        continued: The folder of the finished fit that `train.continue_from` names, if there is one.
        announce: Is told how far any long work before the first step has got, in a few words.
    """

    task: Validator
    folder: Path
    seed: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    workers: int = 1
    progress: Callable[[int, int], None] = lambda step, steps: None
    states: Path | None = None
    earlier: Sequence[Mapping[str, Any]] = ()
    continued: Path | None = None
    announce: Callable[[str], None] = lambda status: None


@dataclass(frozen=True)
class Dependency:
    """Another model of the experiment, which mmflow trains first and on the same fold.

    Attributes:
        kind: The class that the other model must have. By default any will do.
        requires: Settings that it must have.
        use: What becomes of it. For `submodule`, its `settings` and `facts` come in `facts[KEY]`,
            the model builds a submodule named KEY from them, and mmflow loads its weights. For
            `teacher`, it is loaded as `teachers[KEY]` while the model trains, and is not saved.
            For `weights`, the model takes its settings and weights in place of training. For
            `member`, KEY lists several labels, which become the submodules KEY.0, KEY.1 and so on.
            Their facts also have their `kind`, and their arrays come as `facts["KEY.0/NAME"]`.
        free_settings: With `weights`, the settings that the model can still change.
    """

    kind: type["Estimator"] | None = None
    requires: Mapping[str, Any] = field(default_factory=dict)
    use: Literal["submodule", "teacher", "weights", "member"] = "submodule"
    free_settings: tuple[str, ...] = ()


class Estimator:
    """What mmflow asks of every model. Subclass `Model` or `Neural`, which are torch modules too.

    A model is built from its settings and its facts. Only those and its state dict are saved.

    Args:
        config: An instance of `Config`, whose fields are the model's keys in params.yaml.
        facts: What `survey` gave.
    """

    class Config(Settings):
        """The model's settings."""

    public_bases = "mmflow.training.model.Model or mmflow.training.neural.Neural"  # for messages
    needs: ClassVar[Needs] = {}
    # By the key in `Config` that holds the other model's label. An unset key is no dependency.
    dependencies: ClassVar[Mapping[str, Dependency]] = {}
    instant: ClassVar[bool] = False  # fits faster than it could be sent to a worker
    seeded: ClassVar[bool] = True  # false if every seed gives the same model
    embeds: ClassVar[bool] = False  # takes any one modality too, and gives its `embeddings`
    stops_early: ClassVar[bool] = False  # if so, it gets validation rows, and trains on fewer
    # Submodules that an earlier release stored under other names: the old name, and the present.
    moved_weights: ClassVar[Mapping[str, str]] = {}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__()
        self.config, self.facts = config, facts
        self.teachers: dict[str, Any] = {}

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        """What must be known of the training rows before the model can be built."""
        return {}

    @classmethod
    def extend_facts(cls, config: Any, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        """Those of the `init_from` model that change for new training rows, as a vocabulary can.

        If any do, a weight that has gained rows keeps the stored ones as its first.
        """
        return {}

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """Learn from the fold, whose test rows are withheld. Returns figures worth recording."""
        return {}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """One prediction for each row, in order."""
        raise NotImplementedError

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        """Further scores that only this model has. They may use all that is known of the rows."""
        return {}

    def removable_inputs(self) -> list[str]:
        """The inputs that it can do without. Its test is repeated with each of them missing."""
        return []

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        """Compute once, into `run.states`, what no training can change."""

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        """Raise `MmflowError` if these settings cannot work on a dataset with these features."""
        require_features(cls.needs, features, "This model")

    @classmethod
    def is_ceiling(cls, config: Any) -> bool:
        """Whether it is shown true annotations of the test examples, and so is not ranked."""
        return False

    @classmethod
    def pretrained_on(cls, config: Any, data: Dataset) -> Rows:
        """The rows that its published weights are known to have learned from."""
        return np.zeros(0, int)

    def learned_from(self, fold: Fold) -> Rows:
        """The rows that `fit` has used, on which the model is never scored later."""
        return np.concatenate([fold.train, fold.validation])


class Model(Estimator, nn.Module):
    """A model that fits itself. A subclass defines `predict`, and learns in `survey` or `fit`."""


def dependency_labels(kind: type[Estimator], config: Any) -> dict[str, str]:
    """The labels that these settings give for the model's `dependencies`, by their keys."""
    labels: dict[str, str] = {}
    for key in kind.dependencies:
        if isinstance(named := getattr(config, key), list):
            labels |= {f"{key}.{number}": label for number, label in enumerate(named)}
        elif named:
            labels[key] = named
    return labels


def dependency_under(kind: type[Estimator], key: str) -> Dependency:
    """The dependency behind one of the keys that `dependency_labels` gave."""
    return kind.dependencies[key.partition(".")[0]]


@dataclass(frozen=True)
class Request:
    """One fit that is asked of a `Batched` model."""

    config: Any
    fold: Fold
    keep: bool  # whether the model will be saved, and so needs all its facts


@dataclass(frozen=True)
class Answer:
    """The outcome of one `Request`."""

    request: int  # its place among the requests
    model: Estimator
    predictions: list[Prediction]  # for the fold's test rows
    summary: dict[str, Any] = field(default_factory=dict)


class Batched(Estimator, nn.Module):
    """A model whose fits share most of their work, so that all settings and folds go together."""

    seeded = False

    @classmethod
    def fit_together(cls, data: Dataset, requests: Sequence[Request]) -> Iterator[Answer]:
        """An answer to each request, in any order, as if it had been fitted alone."""
        raise NotImplementedError
