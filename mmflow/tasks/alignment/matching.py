"""Comparing two sequences of embeddings, each (steps, size)."""

import numpy as np

from mmflow.ops.warping import dtw_path

_CELLS_AT_ONCE = 1 << 24


def costs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the squared distance between every two steps of x and y, (len(x), len(y))."""
    centre = y.mean(axis=0)
    x, y = x - centre, y - centre
    return (np.square(x).sum(axis=1)[:, None] + np.square(y).sum(axis=1) - 2 * x @ y.T).clip(min=0)


def nearest(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each step of x, the index of the nearest step of y and its squared distance.

    The distances are computed in blocks, so that long sequences fit in memory.
    """
    parts = np.array_split(x, min(len(x), 1 + len(x) * len(y) // _CELLS_AT_ONCE))
    steps, distances = [], []
    for part in parts:
        block = costs(part, y)
        steps.append(block.argmin(axis=1))
        distances.append(block.min(axis=1))
    return np.concatenate(steps), np.concatenate(distances)


def mapping(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return, for each step of x, the mean index of the steps of y that DTW pairs it with."""
    steps, others = dtw_path(x, y)[0].T
    return np.bincount(steps, others) / np.bincount(steps)


def best_stretch(x: np.ndarray, y: np.ndarray) -> tuple[int, int, float]:
    """Return the first step and the end of the stretch of y that x matches, and its distance."""
    path, distance = dtw_path(x, y, open_ends=True)
    return int(path[0, 1]), int(path[-1, 1]) + 1, distance / len(x)


def transfer(events: dict[str, float], known: np.ndarray, other: np.ndarray) -> dict[str, float]:
    """Carry events from one sequence over to another, along their DTW path.

    Events at or beyond the ends of `known` are left out, since DTW would pin them to the other's
    ends wherever they really lie.

    Args:
        events: The step of each event in `known`, by name.
        known: The annotated sequence.
        other: The sequence to annotate.

    Returns:
        The fractional step of each event in `other`.
    """
    places, steps = mapping(known, other), range(len(known))
    inner = {name: at for name, at in events.items() if 0 < at < steps[-1]}
    return {name: float(np.interp(at, steps, places)) for name, at in inner.items()}


def segment(x: np.ndarray, count: int) -> list[int]:
    """Cut x into the `count` runs with the least variance within, and return their first steps.

    There are fewer runs if x has fewer than `count` steps.
    """
    sums = np.cumsum(np.r_[0 * x[:1], x], axis=0, dtype=np.float64)
    sizes = np.arange(len(sums)) - np.arange(len(sums))[:, None]
    # Less variance within the runs is more of |sum|² / size.
    gains = np.where(sizes > 0, costs(sums, sums) / sizes.clip(min=1), -np.inf)
    best, choices = gains[0], []
    for _ in range(min(count, len(x)) - 1):
        totals = best[:, None] + gains
        choices.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    starts = [len(x)]
    for choice in reversed(choices):
        starts.append(int(choice[starts[-1]]))
    return [0, *starts[:0:-1]]
