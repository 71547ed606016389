"""Prefix trees in arrays, for spellings and for n-grams.

Node 0 is the root. Node n + 1 is reached by `edges[n]`, which is its parent << 32 | its symbol.
The edges are sorted, so a node's children lie side by side.
"""

import numba
import numpy as np


def grow(sequences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (count, longest), padded with -1: the edges, and the node at which each one ends."""
    nodes, edges = np.zeros(len(sequences), np.int64), np.zeros(0, np.int64)
    for symbols in sequences.T:
        going = symbols >= 0
        level, places = np.unique(nodes[going] << 32 | symbols[going], return_inverse=True)
        nodes[going] = len(edges) + 1 + places
        edges = np.concatenate([edges, level])
    return edges, nodes


def first_edges(edges: np.ndarray) -> np.ndarray:
    """Where each node's edges start, and where the last one's end."""
    return np.searchsorted(edges, np.arange(len(edges) + 2) << 32)


@numba.njit(inline="always")
def child(edges: np.ndarray, starts: np.ndarray, node: int, symbol: int) -> int:
    """-1 if there is none."""
    low, high, wanted = starts[node], starts[node + 1], node << 32 | symbol
    while low < high:
        middle = (low + high) // 2
        if edges[middle] == wanted:
            return middle + 1
        low, high = (middle + 1, high) if edges[middle] < wanted else (low, middle)
    return -1
