"""Columns that give the target away, as a copy of it under another name does."""

import re

import numpy as np
import scipy.stats

from mmflow.commands.study.columns import numbers_in
from mmflow.data.shards import evenly_spaced
from mmflow.data.tables import Table
from mmflow.evaluation.units import codes

_SAMPLED = 5_000  # rows
_LEAST_ROWS = 20
_UNEXPLAINED = 0.04  # of a column's variation, below which another one settles it
_NAMED = 0.9  # of the texts


def gives_away(table: Table, name: str, modality: str, target: str, is_number: bool) -> str | None:
    """Return how a column gives a target away, as the end of a sentence, or None if it does not.

    Args:
        table: The table.
        name: The column.
        modality: What it holds.
        target: The target's column.
        is_number: Whether the target is a number on a scale, and not a class.
    """
    if modality == "text" and not is_number:
        return f"spells out the {target}" if _names_its_class(table, name, target) else None
    if modality not in ("numbers", "categories"):
        return None
    values, truth = _values(table, name, modality == "numbers"), _values(table, target, is_number)
    rows = np.flatnonzero(~np.isnan(values + truth))
    if len(rows) < _LEAST_ROWS:
        return None
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLED]
    values, truth = values[rows], truth[rows]
    if _unexplained(truth, values, is_number) < _UNEXPLAINED:
        return f"tells the {target} by itself"
    # Such as `positive` for a score above 0. A class may well settle a true attribute, however.
    if is_number and _unexplained(values, truth, modality == "numbers") < _UNEXPLAINED:
        return f"seems to be computed from the {target}"
    return None


def _values(table: Table, name: str, is_number: bool) -> np.ndarray:
    """The column's numbers, or a number for each distinct text. A gap is NaN."""
    if is_number and (numbers := numbers_in(table, name)) is not None:
        return numbers
    numbered = codes(table.filled(name))
    return np.where(numbered < 0, np.nan, numbered)


def _unexplained(values: np.ndarray, by: np.ndarray, is_number: bool) -> float:
    """How much neighbours in the order of `by` differ in `values`, compared with any two rows."""
    ordered = values[np.argsort(by, kind="stable")]
    if is_number:
        ranks = scipy.stats.rankdata(ordered)
        between_neighbours, between_any = np.mean(np.diff(ranks) ** 2), 2 * ranks.var()
    else:
        fractions = np.unique(ordered, return_counts=True)[1] / len(ordered)
        # Even a perfect order changes its class at each border between two.
        changes = np.count_nonzero(np.diff(ordered)) - (len(fractions) - 1)
        between_neighbours = changes / max(len(ordered) - len(fractions), 1)
        between_any = 1 - fractions @ fractions
    return float(between_neighbours / between_any) if between_any > 0 else 1


def _names_its_class(table: Table, name: str, target: str) -> bool:
    """Whether nearly every text has the word for its own class, and few have that of another."""
    rows = evenly_spaced(len(table), _SAMPLED)
    cells = zip(*(table.filled(key).take(rows).to_pylist() for key in (name, target)), strict=True)
    pairs = [(_words(text), _words(label)) for text, label in cells if text and label]
    if len(pairs) < _LEAST_ROWS:
        return False
    others = np.random.default_rng(0).permutation([label for _, label in pairs])
    own = [label in text for text, label in pairs]
    foreign = [
        other in text for (text, label), other in zip(pairs, others, strict=True) if other != label
    ]
    return bool(foreign and np.mean(own) >= _NAMED and np.mean(foreign) <= 1 - _NAMED)


def _words(text: str) -> str:
    return f" {' '.join(re.findall(r'[^\W_]+', text.casefold()))} "
