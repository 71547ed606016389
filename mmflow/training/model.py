"""The contracts that every model and task meet."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.data.example import Example
from mmflow.data.features import is_users_kind
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.evaluation.splits import Fold, Splitter
from mmflow.evaluation.uncertainty import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Prediction = dict[str, Any]  # JSON, such as {"text": "hello"}
# What a model notes about its training rows, such as a vocabulary: JSON values and NumPy arrays.
Facts = dict[str, Any]
Features = Mapping[str, Mapping[str, Any]]  # each input's settings, such as its `kind`
Needs = Mapping[str, tuple[str, ...]]  # modalities, each with the kinds of feature that will do


def require_features(needs: Needs, features: Features, who: str) -> None:
    """Refuse a dataset that lacks features which a task or a model needs."""
    for modality, kinds in needs.items():
        kind = features.get(modality, {}).get("kind", "")
        if kind not in kinds and not is_users_kind(kind):  # which may well fill the same columns
            others = f", or the kind {' or '.join(kinds[1:])}" * (len(kinds) > 1)
            raise MmflowError(
                f"{who} needs `{modality}: {{kind: {kinds[0]}}}`{others}. "
                "Set that under the dataset's `features`."
            )


class Task:
    """A kind of problem: its models and how their predictions are scored."""

    models: ClassVar[Mapping[str, str]]  # name: reference
    baselines: ClassVar[tuple[str, ...]]  # trivial models, which join every experiment
    roles: ClassVar[Mapping[str, str]] = {}  # name: a further "baseline", or a "ceiling"
    units: ClassVar[Mapping[str, str]] = {}  # of metrics that are not shown as percentages
    needs: ClassVar[Needs] = {}
    lower_is_better: ClassVar[bool] = False
    splitter: ClassVar[type[Splitter]] = Splitter
    target_role: ClassVar[str | None] = None  # a manifest's name for the target, if it differs
    caveats: ClassVar[tuple[str, ...]] = ()  # shown with every table of its scores
    illustrator: ClassVar[str]  # a reference, so that editing a figure retrains nothing
    presenter: ClassVar[str | None] = None  # a reference, if `predict` can do more than the model

    def target(self, data: Dataset) -> str:
        """The column that predictions are compared with."""
        raise NotImplementedError

    def has_inputs(self, data: Dataset) -> np.ndarray:
        """(rows,), true for those that lack none of the inputs that the task needs."""
        found = np.ones(len(data), bool)
        for name in self.needs:
            found &= ~data.lacks(name)
        return found

    def usable(self, data: Dataset) -> np.ndarray:
        """(rows,), true for those that can be trained on and scored."""
        return data.has(self.target(data)) & self.has_inputs(data)

    def require_targets(self, data: Dataset, where: str) -> None:
        """Refuse a dataset in which no example has what predictions are compared with."""
        if not data.has(column := self.target(data)).any():
            role = self.target_role or column
            raise MmflowError(
                f"{where}: no example has any {role}. Fill it in. In a manifest, name its column "
                f"with `columns: {{{role}: NAME}}`."
            )

    def prompts(self, model: "Model") -> tuple[str, ...]:
        """The names of texts, such as a question, that `predict` needs beside each input."""
        return ()

    def with_prompts(self, examples: Dataset, prompts: list[dict[str, str]]) -> Dataset:
        """The dataset that a model predicts, given raw inputs' features and each one's prompts."""
        return examples

    def review(self, data: Dataset, folds: list[Fold], models: list[type["Model"]]) -> list[str]:
        """Before any fit, refuse targets that would make scores meaningless. Returns notes.

        It may read only the listed columns, since `mmflow check` calls it without features.
        """
        return []

    def count(self, model: "Model", truths: list[Any], predictions: list[Prediction]) -> Counts:
        """The first metric picks epochs and settings, and orders the report."""
        raise NotImplementedError

    def score(
        self, model: "Model", data: Dataset, rows: Rows, predictions: list[Prediction]
    ) -> Counts:
        return self.count(model, data.values(self.target(data), rows), predictions)

    def intervals(self, counts: Counts, units: np.ndarray) -> dict[str, tuple[float, float] | None]:
        """Each metric's 95% interval, given each example's unit."""
        return {
            metric: interval(pairs, units, is_share=metric not in self.units)
            for metric, pairs in counts.items()
        }


@dataclass(frozen=True)
class Recording:
    """Sound for the report to play, and perhaps its picture."""

    samples: np.ndarray
    sample_rate: int
    frames: np.ndarray | None = None  # (frames, height, width, 3), which last as long


@dataclass(frozen=True)
class Marked:
    """Named texts for the report, each as runs of what is right, missed and added."""

    lines: list[tuple[str, list[tuple[str, str, str]]]]


class Illustrator:
    def figures(
        self, model: "Model", data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, "Figure | Recording | Marked"]]:
        """Named media of the model of `fold`, and of all folds' predictions for `rows`."""
        raise NotImplementedError

    def overview(self, entries: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        """Named pictures that compare models, from each label's entry in summary.json."""
        return iter(())

    def compare(
        self, models: Mapping[str, Callable[[], Any]], data: Dataset, fold: Fold
    ) -> Iterator[tuple[str, "Figure"]]:
        """The same, from a function that loads each label's model of `fold`."""
        return iter(())


@dataclass(frozen=True)
class Case:
    """A raw input, and where its features are."""

    example: Example
    data: Dataset
    row: int
    prediction: Prediction = field(default_factory=dict)  # the model's own


@dataclass
class Presenter:
    """Adds to a raw input's prediction, from a reference; and writes media into `out`."""

    takes: ClassVar[tuple[str, ...]] = ()  # the modalities of an input, if not all of the model's
    refers_to: ClassVar[tuple[str, ...]] = ()  # those of a reference
    streams: ClassVar[bool] = False  # it has `read`, and no features are extracted for it

    class Options(Settings):
        """Further arguments of `predict`."""

    model: Any
    features: Mapping[str, Any]
    reference: Case | None
    out: Path | None
    options: Any

    def present(self, case: Case) -> Prediction:
        raise NotImplementedError

    def read(self, example: Example) -> Prediction:
        """The whole prediction, from files of any length, a window at a time."""
        raise NotImplementedError

    def file_for(self, example: Example, suffix: str) -> Path:
        """A name in `out` that no file has yet."""
        assert self.out
        stem = example.id or "input"
        names = (stem + f"-{n}" * (n > 1) + suffix for n in itertools.count(1))
        return next(file for name in names if not (file := self.out / name).exists())


@dataclass(frozen=True)
class Run:
    """The circumstances of one fit, as one of its workers sees them."""

    task: Task
    folder: Path  # for the checkpoint and the curve
    seed: int
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    workers: int = 1
    progress: Callable[[int, int], None] = lambda step, steps: None


class Model(nn.Module):
    """Built from its settings and its facts; with its state dict, these are all that is saved."""

    class Config(Settings):
        pass

    needs: ClassVar[Needs] = {}
    instant: ClassVar[bool] = False  # fits faster than it could be sent to a worker
    serves: ClassVar[bool] = False  # another model can name it, so every fold's fit is kept
    is_part: ClassVar[bool] = False  # it only serves, and has scores of its own
    reuses_with: ClassVar[tuple[str, ...]] = ()  # the keys that can stand beside `reuse: LABEL`
    seeded: ClassVar[bool] = True  # false if every seed gives the same model
    embeds: ClassVar[bool] = False  # takes any one modality too, and gives its `embeddings`
    stops_early: ClassVar[bool] = False  # if so, it gets validation rows, and trains on fewer

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__()
        self.config, self.facts = config, facts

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

    @classmethod
    def uses(cls, config: Any) -> dict[str, str]:
        """Keys that name another label of the experiment, whose fit of the same fold it needs.

        That fit's settings and facts come as `facts[key]`, and its folder goes to `take`.
        """
        return {}

    def take(self, key: str, folder: Path) -> None:
        from mmflow.training.model_dir import load_weights

        if not getattr(self.config, "init_from", None):  # which has brought its own
            load_weights(self.get_submodule(key), folder)

    @classmethod
    def check_used(cls, other: Any) -> None:
        """Raise `ValueError` if a model with the settings `other` will not do."""

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        """What must be known of the training rows before the model can be built."""
        return {}

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """Learn from the fold, whose test rows are withheld. Returns figures worth recording."""
        return {}

    def learned_from(self, fold: Fold) -> Rows:
        return np.concatenate([fold.train, fold.validation])

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """One prediction for each row, in order."""
        raise NotImplementedError


@dataclass(frozen=True)
class Request:
    config: Any
    fold: Fold
    keep: bool  # whether the model will be saved, and so needs all its facts


@dataclass(frozen=True)
class Answer:
    request: int
    model: Model
    predictions: list[Prediction]  # for the fold's test rows
    summary: dict[str, Any] = field(default_factory=dict)


class Batched(Model):
    """A model whose fits share most of their work, so that all settings and folds go together."""

    seeded = False

    @classmethod
    def fit_together(cls, data: Dataset, requests: Sequence[Request]) -> Iterator[Answer]:
        """An answer to each request, in any order, as if it had been fitted alone."""
        raise NotImplementedError
