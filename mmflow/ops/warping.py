"""Dynamic time warping (Sakoe and Chiba, 1978).

    R[i, j] = |x[i] - y[j]|² + min(R[i - 1, j], R[i, j - 1], R[i - 1, j - 1])

The distance is R[n, m], with no root taken. A series is (steps,) or (steps, channels). A `band`
keeps the path within so many steps of the diagonals through its two corners.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.machine import core_count
from mmflow.ops.lanes import LANES, greater, lesser, load, spread, store

MAX_PATH_CELLS = 1 << 31  # a byte each
_UNBOUNDED = 1 << 40
_FAST = {"nnan", "nsz", "contract"}  # NaN is refused, and infinity must work


def dtw_distance(x: Any, y: Any, band: int | None = None) -> float:
    """Return the DTW distance: the least sum of squared distances along a warping path.

    Args:
        x: (n,) or (n, channels).
        y: (m,) or (m, channels).
        band: How many steps the path may stray from the diagonals, or None for no limit.
    """
    x, y = np.ascontiguousarray(x, np.float64), np.ascontiguousarray(y, np.float64)
    # For short series, checking them in Python would take longer than the distance.
    distance = _distance_if_valid(x, y, _width(band))
    if distance < 0:
        _checked([x, y], np.float64)
    return distance


def dtw_path(
    x: Any, y: Any, band: int | None = None, open_ends: bool = False
) -> tuple[np.ndarray, float]:
    """Find the best warping path between two series, given as for `dtw_distance`.

    With `open_ends`, all of x is matched with whichever stretch of y suits it best.

    Returns:
        The path, (length, 2), as pairs of steps from (0, 0) to (n - 1, m - 1), or from the
        start of that stretch to its end; and its distance.
    """
    if open_ends and band is not None:
        raise MmflowError("A path with `open_ends` has no diagonal to keep to. Take `band` out.")
    first, second = _checked([x, y], np.float64)
    if len(first) * len(second) > MAX_PATH_CELLS:
        raise MmflowError(
            f"A path between {len(first):,} and {len(second):,} steps takes over "
            f"{MAX_PATH_CELLS >> 30} GB. Cut or thin out the series."
        )
    moves = np.empty((len(first), len(second)), np.uint8)
    distances = _one_pair(first, second, _width(band), moves, open_ends)
    end = int(distances.argmin()) if open_ends else len(second) - 1
    return _trace_back(moves, end, open_ends), float(distances[end])


def dtw_distances(
    xs: Iterable[Any], ys: Iterable[Any], band: int | None = None, threads: int | None = None
) -> np.ndarray:
    """Compute the DTW distance between every series of `xs` and every series of `ys`.

    The cells of one pair depend on each other, so it is different pairs that fill the SIMD lanes.

    Args:
        xs: Series of shape (steps,) or (steps, channels), which may differ in length.
        ys: More series, with the same number of channels.
        band: How many steps a path may stray from the diagonals, or None for no limit.
        threads: The number of threads; by default, one for each core.

    Returns:
        (len(xs), len(ys)), in float32 if all the series are, and otherwise in float64.
    """
    queries, gallery = ([np.asarray(series) for series in side] for side in (xs, ys))
    all_float32 = all(series.dtype == np.float32 for series in queries + gallery)
    dtype = np.float32 if all_float32 else np.float64
    both = _checked(queries + gallery, dtype)
    queries, gallery = both[: len(queries)], both[len(queries) :]
    if not (queries and gallery):
        return np.empty((len(queries), len(gallery)), dtype)
    if len(gallery) < LANES and len(gallery) < len(queries):  # the lanes would be half empty
        return dtw_distances(gallery, queries, band, threads).T
    joined, starts = np.concatenate(queries), np.cumsum([0, *map(len, queries)])
    order = np.argsort([len(series) for series in gallery], kind="stable")
    distances, threads = np.empty((len(queries), len(gallery)), dtype), threads or core_count()
    width, row_groups = _width(band), np.array_split(np.arange(len(queries)), threads)

    def fill(task: tuple[int, np.ndarray]) -> None:
        columns, rows = order[task[0] : task[0] + LANES], task[1]
        lengths = np.array([len(gallery[column]) for column in columns])
        lanes = _aligned((lengths.max(), joined.shape[1], LANES), dtype)
        for lane, column in enumerate(columns):
            lanes[: lengths[lane], :, lane] = gallery[column]
        query_starts = starts[rows[0] : rows[-1] + 2]
        row = _aligned((len(lanes) + 1, LANES), dtype)
        distances[rows[:, None], columns] = _many_pairs(
            joined, query_starts, lanes, lengths, width, row
        )

    tasks = [(at, rows) for at in range(0, len(gallery), LANES) for rows in row_groups if len(rows)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, tasks))
    return distances


def _checked(given: list[Any], dtype: Any) -> list[np.ndarray]:
    """Validate the series, and return each as a contiguous array of (steps, channels)."""
    checked = []
    for series in (np.ascontiguousarray(series, dtype) for series in given):
        if series.ndim > 2 or not series.size or not np.isfinite(series).all():
            raise MmflowError(
                f"A series of shape {series.shape} is empty, has gaps or has too many axes. "
                "Give finite numbers, as (steps,) or (steps, channels)."
            )
        checked.append(series.reshape(len(series), -1))
    if len(channels := {series.shape[1] for series in checked}) > 1:
        raise MmflowError(f"The series have {sorted(channels)} channels. Put time on axis 0.")
    return checked


def _width(band: int | None) -> int:
    if band is not None and band < 0:
        raise MmflowError(f"`band` is {band}. Give 0 or more steps, or None.")
    return _UNBOUNDED if band is None else int(band)


@numba.njit(inline="always")
def _reach(i: int, n: int, m: int, band: int) -> tuple[int, int]:
    """Return the first column of row i that lies in the band, and the one after the last."""
    return max(0, i - band - max(0, n - m)), min(m, i + band + max(0, m - n) + 1)


@numba.njit(nogil=True, fastmath=_FAST | {"reassoc"}, cache=True)
def _one_pair(
    x: np.ndarray, y: np.ndarray, band: int, moves: np.ndarray, open_start: bool
) -> np.ndarray:
    """Return the DTW distance of x to y up to each of its steps. Fills `moves` unless it is empty.

    A move is 0 for a diagonal step, 1 for a step from above, and 2 for a step from the left.
    """
    n, m = len(x), len(y)
    row, costs = np.full(m + 1, 0.0 if open_start else np.inf), np.empty(m)  # row[j + 1] is R[i, j]
    row[0], channels = 0, np.ascontiguousarray(y.T)
    for i in range(n):
        first, last = _reach(i, n, m, band)
        band_costs, cells = costs[first:last], row[first + 1 : last + 1]
        band_costs[:] = 0
        for channel in range(x.shape[1]):
            value, others = x[i, channel], channels[channel, first:last]
            for j in range(len(band_costs)):
                band_costs[j] += (value - others[j]) ** 2
        diagonal, left, row[first] = row[first], np.inf, np.inf
        for j in range(len(band_costs)):
            above = cells[j]
            earlier = min(diagonal, above)
            if len(moves):
                moves[i, first + j] = 2 if left < earlier else above < diagonal
            cells[j] = left = band_costs[j] + min(earlier, left)
            diagonal = above
    return row[1:]


@numba.njit(nogil=True, cache=True)
def _distance_if_valid(x: np.ndarray, y: np.ndarray, band: int) -> float:
    """Return the DTW distance, or -1 if `_checked` would refuse the series."""
    if max(x.ndim, y.ndim) > 2 or not (x.size and y.size) or x.size * len(y) != y.size * len(x):
        return -1
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return -1
    no_moves = np.empty((0, 0), np.uint8)
    return _one_pair(x.reshape(len(x), -1), y.reshape(len(y), -1), band, no_moves, False)[-1]


@numba.njit(cache=True)
def _trace_back(moves: np.ndarray, end: int, open_start: bool) -> np.ndarray:
    i, j = moves.shape[0] - 1, end
    path, length = np.zeros((i + j + 1, 2), np.int64), 0
    while i or (j and not open_start):
        path[length, 0], path[length, 1] = i, j
        move = moves[i, j] if i and j else 1 if i else 2
        i, j, length = i - (move != 2), j - (move != 1), length + 1
    path[length, 1] = j
    return path[length::-1].copy()


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@numba.njit(nogil=True, cache=True)
def _many_pairs(
    joined: np.ndarray,
    starts: np.ndarray,
    ys: np.ndarray,
    lengths: np.ndarray,
    band: int,
    row: np.ndarray,
) -> np.ndarray:
    """Return the distance from each query to each series in `ys`, (steps, channels, lane).

    Query q is `joined[starts[q] : starts[q + 1]]`, and `row[j + 1, lane]` holds R[i, j]. Two rows
    go together, `top` and `bottom`, which halves the traffic to memory.
    """
    (m, channels), far = ys.shape[:2], spread(ys, np.inf)
    distances = np.empty((len(starts) - 1, len(lengths)), ys.dtype)
    limits = np.zeros((2, LANES), ys.dtype)  # of j - i, half a step outside each lane's band
    for query in range(len(distances)):
        x = joined[starts[query] : starts[query + 1]]
        row[:], row[0], n = np.inf, 0, len(x)
        for lane, length in enumerate(lengths):
            limits[0, lane] = -band - max(0, n - length) - 0.5
            limits[1, lane] = band + max(0, length - n) + 0.5
        for i in range(0, n, 2):
            below = min(i + 1, n - 1)
            first, last = _reach(i, n, lengths[0], band)[0], _reach(below, n, m, band)[1]
            diagonal, top, bottom = load(row, first), far, far
            store(row, first, far)
            a, b = spread(ys, x[i, 0]), spread(ys, x[below, 0])
            for j in range(first, last):
                y = load(ys, j * channels)
                cost, next_cost = (a - y) * (a - y), (b - y) * (b - y)
                for channel in range(1, channels):
                    y = load(ys, j * channels + channel)
                    c, d = spread(ys, x[i, channel]) - y, spread(ys, x[below, channel]) - y
                    cost, next_cost = cost + c * c, next_cost + d * d
                if band != _UNBOUNDED:
                    cost = greater(cost, _outside(limits, j - i) * far)
                    next_cost = greater(next_cost, _outside(limits, j - below) * far)
                above, before = load(row, j + 1), lesser(top, bottom)
                top = cost + lesser(lesser(diagonal, above), top)
                bottom, diagonal = next_cost + lesser(before, top), above
                store(row, j + 1, bottom if below > i else top)
        for lane, length in enumerate(lengths):
            distances[query, lane] = row[length, lane]
    return distances


@numba.njit(inline="always")
def _outside(limits: np.ndarray, offset: int) -> Any:
    """Return lanes that are positive where the band leaves this j - i out, and else negative."""
    offsets = spread(limits, offset)
    return greater(load(limits, 0) - offsets, offsets - load(limits, 1))
