"""What all trained models of this task share: their supervision, and how they show their work."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc
import torch
from pydantic import NonNegativeInt

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.supervision import Annotation, view
from mmflow.tasks.vqa.wording import Vocabulary, list_words, words_of
from mmflow.training.model import Facts, Prediction, Run
from mmflow.training.neural import Batch, Neural


@dataclass
class Step:
    """One glance or one step of a program, for one question."""

    title: str
    boxes: np.ndarray | None = None  # (regions, 4), as shares of the image
    weights: np.ndarray | None = None  # (regions,)
    words: np.ndarray | None = None  # a weight for each of the question's words
    is_grid: bool = False
    full_weight: float = 0  # what is drawn at full strength, if more than the largest weight
    details: dict[str, Any] | None = None  # JSON


class Supervised(Neural):
    """Subclasses are handed only the annotations that they declare."""

    learns_from: ClassVar[frozenset[Annotation]] = frozenset({"answers"})

    @classmethod
    def allowed(cls, config: Any, training: bool) -> frozenset[Annotation]:
        return cls.learns_from if training else frozenset()

    @classmethod
    def uses(cls, config: Any) -> dict[str, str]:
        return {"detector": label} if (label := getattr(config, "detector", None)) else {}

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return cls.note(config, view(data, cls.allowed(config, training=True)), rows)

    @classmethod
    def note(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        """`survey`, on what the model may see."""
        return {}

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        summary = super().fit(view(data, self.allowed(self.config, training=True)), fold, run)
        del summary["left_out"]  # the report counts questions without an image once, for all
        return summary

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return require(self.can_answer(data, rows), "images")

    def can_answer(self, data: Dataset, rows: Rows) -> np.ndarray:
        return data.rows_in("images")[rows] >= 0

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        data = view(data, self.allowed(self.config, training=False))
        able = self.can_answer(data, rows)
        found = iter(super().predict(data, rows[able]))
        return [next(found) if can else {"answer": None} for can in able]

    def explain(self, data: Dataset, row: int) -> list[Step]:
        """How it reaches its answer to a question that it can answer."""
        return []

    def words_of(self, question: str) -> list[str]:
        """The words that the weights of a `Step` belong to."""
        return words_of(question)

    def unknown_words(self, question: str) -> list[str]:
        return []

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        """Scores of its own. These may use every annotation that `data` has."""
        return {}


def require(usable: np.ndarray, what: str) -> np.ndarray:
    if not usable.any():
        raise MmflowError(
            f"This model learns from {what}, which no training question has. Add them to the "
            "corpus and its `features`, or choose another model."
        )
    return usable


class Reading(Supervised):
    """Reads the question through a vocabulary of the training questions' words."""

    class Config(Neural.Config):
        curriculum: NonNegativeInt = 0  # the first epochs, which repeat the easiest questions

    @classmethod
    def note(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return {"words": list_words(data.values("text", rows))}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.vocabulary = Vocabulary(facts["words"], facts.get("word_breaks", "unicode"))

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        return pc.binary_length(data.table["text"]).to_numpy()[rows]

    def difficulty(self, data: Dataset, rows: Rows) -> np.ndarray:
        return self.lengths(data, rows)

    def lesson(self, data: Dataset, rows: Rows) -> Rows:
        if self.epoch >= self.config.curriculum:
            return rows
        count = math.ceil(len(rows) * (self.epoch + 1) / (self.config.curriculum + 1) / 2)
        easiest = np.argsort(self.difficulty(data, rows), kind="stable")[:count]
        return np.resize(rows[easiest], len(rows))

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        return {"words": torch.from_numpy(self.vocabulary.encode(data.values("text", rows)))}

    def one_question(self, data: Dataset, row: int) -> Batch:
        return self.on_device(self.inputs(data, np.array([row])))

    def words_of(self, question: str) -> list[str]:
        return self.vocabulary.words_of(question)

    def unknown_words(self, question: str) -> list[str]:
        return self.vocabulary.unknown(question)
