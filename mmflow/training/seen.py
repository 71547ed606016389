"""A MODEL_DIR's seen.npy: hashes of the examples and the groups that a model has learned from.

Here a recording that is cut into segments counts as a group too.
"""

from pathlib import Path

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.units import groups_of, hashes

_COLUMNS = ("group", "recording")


def load_seen(folder: Path) -> np.ndarray:
    """Return the uint64 hashes in a MODEL_DIR's seen.npy."""
    return np.load(folder / "seen.npy")


def content_hashes(data: Dataset, rows: Rows) -> np.ndarray:
    """Return (rows,) uint64 hashes of the rows' raw content."""
    return np.array([int(text[:16], 16) for text in data.values("content", rows)], np.uint64)


def seen_hashes(data: Dataset, learned: Rows, tested: Rows) -> np.ndarray:
    """What to store for a fit that learned from some rows, and was tested on others."""
    found = [content_hashes(data, learned)]
    for column in _COLUMNS:
        groups = set(_names(data, column, learned)) - {""}
        found.append(hashes(groups))
        found.append(hashes(f"tested {name}" for name in groups & {*_names(data, column, tested)}))
    return np.concatenate(found)


def in_seen_groups(data: Dataset, rows: Rows, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows belong to a group that the model has learned from.

    Returns:
        Two arrays of (rows,) booleans. The first is for groups that the model's own split kept
        from its test. The second is for groups that it tested on too, as some corpora's splits do.
    """
    is_learned = np.isin(content_hashes(data, rows), seen)
    apart, shared = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    for column in _COLUMNS:
        names = np.array(_names(data, column, rows), object)
        group_hashes = hashes(names)
        # A format 1 model has stored no groups, but its examples among these rows show theirs.
        known = (names != "") & (
            np.isin(group_hashes, seen) | np.isin(group_hashes, group_hashes[is_learned])
        )
        was_tested = np.isin(hashes(f"tested {name}" for name in names), seen)
        apart |= known & ~was_tested
        shared |= known & was_tested
    return apart, shared


def _names(data: Dataset, column: str, rows: Rows) -> list[str]:
    """Empty for a row without one."""
    values = groups_of(data) if column == "group" else data.table[column]
    return [f"{column} {name}" if name else "" for name in values.take(rows).to_pylist()]
