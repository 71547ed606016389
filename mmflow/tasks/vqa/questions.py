"""What the models that read a question share: its words, their batches, and a curriculum."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pydantic import NonNegativeInt

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.layers import shifted
from mmflow.tasks.vqa.supervision import Annotation, view
from mmflow.tasks.vqa.wording import Vocabulary, list_words
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts
from mmflow.training.neural import Neural
from mmflow.training.sampler import Sampler


class QuestionSettings(Neural.Config):
    """The keys that every model of questions has."""

    curriculum: NonNegativeInt = 0  # the first epochs, which repeat the easiest questions


def survey_words(data: Dataset, rows: Rows) -> Facts:
    """Return the `words` of the training questions."""
    return {"words": list_words(data.values("text", rows))}


def vocabulary_in(facts: Facts) -> Vocabulary:
    """Return the vocabulary in a model's facts."""
    return Vocabulary(facts["words"], facts.get("word_breaks", "unicode"))


def has_image(data: Dataset, rows: Rows) -> np.ndarray:
    """(rows,), true for the questions whose image the dataset has."""
    return data.rows_in("images")[rows] >= 0


def question_lengths(data: Dataset, rows: Rows) -> np.ndarray:
    """(rows,), each question's length in bytes."""
    return pc.binary_length(data.table["text"]).to_numpy()[rows]


def require(usable: np.ndarray, what: str) -> np.ndarray:
    """Return `usable`, or raise if none of it is true. `what` names what those questions have."""
    if not usable.any():
        raise MmflowError(
            f"This model learns from {what}, which no training question has. Add them to the "
            "corpus and its `features`, or choose another model."
        )
    return usable


class QuestionCollator(Collator):
    """Gives the words, with the image's regions and each answer's `scores`.

    Args:
        text: Gives the inputs of the words. It is a `Vocabulary` or a `TextEncoder`.
        answers: The model's `Answers`, if it chooses among some.
        regions: Its `ImageEncoder`, if it has one. Only questions with an image are then accepted.

    Attributes:
        learns_from: The annotations that the model may see in training.
        predicts_from: Those that it may see afterwards.
    """

    declined = {"answer": None}
    learns_from: frozenset[Annotation] = frozenset({"answers"})
    predicts_from: frozenset[Annotation] = frozenset()

    def __init__(self, text: Any, answers: Any = None, regions: Any = None) -> None:
        self.text, self.answers, self.regions = text, answers, regions

    def visible(self, data: Dataset, training: bool) -> Dataset:
        return view(data, self.learns_from if training else self.predicts_from)

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        return has_image(data, rows) if self.regions else super().accepts(data, rows)

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        return question_lengths(data, rows)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        batch = self.text.inputs(data, rows)
        return batch | self.regions.inputs(data, rows) if self.regions else batch

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        return {"scores": self.answers.scores(data, rows)}

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        return shifted(batch, self.regions.shift, random) if self.regions else batch


class QuestionSampler(Sampler):
    """Starts with the easiest questions, and can keep those about one image together.

    Args:
        curriculum: The first epochs, which take a growing fraction of the easier half.
        by_image: Whether questions about one image save work in one batch, as in a CNN.
        difficulty: Gives a number for each row.
    """

    def __init__(
        self,
        curriculum: int,
        by_image: bool = False,
        difficulty: Callable[[Dataset, Rows], np.ndarray] = question_lengths,
    ) -> None:
        self._curriculum, self._by_image, self._difficulty = curriculum, by_image, difficulty

    def lesson(self, data: Dataset, rows: Rows, epoch: int) -> Rows:
        if epoch >= self._curriculum:
            return rows
        count = math.ceil(len(rows) * (epoch + 1) / (self._curriculum + 1) / 2)
        easiest = np.argsort(self._difficulty(data, rows), kind="stable")[:count]
        return np.resize(rows[easiest], len(rows))

    def bundles(self, data: Dataset, rows: Rows) -> np.ndarray | None:
        return data.rows_in("images")[rows] if self._by_image else None


def one_question(model: Neural, data: Dataset, row: int) -> Batch:
    """Return the inputs of one row, as a batch on the model's device."""
    return model.on_device(model.inputs(data, np.array([row])))
