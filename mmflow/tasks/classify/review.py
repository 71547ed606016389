"""Labels that would make a classifier's score meaningless."""

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.evaluation.units import codes

_MOST_GRADES = 20  # of a rating scale, whose steps can pass for classes
_QUOTED = 5


def refuse_measurements(data: Dataset) -> None:
    """Raise if the labels are numbers on a scale, each of which would become a class."""
    labels = data.table["label"].unique().drop_null().to_pylist()
    try:
        values = np.array([label.replace(",", ".") for label in labels], float)
    except ValueError:
        return
    has_fractions = bool(np.any(values != np.round(values)))
    signs = [has_fractions, len(labels) > _MOST_GRADES, len(labels) > len(data) / 2]
    if sum(signs) >= 2:
        raise MmflowError(
            f"The labels are {len(labels):,} different numbers, such as {_quoted(labels)}, and "
            "`classify` would make a class of each. Use `task: regress`, or bin them into a few "
            "classes. If they do name classes, start each with a letter."
        )


def unknown_test_labels(data: Dataset, folds: list[Fold], refuse: bool) -> list[str]:
    """A note on the test examples whose class is never trained on.

    With `refuse`, it is an error if that is all of them.
    """
    classes = codes(data.table["label"])
    unknown = np.concatenate(
        [fold.test[~np.isin(classes[fold.test], classes[fold.train])] for fold in folds]
    )
    if not len(unknown):
        return []
    tested, names = sum(len(fold.test) for fold in folds), _quoted(data.values("label", unknown))
    if refuse and len(unknown) == tested:
        trained = _quoted(data.values("label", folds[0].train))
        raise MmflowError(
            f"No test label occurs in training, so every model would score 0. The test has "
            f"{names}, and training has {trained}. Spell them alike. If the test's labels are only "
            "placeholders, leave their cells empty, or take those examples out."
        )
    return [
        f"{len(unknown)} of {tested} test examples have a label that does not occur in training "
        f"({names}), and count as wrong."
    ]


def _quoted(labels: list[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    return ", ".join(map(repr, distinct[:_QUOTED])) + ", …" * (len(distinct) > _QUOTED)
