"""The batch plan: a pure function of seed and epoch, so that resuming needs only a step number."""

import math

import numpy as np

_LENGTH_JITTER = 0.15  # examples this close in length may share a batch
_BUNDLE = 5


def steps_per_epoch(examples: int, batch_size: int) -> int:
    return math.ceil(examples / batch_size)


def plan_epoch(lengths: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Every position once, in shuffled batches of similar length, whose sizes are nearly equal."""
    random = np.random.default_rng([seed, epoch])
    jitter = random.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(lengths))
    order = np.argsort(np.maximum(lengths, 1) * jitter)
    batches = np.array_split(order, steps_per_epoch(len(lengths), batch_size))
    return [batches[index] for index in random.permutation(len(batches))]


def plan_bundled(keys: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Every position once, with a few that have the same key side by side."""
    random = np.random.default_rng([seed, epoch])
    by_key = np.lexsort([random.random(len(keys)), keys])
    draws = random.random(len(keys))[np.arange(len(keys)) // _BUNDLE]
    order = by_key[np.argsort(draws, kind="stable")]
    return np.array_split(order, steps_per_epoch(len(keys), batch_size))


def plan_inference(lengths: np.ndarray, batch_size: int) -> list[np.ndarray]:
    order = np.argsort(lengths, kind="stable")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def weighted_rows(rows: np.ndarray, weights: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """An epoch's rows, in which each comes as often as its weight says, on average.

    A row of weight 2.5 comes two or three times. Every epoch has the same number of rows.
    """
    ends = np.cumsum(weights)
    count = max(1, round(ends[-1]))
    offset = np.random.default_rng([seed, epoch, 1]).random()
    return rows[np.searchsorted(ends, (np.arange(count) + offset) * (ends[-1] / count), "right")]
