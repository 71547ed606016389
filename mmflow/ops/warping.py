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
    x, y = np.ascontiguousarray(x, np.float64), np.ascontiguousarray(y, np.float64)
    # For short series, checking them in Python would take longer than the distance.
    if (distance := _distance_if_sound(x, y, _width(band))) < 0:
        _checked([x, y], np.float64)
    return distance


def dtw_path(x: Any, y: Any, band: int | None = None) -> tuple[np.ndarray, float]:
    """The best path as rows of (i, j), from (0, 0) to both ends; and its distance."""
    first, second = _checked([x, y], np.float64)
    if len(first) * len(second) > MAX_PATH_CELLS:
        raise MmflowError(
            f"A path between {len(first):,} and {len(second):,} steps takes over "
            f"{MAX_PATH_CELLS >> 30} GB. Cut or thin out the series."
        )
    moves = np.empty((len(first), len(second)), np.uint8)
    distance = _one_pair(first, second, _width(band), moves)
    return _trace_back(moves), distance


def dtw_distances(
    xs: Iterable[Any], ys: Iterable[Any], band: int | None = None, threads: int | None = None
) -> np.ndarray:
    """(len(xs), len(ys)). Series may differ in length. In float32 if they all are, or float64.

    Each cell of one pair must wait for the last, so different pairs fill the vector lanes.
    """
    queries, gallery = ([np.asarray(series) for series in own] for own in (xs, ys))
    single = all(series.dtype == np.float32 for series in queries + gallery)
    both = _checked(queries + gallery, kind := np.float32 if single else np.float64)
    queries, gallery = both[: len(queries)], both[len(queries) :]
    if not (queries and gallery):
        return np.empty((len(queries), len(gallery)), kind)
    if len(gallery) < LANES and len(gallery) < len(queries):  # the lanes would be half empty
        return dtw_distances(gallery, queries, band, threads).T
    joined, starts = np.concatenate(queries), np.cumsum([0, *map(len, queries)])
    order = np.argsort([len(series) for series in gallery], kind="stable")
    distances, threads = np.empty((len(queries), len(gallery)), kind), threads or core_count()
    width, shares = _width(band), np.array_split(np.arange(len(queries)), threads)

    def fill(task: tuple[int, np.ndarray]) -> None:
        columns, rows = order[task[0] : task[0] + LANES], task[1]
        lengths = np.array([len(gallery[column]) for column in columns])
        lanes = _aligned((lengths.max(), joined.shape[1], LANES), kind)
        for lane, column in enumerate(columns):
            lanes[: lengths[lane], :, lane] = gallery[column]
        own = starts[rows[0] : rows[-1] + 2]
        row = _aligned((len(lanes) + 1, LANES), kind)
        distances[rows[:, None], columns] = _many_pairs(joined, own, lanes, lengths, width, row)

    tasks = [(at, rows) for at in range(0, len(gallery), LANES) for rows in shares if len(rows)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, tasks))
    return distances


def _checked(given: list[Any], kind: Any) -> list[np.ndarray]:
    """Each as (steps, channels)."""
    checked = []
    for series in (np.ascontiguousarray(series, kind) for series in given):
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
    """The columns of row i that lie in the band: the first, and the one after the last."""
    return max(0, i - band - max(0, n - m)), min(m, i + band + max(0, m - n) + 1)


@numba.njit(nogil=True, fastmath=_FAST | {"reassoc"}, cache=True)
def _one_pair(x: np.ndarray, y: np.ndarray, band: int, moves: np.ndarray) -> float:
    """Fills `moves` unless it is empty: 0 for a diagonal step, 1 from above, 2 from the left."""
    n, m = len(x), len(y)
    row, costs = np.full(m + 1, np.inf), np.empty(m)  # row[j + 1] is R[i, j]
    row[0], channels = 0, np.ascontiguousarray(y.T)
    for i in range(n):
        first, last = _reach(i, n, m, band)
        own, cells = costs[first:last], row[first + 1 : last + 1]
        own[:] = 0
        for channel in range(x.shape[1]):
            value, others = x[i, channel], channels[channel, first:last]
            for j in range(len(own)):
                own[j] += (value - others[j]) ** 2
        diagonal, left, row[first] = row[first], np.inf, np.inf
        for j in range(len(own)):
            above = cells[j]
            earlier = min(diagonal, above)
            if len(moves):
                moves[i, first + j] = 2 if left < earlier else above < diagonal
            cells[j] = left = own[j] + min(earlier, left)
            diagonal = above
    return row[m]


@numba.njit(nogil=True, cache=True)
def _distance_if_sound(x: np.ndarray, y: np.ndarray, band: int) -> float:
    """Or else -1."""
    if max(x.ndim, y.ndim) > 2 or not (x.size and y.size) or x.size * len(y) != y.size * len(x):
        return -1
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return -1
    return _one_pair(x.reshape(len(x), -1), y.reshape(len(y), -1), band, np.empty((0, 0), np.uint8))


@numba.njit(cache=True)
def _trace_back(moves: np.ndarray) -> np.ndarray:
    i, j = moves.shape[0] - 1, moves.shape[1] - 1
    path, length = np.zeros((i + j + 1, 2), np.int64), 0
    while i or j:
        path[length, 0], path[length, 1] = i, j
        move = moves[i, j] if i and j else 1 if i else 2
        i, j, length = i - (move != 2), j - (move != 1), length + 1
    return path[length::-1].copy()


def _aligned(shape: tuple[int, ...], kind: Any) -> np.ndarray:
    """Zeros that start a cache line, or each vector would straddle two."""
    size = int(np.prod(shape)) * np.dtype(kind).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(kind).reshape(shape)


@numba.njit(nogil=True, cache=True)
def _many_pairs(
    joined: np.ndarray,
    starts: np.ndarray,
    ys: np.ndarray,
    lengths: np.ndarray,
    band: int,
    row: np.ndarray,
) -> np.ndarray:
    """Each query against `ys`, (steps, channels, lane). `row[j + 1, lane]` holds R[i, j].

    Two rows go together, `top` and `bottom`, which halves the traffic to memory.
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
    """Positive in the lanes whose band leaves this j - i out, and negative in the others."""
    own = spread(limits, offset)
    return greater(load(limits, 0) - own, own - load(limits, 1))
