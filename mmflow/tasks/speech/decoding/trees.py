"""Prefix trees in arrays, for spellings and for n-grams.

Node 0 is the root. Node n + 1 is reached by `edges[n]`, which is its parent << 32 | its symbol.
The edges are sorted, so a node's children lie side by side.
"""

import numba
import numpy as np


def grow(sequences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build the prefix tree of some sequences.

    Args:
        sequences: (count, longest), non-negative symbols that are padded with -1.

    Returns:
        The sorted edges, (nodes - 1,), and the node at which each sequence ends, (count,).
    """
    nodes, edges = np.zeros(len(sequences), np.int64), np.zeros(0, np.int64)
    for symbols in sequences.T:
        unfinished = symbols >= 0
        level, places = np.unique(
            nodes[unfinished] << 32 | symbols[unfinished], return_inverse=True
        )
        nodes[unfinished] = len(edges) + 1 + places
        edges = np.concatenate([edges, level])
    return edges, nodes


@numba.njit(cache=True)
def first_edges(edges: np.ndarray) -> np.ndarray:
    """Return the index at which each node's edges start, followed by the number of edges."""
    starts, place = np.empty(len(edges) + 2, np.int32), 0
    for node in range(len(starts)):
        while place < len(edges) and edges[place] >> 32 < node:
            place += 1
        starts[node] = place
    return starts


@numba.njit(inline="always")
def child(edges: np.ndarray, starts: np.ndarray, node: int, symbol: int) -> int:
    """Return the node that `symbol` leads to from `node`, or -1 if there is none.

    `starts` is the result of `first_edges(edges)`.
    """
    low, high, wanted = starts[node], starts[node + 1], node << 32 | symbol
    while low < high:
        middle = (low + high) // 2
        if edges[middle] == wanted:
            return middle + 1
        low, high = (middle + 1, high) if edges[middle] < wanted else (low, middle)
    return -1
