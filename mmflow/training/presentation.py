"""How a task shows its models' work: figures for the report, and more from `mmflow predict`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mmflow.core.settings import Settings
from mmflow.data.example import Example
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.training.model import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    """Draws a task's figures for the report. By default there are none."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, "Figure | Recording | Marked"]]:
        """Named media of the model of `fold`, and of all folds' predictions for `rows`."""
        return iter(())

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
    """Adds to the prediction for a raw input, and writes media.

    Attributes:
        model: The trained model.
        features: Its features, by the name of their input.
        reference: What was given with `--reference`.
        out: The folder that was given with `--out`.
        options: An instance of `Options`.
    """

    takes: ClassVar[tuple[str, ...]] = ()  # the modalities of an input, if not all of the model's
    refers_to: ClassVar[tuple[str, ...]] = ()  # those of a reference
    streams: ClassVar[bool] = False  # it has `read`, and no features are extracted for it

    class Options(Settings):
        """Each field is an option of `mmflow predict`, and an argument of `predict` in Python."""

    model: Any
    features: Mapping[str, Any]
    reference: Case | None
    out: Path | None
    options: Any

    @classmethod
    def inputs_among(cls, names: Sequence[str], model: Any) -> Sequence[str]:
        """Those of a model's inputs that `predict` must be given. By default, `takes` or all."""
        return cls.takes or names

    def present(self, case: Case) -> Prediction:
        """The keys to add to the model's own prediction."""
        raise NotImplementedError

    def read(self, example: Example) -> Prediction:
        """The whole prediction, from files of any length, a window at a time."""
        raise NotImplementedError

    def compare(self, case: Case) -> Prediction:
        """For `mmflow retrieve`: a candidate's `similarity` to the reference, and any more keys."""
        raise NotImplementedError

    def file_for(self, example: Example, suffix: str) -> Path:
        """A name in `out` that no file has yet."""
        assert self.out
        stem = example.id or "input"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        files = (self.out / f"{name}{suffix}" for name in names)
        return next(file for file in files if not file.exists())
