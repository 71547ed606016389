"""Dividing a dataset into training, validation and test rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pydantic
import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings, Share
from mmflow.data.shards import Dataset, Rows


@dataclass(frozen=True)
class Fold:
    number: int
    train: Rows
    validation: Rows
    test: Rows


class SplitSettings(Settings):
    # By default `given` where the corpus has a test split, and `holdout` elsewhere.
    method: Literal["given", "holdout"] | None = None
    test: float = pydantic.Field(0.2, gt=0, lt=1)
    validation: Share = 0.1  # of what is not test; unused where the corpus gives its own
    seed: int = pydantic.Field(0, ge=0)


def make_folds(data: Dataset, settings: SplitSettings) -> list[Fold]:
    given = np.array(data.values("split"), dtype=object)
    units = units_of(data, settings.seed)
    method = settings.method or ("given" if (given == "test").any() else "holdout")
    if method == "given":
        rest, validation, test = (
            np.flatnonzero(given == s) for s in ("train", "validation", "test")
        )
        if not (len(rest) and len(test)):
            raise MmflowError(
                f"The corpus marks {len(rest)} examples as train and {len(test)} as test. "
                "Mark both, or set `split: {method: holdout}`."
            )
    else:
        rest, test = _hold_out(np.arange(len(data)), units, settings.test, "test")
        validation = rest[:0]
    if settings.validation and not len(validation):
        rest, validation = _hold_out(rest, units, settings.validation, "validation")
    return [Fold(0, rest, validation, test)]


def codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number for each distinct value, and -1 where there is none."""
    return column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()


def units_of(data: Dataset, seed: int = 0) -> np.ndarray:
    """Each row's unit, numbered in a seeded order. Rows that share a group or content share one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    content, group = codes(data.table["content"]), codes(data.table["group"])
    grouped, size = group >= 0, content.max() + group.max() + 2
    links = (content[grouped], content.max() + 1 + group[grouped])
    graph = coo_array((np.ones(grouped.sum(), bool), links), shape=(size, size))
    unit = connected_components(graph, directed=False)[1][content]
    # Ordered by a hash of its name, a unit mostly keeps its side when the corpus grows.
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    names = zip(data.values("group", first), data.values("id", first), strict=True)
    draws = [xxhash.xxh3_64_intdigest((name or own).encode(), seed) for name, own in names]
    return np.argsort(np.argsort(np.array(draws, np.uint64), kind="stable"))[unit]


def _hold_out(rows: Rows, units: np.ndarray, share: float, name: str) -> tuple[Rows, Rows]:
    """Set aside whole units, holding about `share` of the rows."""
    present, sizes = np.unique(units[rows], return_counts=True)
    if len(present) < 2:
        escape = "`split: {validation: 0}`" if name == "validation" else "no `group` column"
        raise MmflowError(
            f"Cannot set aside {name} examples: all {len(rows)} candidates belong to one group, "
            f"or are joined by duplicates. Add groups, or use {escape}."
        )
    count = 1 + np.abs(np.cumsum(sizes)[:-1] - share * len(rows)).argmin()
    held = np.isin(units[rows], present[:count])
    return rows[~held], rows[held]


def describe_overlap(data: Dataset, fold: Fold) -> list[str]:
    """What the test rows share with the rows that a model learns from."""
    seen = np.concatenate([fold.train, fold.validation])
    notes = []
    for column, meaning in [
        ("group", "belong to a group that is also trained on"),
        ("content", "are exact duplicates of examples that are trained on"),
        ("text", "have a text that is also trained on"),
    ]:
        code = codes(data.table[column])
        if shared := (np.isin(code[fold.test], code[seen]) & (code[fold.test] >= 0)).sum():
            notes.append(f"{shared} of {len(fold.test)} test examples {meaning}.")
    return notes
