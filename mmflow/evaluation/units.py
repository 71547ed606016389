"""Units: sets of examples that no split may part, and how they are assigned to parts."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from mmflow.data.example import IN_CELLS
from mmflow.data.features import modality_of
from mmflow.data.shards import Dataset, Rows

# Examples of only these modalities may have just their row's number as an id.
_WITHOUT_FILES = {*IN_CELLS, "array", "series"}


def codes(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Encode each distinct value as an integer from 0, and a null as -1."""
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.dictionary_encode().indices.fill_null(-1).to_numpy()


def hashes(names: Iterable[str], seed: int = 0) -> np.ndarray:
    """Return a seeded 64-bit hash of each name, which depends on no other name."""
    return np.fromiter((xxhash.xxh3_64_intdigest(name.encode(), seed) for name in names), np.uint64)


def groups_of(data: Dataset) -> pa.ChunkedArray:
    """Return each row's group in lower case.

    `Ann` and `ann` are one group, since splitting a speaker would leak.
    """
    return pc.utf8_lower(data.table["group"])


def _keys(data: Dataset, column: str) -> tuple[Rows, np.ndarray]:
    """Return two parallel arrays: rows, and the integer code of a value that each row has.

    Under `content` and `recording`, a row has one value for each of its media.
    """
    if column in ("content", "recording"):
        values = data.table[column]
        if column == "recording":  # an example that is no segment is its own recording
            values = pc.coalesce(values, data.table["content"])
        parts = pc.split_pattern(values.combine_chunks(), " ")
        return pc.list_parent_indices(parts).to_numpy(), codes(parts.flatten())
    numbers = codes(groups_of(data) if column == "group" else data.table[column])
    return np.flatnonzero(numbers >= 0), numbers[numbers >= 0]


def shared_rows(data: Dataset, column: str, seen: Rows, tested: Rows) -> Rows:
    """Return the `tested` rows that share a value in `column` with one of the `seen` rows."""
    rows, values = _keys(data, column)
    shared = np.isin(rows, tested) & np.isin(values, values[np.isin(rows, seen)])
    return np.unique(rows[shared])


def linked_rows(data: Dataset, columns: Iterable[str]) -> np.ndarray:
    """Return each row's connected component, numbered from 0.

    Two rows are connected if they share a value in one of `columns`, directly or through other
    rows.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links, size = [], len(data)
    for column in columns:
        rows, values = _keys(data, column)
        links.append(np.stack([rows, size + values]))
        size += values.max(initial=-1) + 1
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
    components = connected_components(graph, directed=False)[1][: len(data)]
    return np.unique(components, return_inverse=True)[1]


def units_of(data: Dataset, seed: int = 0, grouped: bool = True) -> np.ndarray:
    """Return each row's unit, numbered in a seeded order that further examples do not disturb.

    Duplicates share a unit. If `grouped`, so do the rows of a group, and a recording's segments.
    """
    table = data.table
    modalities = {modality_of(name, settings) for name, settings in data.features.items()}
    names = table["content" if modalities <= _WITHOUT_FILES else "id"]
    columns = ["content"]
    if grouped:
        names = pc.coalesce(groups_of(data), table["recording"], names)
        columns.append("group")
        if table["recording"].null_count < len(data):
            columns.append("recording")
    unit = linked_rows(data, columns)
    distinct = names.combine_chunks().dictionary_encode()
    draws = hashes(distinct.dictionary.to_pylist(), seed)[distinct.indices.to_numpy()]
    least = np.full(unit.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, unit, draws)
    return np.argsort(np.argsort(least, kind="stable"))[unit]


def assign_parts(
    units: np.ndarray, classes: np.ndarray, offsets: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Give each part its share of every class's units, and at least one unit.

    A class's units stand in their seeded order, and each part takes one stretch of that row. So a
    new unit pushes at most one other over each border, and a unit that grows pushes none.

    Args:
        units: (rows,), each row's unit.
        classes: (rows,), each row's class, or -1. Units of several classes form a class apart.
        offsets: (classes,), from 0 to 1. They decide how each class's shares are rounded, so that
            rare classes do not all fall into the same part.
        shares: (parts,), which sum to 1.

    Returns:
        (rows,), each row's part.
    """
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    is_mixed = np.bincount(unit, classes != classes[first][unit]) > 0
    stratum = np.where(is_mixed, -1, classes[first]) + 1
    sizes = np.bincount(stratum)
    rank = np.argsort(np.argsort(stratum, kind="stable")) - (np.cumsum(sizes) - sizes)[stratum]
    position = (rank + np.append(0.5, offsets)[stratum]) / sizes[stratum]
    parts = np.searchsorted(np.cumsum(shares)[:-1], position, side="right")
    for empty in np.flatnonzero(np.bincount(parts, minlength=len(shares)) == 0):
        fullest = np.flatnonzero(parts == np.bincount(parts).argmax())
        parts[fullest[0]] = empty
    return parts[unit]
