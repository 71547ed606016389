"""Sampling: which rows make up each training step.

That is a pure function of the seed and the epoch, so resuming needs only a step number.
"""

import math
from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows

_LENGTH_JITTER = 0.15  # examples this close in length may share a batch
_BUNDLE = 5


class Sampler:
    """Chooses the rows of an epoch, and their batches. By default each row comes once."""

    def turns(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), how often each comes in an epoch."""
        return np.ones(len(rows), int)

    def lesson(self, data: Dataset, rows: Rows, epoch: int) -> Rows:
        """What an epoch trains on: as many rows, among which a curriculum can repeat some."""
        return rows

    def bundles(self, data: Dataset, rows: Rows) -> np.ndarray | None:
        """(rows,), equal for rows that save work in one batch. With None, lengths decide."""
        return None


class WindowSampler(Sampler):
    """Takes a recording once for each window of so many steps that its audio features hold.

    Args:
        steps: The window's length.
        whole_only: Whether a shorter last window is left out.
    """

    def __init__(self, steps: int, whole_only: bool = False) -> None:
        self._steps, self._rounded = steps, np.floor if whole_only else np.ceil

    def turns(self, data: Dataset, rows: Rows) -> np.ndarray:
        windows = self._rounded(data.arrays("audio").lengths[rows] / self._steps)
        return windows.astype(int).clip(min=1)


class Epochs:
    """The batches of each epoch of one fit.

    Args:
        model: A `Neural`, whose `sampler`, `turns`, `lesson` and `lengths` are asked.
        data: The dataset.
        rows: The training rows.
        seed: Of the order.
    """

    def __init__(self, model: Any, data: Dataset, rows: Rows, seed: int) -> None:
        self._model, self._data, self._seed = model, data, seed
        self.rows = np.repeat(rows, model.turns(data, rows))
        self.batch_size: int = model.config.train.batch_size
        self.steps_per_epoch = steps_per_epoch(len(self._weighted(0)), self.batch_size)

    def batches(self, epoch: int) -> list[Rows]:
        """The rows of each step of an epoch. The model's own `epoch` must be the same."""
        model, data = self._model, self._data
        rows = model.lesson(data, self._weighted(epoch))
        if epoch == 0 and model.config.train.sortagrad:
            by_length = np.argsort(model.lengths(data, rows), kind="stable")
            plan = np.array_split(by_length, self.steps_per_epoch)
        elif (keys := model.sampler.bundles(data, rows)) is not None:
            plan = plan_bundled(keys, self.batch_size, self._seed, epoch)
        else:
            plan = plan_epoch(model.lengths(data, rows), self.batch_size, self._seed, epoch)
        return [rows[positions] for positions in plan]

    def _weighted(self, epoch: int) -> Rows:
        return weighted_rows(self.rows, self._data.weights(self.rows), self._seed, epoch)


def steps_per_epoch(examples: int, batch_size: int) -> int:
    """How many batches hold so many examples."""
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
    """Every position once, in batches from the shortest to the longest."""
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
