"""Scores that look at each class by itself."""

from collections import Counter
from typing import Any

import numpy as np

from mmflow.evaluation.metrics import (
    PERCENT,
    Metric,
    Record,
    Records,
    RocArea,
    size_of_equal_weights,
)


def true_classes(record: Record) -> list[str]:
    """Return a record's one true class, or its several."""
    return record["truth"] if "labels" in record else [record["truth"]]


def predicted_classes(record: Record) -> list[str]:
    """Return the class that a record was given, or its several."""
    return record["labels"] if "labels" in record else [record["label"]]


class MacroRocArea(Metric):
    """The mean, over the classes that occur, of the ROC area of that class against the rest."""

    @property
    def is_fraction(self) -> bool:
        return True

    def values(self, records: Records) -> np.ndarray:
        """(examples, classes, 2): what `RocArea` needs for each class."""
        if not (records and "probabilities" in records[0]):
            return np.zeros((len(records), 0, 2))
        classes, is_true = _indicators([true_classes(record) for record in records])
        listed = (record["probabilities"] for record in records)
        scores = np.array([[row.get(name, 0) for name in classes] for row in listed])
        by_class = map(RocArea.ranked, is_true.T, scores.T)
        return np.stack([*by_class], axis=1) if classes else np.zeros((len(records), 0, 2))

    def score(self, records: np.ndarray) -> float | None:
        areas = (RocArea.area(values) for values in records.swapaxes(0, 1))
        known = [area for area in areas if area is not None]
        return float(np.mean(known)) if known else None

    def effective_size(self, values: np.ndarray) -> float:
        positives = values[..., 0].sum(axis=0)
        sizes = np.minimum(positives, len(values) - positives)
        sizes = sizes[sizes > 0]
        # With two classes, the two areas are one and the same.
        return sizes[0] if len(sizes) == 2 else size_of_equal_weights(sizes)


class LabelMacroF1(Metric):
    """Where examples have several labels: the mean F1 of those that occur or are predicted."""

    unit = PERCENT

    def values(self, records: Records) -> np.ndarray:
        """(examples, 2, labels): which labels are true, and which are predicted."""
        lists = [names for record in records for names in (record["truth"], record["labels"])]
        classes, marks = _indicators(lists)
        return marks.reshape(len(records), 2, len(classes))

    def score(self, records: np.ndarray) -> float | None:
        right, counts = records.all(axis=1).sum(axis=0), records.sum(axis=(0, 1))
        return float(np.mean(2 * right[counts > 0] / counts[counts > 0])) if counts.any() else None


def _indicators(lists: list[list[str]]) -> tuple[list[str], np.ndarray]:
    """The distinct names, and (lists, names) booleans."""
    names = sorted({name for listed in lists for name in listed})
    numbers = {name: number for number, name in enumerate(names)}
    marks = np.zeros((len(lists), len(names)), bool)
    for row, listed in enumerate(lists):
        for name in listed:
            marks[row, numbers[name]] = True
    return names, marks


def class_scores(records: Records, seeds: int) -> dict[str, dict[str, Any]]:
    """Return each class's number of examples, precision, recall and F1, pooled over the seeds."""
    true = Counter(name for record in records for name in true_classes(record))
    given = Counter(name for record in records for name in predicted_classes(record))
    right = Counter(
        name
        for record in records
        for name in predicted_classes(record)
        if name in true_classes(record)
    )
    return {
        name: {
            "examples": true[name] // seeds,
            "precision": right[name] / given[name] if given[name] else None,
            "recall": right[name] / true[name] if true[name] else None,
            "f1": 2 * right[name] / (true[name] + given[name]),
        }
        for name in sorted(true | given)
    }
