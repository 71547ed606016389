"""Comparing two sequences of embeddings, each (steps, size)."""

import numpy as np

from mmflow.ops.warping import dtw_path

_CELLS_AT_ONCE = 1 << 24


def costs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Squared distances, (len(x), len(y))."""
    centre = y.mean(axis=0)
    x, y = x - centre, y - centre
    return (np.square(x).sum(axis=1)[:, None] + np.square(y).sum(axis=1) - 2 * x @ y.T).clip(min=0)


def nearest(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each step of x: the nearest of y, and its squared distance."""
    parts = np.array_split(x, min(len(x), 1 + len(x) * len(y) // _CELLS_AT_ONCE))
    found = [((block := costs(part, y)).argmin(axis=1), block.min(axis=1)) for part in parts]
    return np.concatenate([steps for steps, _ in found]), np.concatenate([d for _, d in found])


def mapping(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each step of x, the middle of the steps of y that DTW pairs it with."""
    steps, others = dtw_path(x, y)[0].T
    return np.bincount(steps, others) / np.bincount(steps)


def transfer(events: dict[str, float], known: np.ndarray, other: np.ndarray) -> dict[str, float]:
    """Events at steps of `known`, as steps of `other`. Not those at its ends, which DTW would pin
    to the other's ends, wherever the events lie."""
    places, steps = mapping(known, other), range(len(known))
    inner = {name: at for name, at in events.items() if 0 < at < steps[-1]}
    return {name: float(np.interp(at, steps, places)) for name, at in inner.items()}


def segment(x: np.ndarray, count: int) -> list[int]:
    """Where runs begin, when x is cut into the `count` runs with the least variance within."""
    sums = np.cumsum(np.r_[0 * x[:1], x], axis=0, dtype=np.float64)
    sizes = np.arange(len(sums)) - np.arange(len(sums))[:, None]
    # Less variance within the runs is more of |sum|² / size.
    gains = np.where(sizes > 0, costs(sums, sums) / sizes.clip(min=1), -np.inf)
    best, choices = gains[0], []
    for _ in range(min(count, len(x)) - 1):
        choices.append((totals := best[:, None] + gains).argmax(axis=0))
        best = totals.max(axis=0)
    starts = [len(x)]
    for choice in reversed(choices):
        starts.append(int(choice[starts[-1]]))
    return [0, *starts[:0:-1]]
