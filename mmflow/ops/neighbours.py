"""Nearest neighbours under L1 or L2, for many subsets of one gallery at once.

Distances are summed from differences. The usual |a|² + |b|² - 2ab cancels badly in float32, and
would reorder close neighbours.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numba
import numpy as np
import scipy.sparse

_QUERIES = 64  # in a block, at most. With its distances it is all that a thread holds


@dataclass(frozen=True)
class Vectors:
    """Row i is `dense[i]` followed by `sparse[i]`. Either part may have no columns."""

    dense: np.ndarray
    sparse: scipy.sparse.csr_array

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: np.ndarray) -> "Vectors":
        return Vectors(self.dense[rows], self.sparse[rows])


def nearest(
    queries: Vectors,
    gallery: Vectors,
    k: int,
    distance: str,
    questions: np.ndarray,
    subsets: np.ndarray,
    threads: int = 1,
) -> np.ndarray:
    """Find the k nearest neighbours of queries within subsets of the gallery.

    Each query's distances are computed once, however many subsets it is searched in.

    Args:
        queries: The vectors whose neighbours are wanted.
        gallery: The vectors to search among.
        k: The number of neighbours.
        distance: "l1" or "l2".
        questions: (n, 2), the searches to make. Each is a query's row and a subset's number.
        subsets: (subsets, gallery rows), true for the members of each subset.
        threads: The number of threads to use.

    Returns:
        (n, k) gallery rows, nearest first. A tie goes to the earlier row. Where a subset has fewer
        than k members, the rest is -1.
    """
    squared = distance == "l2"
    dense = np.ascontiguousarray(gallery.dense, np.float32)
    columns = gallery.sparse.tocsc()
    gallery_norms = _norms(gallery.sparse, squared)
    order = np.argsort(questions[:, 0], kind="stable")
    ordered = questions[order]
    answers = np.full((len(questions), k), -1, np.int32)
    block_size = int(np.clip((1 << 24) // len(gallery), 4, _QUERIES))

    def answer_block(start: int) -> None:
        block = np.ascontiguousarray(queries.dense[start : start + block_size], np.float32)
        distances = np.zeros((len(block), len(gallery)), np.float32)
        if dense.shape[1]:
            _dense_distances(block, dense, squared, distances)
        if columns.shape[1]:
            rows = queries.sparse[start : start + block_size]
            # The distance if no column were shared, which the kernel corrects where one is.
            sparse_distances = _norms(rows, squared)[:, None] + gallery_norms
            _correct_shared(*_parts(rows), *_parts(columns), squared, sparse_distances)
            distances += sparse_distances
        first, last = np.searchsorted(ordered[:, 0], [start, start + block_size])
        block_questions = ordered[first:last]
        answers[order[first:last]] = _top_k(
            distances, block_questions[:, 0] - start, block_questions[:, 1], subsets, k
        )

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(answer_block, range(0, len(queries), block_size)))
    return answers


def _norms(rows: scipy.sparse.csr_array, squared: bool) -> np.ndarray:
    """Return each row's L1 norm, or its squared L2 norm if `squared`."""
    return (abs(rows.astype(np.float64)) ** (1 + squared)).sum(axis=1)


def _parts(matrix: scipy.sparse.sparray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr, matrix.indices, matrix.data


@numba.njit(inline="always")
def _cost(difference: float, squared: bool) -> float:
    return difference * difference if squared else abs(difference)


@numba.njit(nogil=True, fastmath=True, cache=True)
def _dense_distances(
    queries: np.ndarray, gallery: np.ndarray, squared: bool, out: np.ndarray
) -> None:
    """Fill `out`, (queries, gallery rows), with L1 or squared L2 distances.

    It takes four queries against two gallery rows at a time, so that each load serves several sums.
    """
    last_query, last_row = len(queries) - 1, len(gallery) - 1
    for j0 in range(0, len(gallery), 2):
        j1 = min(j0 + 1, last_row)
        g, h = gallery[j0], gallery[j1]
        for i0 in range(0, len(queries), 4):
            i1, i2, i3 = min(i0 + 1, last_query), min(i0 + 2, last_query), min(i0 + 3, last_query)
            a, b, c, d = queries[i0], queries[i1], queries[i2], queries[i3]
            ag = bg = cg = dg = ah = bh = ch = dh = np.float32(0)
            for n in range(len(g)):
                ag += _cost(a[n] - g[n], squared)
                bg += _cost(b[n] - g[n], squared)
                cg += _cost(c[n] - g[n], squared)
                dg += _cost(d[n] - g[n], squared)
                ah += _cost(a[n] - h[n], squared)
                bh += _cost(b[n] - h[n], squared)
                ch += _cost(c[n] - h[n], squared)
                dh += _cost(d[n] - h[n], squared)
            out[i0, j0], out[i1, j0], out[i2, j0], out[i3, j0] = ag, bg, cg, dg
            out[i0, j1], out[i1, j1], out[i2, j1], out[i3, j1] = ah, bh, ch, dh


@numba.njit(nogil=True, cache=True)
def _correct_shared(
    row_starts: np.ndarray,
    row_columns: np.ndarray,
    row_values: np.ndarray,
    column_starts: np.ndarray,
    column_rows: np.ndarray,
    column_values: np.ndarray,
    squared: bool,
    out: np.ndarray,
) -> None:
    """Correct the distances in `out` for columns where a query and a gallery row are both set.

    The queries are given in CSR form, and the gallery in CSC form.
    """
    for query in range(len(out)):
        for entry in range(row_starts[query], row_starts[query + 1]):
            column, a = row_columns[entry], np.float64(row_values[entry])
            for other in range(column_starts[column], column_starts[column + 1]):
                b = np.float64(column_values[other])
                change = _cost(a - b, squared) - _cost(a, squared) - _cost(b, squared)
                out[query, column_rows[other]] += change


@numba.njit(nogil=True, cache=True)
def _top_k(
    distances: np.ndarray, queries: np.ndarray, subset: np.ndarray, members: np.ndarray, k: int
) -> np.ndarray:
    """Return the k nearest members of each question's subset, by insertion into a sorted list."""
    answers = np.full((len(queries), k), -1, np.int32)
    best = np.empty(k, np.float32)
    for question in range(len(queries)):
        row, allowed = distances[queries[question]], members[subset[question]]
        neighbours = answers[question]
        best[:] = worst = np.float32(np.inf)
        for candidate in range(len(row)):
            if row[candidate] < worst and allowed[candidate]:
                place = k - 1
                while place and best[place - 1] > row[candidate]:
                    best[place], neighbours[place] = best[place - 1], neighbours[place - 1]
                    place -= 1
                best[place], neighbours[place] = row[candidate], candidate
                worst = best[k - 1]
    return answers
