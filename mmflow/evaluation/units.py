"""Units: sets of examples that no split may part, and how they are dealt out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from mmflow.data.shards import Dataset, Rows

_DEALT_ONE_BY_ONE = 500  # with more units than this, chance evens out what is not in their order
_MOST_STRATA = 1_000


def codes(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """A number for each distinct value, and -1 where there is none."""
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.dictionary_encode().indices.fill_null(-1).to_numpy()


def _keys(data: Dataset, column: str) -> tuple[Rows, np.ndarray]:
    """Pairs of a row and a value's number. `content` has a value for each of a row's media."""
    if column == "content":
        parts = pc.split_pattern(data.table[column].combine_chunks(), " ")
        return pc.list_parent_indices(parts).to_numpy(), codes(parts.flatten())
    values = codes(data.table[column])
    return np.flatnonzero(values >= 0), values[values >= 0]


def shared_rows(data: Dataset, column: str, seen: Rows, tested: Rows) -> int:
    """How many tested rows have a value in `column` that a seen row has too."""
    rows, values = _keys(data, column)
    shared = np.isin(rows, tested) & np.isin(values, values[np.isin(rows, seen)])
    return len(np.unique(rows[shared]))


def units_of(data: Dataset, seed: int = 0, grouped: bool = True) -> np.ndarray:
    """Each row's unit, numbered in a seeded order. Rows that share a group or content share one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links, size = [], len(data)
    for column in ["content", "group"] if grouped else ["content"]:
        rows, values = _keys(data, column)
        links.append(np.stack([rows, size + values]))
        size += values.max(initial=-1) + 1
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
    unit = connected_components(graph, directed=False)[1][: len(data)]
    # Ordered by a hash of its name, a unit tends to keep its side when the corpus grows.
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    names = zip(
        data.values("group" if grouped else "id", first), data.values("id", first), strict=True
    )
    draws = [xxhash.xxh3_64_intdigest((name or own).encode(), seed) for name, own in names]
    return np.argsort(np.argsort(np.array(draws, np.uint64), kind="stable"))[unit]


def deal(units: np.ndarray, strata: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's part. A part gets one or more whole units, and about its share of each stratum."""
    _, first, unit, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    stratum = np.unique(strata, return_inverse=True)[1]
    if stratum.max() >= _MOST_STRATA:
        stratum = np.zeros_like(stratum)
    if len(shares) == 2 and not stratum.any():
        count = 1 + np.abs(np.cumsum(sizes)[:-1] - shares[0] * len(units)).argmin()
        return (unit >= count).astype(int)
    if len(sizes) > _DEALT_ONE_BY_ONE:
        return _deal_in_turn(np.lexsort((sizes, stratum[first])), shares)[unit]
    counts = np.zeros((len(sizes), stratum.max() + 1))
    np.add.at(counts, (unit, stratum), 1)
    return _deal_greedily(np.column_stack([counts, sizes]), shares)[unit]


def _deal_in_turn(order: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Along `order`, each part takes evenly spaced turns."""
    turns = np.maximum(1, np.ceil(shares * len(order)).astype(int))
    due = np.concatenate([np.arange(n) / share for n, share in zip(turns, shares, strict=True)])
    parts = np.empty(len(order), int)
    parts[order] = np.repeat(np.arange(len(shares)), turns)[
        np.argsort(due, kind="stable")[: len(order)]
    ]
    return parts


def _deal_greedily(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each unit (a row of counts) goes where it adds least to the chi-squared from the shares."""
    targets = shares[:, None] * counts.sum(axis=0)
    held, parts = np.zeros_like(targets), np.empty(len(counts), int)
    for number, unit in enumerate(counts):
        costs = (unit * (2 * held + unit) / targets).sum(axis=1)
        if (empty := held[:, -1] == 0).sum() == len(counts) - number:
            costs[~empty] = np.inf
        parts[number] = costs.argmin()
        held[parts[number]] += unit
    return parts
