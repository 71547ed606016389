"""What is classified: an example into one class, into any number, or each of its words."""

import itertools
from typing import Any, Literal

import numpy as np
import scipy.special
from pydantic import PositiveFloat

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Facts, Prediction

Sentences = list[list[str]] | None  # each row's words, where it is words that are classified
# How much each class counts in the loss. `balanced` gives all classes the same total.
ClassWeights = Literal["balanced"] | dict[str, PositiveFloat] | None

MAX_CLASSES = 20_000
MAX_LISTED = 200  # classes, whose probabilities each prediction holds
_SPAN_MARKS = ("B-", "I-", "E-", "S-")


def target_column(data: Dataset) -> str:
    """Return `label`, `labels` or `tags`, whichever the dataset fills."""
    filled = (name for name in ("tags", "labels") if data.table[name].null_count < len(data))
    return next(filled, "label")


def words_of(data: Dataset, rows: Rows) -> Sentences:
    """Return each row's words if it is words that are classified, and otherwise None."""
    return data.values("words", rows) if "words" in data.table.column_names else None


def survey_labels(data: Dataset, rows: Rows) -> Facts:
    """Return the target's `column`, and the sorted `classes` of these rows."""
    column = target_column(data)
    if (column == "tags") != ("words" in data.table.column_names):
        raise MmflowError(
            "Tags on words go with `text: {kind: one_hot}`, and labels on whole texts with "
            "`tf_idf` or `bag_of_words`. Change the dataset's features."
        )
    values = data.values(column, rows)
    classes = sorted(set(values if column == "label" else itertools.chain(*values)))
    if not 0 < len(classes) <= MAX_CLASSES:
        raise MmflowError(
            f"The training examples have {len(classes):,} classes, and 1 to {MAX_CLASSES:,} can be "
            "learnt. Check which column holds the labels."
        )
    return {"column": column, "classes": classes}


def survey_frequencies(data: Dataset, rows: Rows) -> Facts:
    """Return what `survey_labels` does, and as `shares` the fraction of items in each class."""
    labels = Labels(facts := survey_labels(data, rows))
    targets = labels.encode(data, rows)
    counts = targets.sum(axis=0) if labels.multiple else np.bincount(targets)
    return facts | {"shares": counts / len(targets)}


def marks_spans(tags: list[str]) -> bool:
    """Whether these distinct tags mark where entities begin and end, as B-PER and I-PER do."""
    marked = [tag for tag in tags if tag != "O"]
    return bool(marked) and all(tag[:2] in _SPAN_MARKS for tag in marked)


class Labels:
    """Classes to numbers and back. An *item* is what gets a class: a row, or one of its words."""

    def __init__(self, facts: Facts) -> None:
        self.column, self.classes = facts["column"], facts["classes"]
        self.multiple = self.column == "labels"
        self.lists_probabilities = self.column != "tags" and len(self.classes) <= MAX_LISTED

    def encode(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(items,) class numbers, -1 if unknown; with several labels, (items, classes) booleans."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        values = data.values(self.column, rows)
        if not self.multiple:
            names = values if self.column == "label" else itertools.chain(*values)
            return np.array([numbers.get(name, -1) for name in names], np.int64)
        present = np.zeros((len(rows), len(numbers)), bool)
        for row, names in zip(present, values, strict=True):
            row[[numbers[name] for name in names if name in numbers]] = True
        return present

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """(items, classes) probabilities, from logits of the same shape."""
        return (
            scipy.special.expit(logits) if self.multiple else scipy.special.softmax(logits, axis=1)
        )

    def decide(self, probabilities: np.ndarray, words: Sentences = None) -> list[Prediction]:
        """From (items, classes)."""
        predictions: list[Prediction]
        if self.multiple:
            chosen = (itertools.compress(self.classes, row) for row in probabilities > 0.5)
            predictions = [{"labels": list(names)} for names in chosen]
        else:
            predictions = self.name(probabilities.argmax(axis=1), probabilities.max(axis=1), words)
        if self.lists_probabilities:
            self.add_probabilities(predictions, probabilities)
        return predictions

    def add_probabilities(self, predictions: list[Prediction], probabilities: np.ndarray) -> None:
        """Put each row of (rows, classes) into its prediction, by the classes' names."""
        rounded = probabilities.astype(float).round(6).tolist()
        for prediction, row in zip(predictions, rounded, strict=True):
            prediction["probabilities"] = dict(zip(self.classes, row, strict=True))

    def weights(self, setting: ClassWeights, counts: np.ndarray) -> np.ndarray:
        """(classes,): how much each counts, given how often it occurs in training."""
        if setting == "balanced":
            return counts.sum() / np.count_nonzero(counts) / np.where(counts > 0, counts, 1)
        given = setting or {}
        for name in sorted(given.keys() - set(self.classes)):
            raise MmflowError(
                f"`class_weights`: no training example has {name!r}. {suggest(name, self.classes)}"
            )
        return np.array([given.get(name, 1.0) for name in self.classes])

    def name(
        self, winners: np.ndarray, confidence: np.ndarray | None, words: Sentences
    ) -> list[Prediction]:
        """From each item's class number."""
        names: list[Any] = [self.classes[number] for number in winners.tolist()]
        if words:
            tags = iter(names)
            return [{"words": w, "tags": list(itertools.islice(tags, len(w)))} for w in words]
        if confidence is None:
            return [{"label": name} for name in names]
        rounded = confidence.astype(float).round(4).tolist()
        return [{"label": n, "confidence": c} for n, c in zip(names, rounded, strict=True)]
