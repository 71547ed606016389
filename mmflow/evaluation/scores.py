"""Pooled scores and their intervals.

Every metric is a ratio of two sums over examples: errors over words, or right answers over answers.
Pooling the sums, rather than averaging ratios, gives long and short examples their due weight.
"""

from collections.abc import Mapping

import numpy as np

Counts = Mapping[str, np.ndarray]  # metric: (examples, 2), a numerator and a denominator each

_RESAMPLES = 2_000
_MOST_CLUSTERS = 2_000


def pooled(counts: Counts) -> dict[str, float]:
    return {metric: float(_ratio(pairs.sum(axis=0))) for metric, pairs in counts.items()}


def interval(pairs: np.ndarray, units: np.ndarray) -> tuple[float, float] | None:
    """A 95% bootstrap interval that draws whole units, since one speaker's errors go together."""
    if len(np.unique(units)) < 2:
        return None
    low, high = np.quantile(_ratio(_resampled_sums(pairs, units)), [0.025, 0.975])
    return float(low), float(high)


def _resampled_sums(pairs: np.ndarray, units: np.ndarray) -> np.ndarray:
    # Units come in a random order, so merging very many of them leaves the variance as it is.
    cluster = np.unique(units, return_inverse=True)[1] % _MOST_CLUSTERS
    sums = np.stack([np.bincount(cluster, column) for column in pairs.T], axis=1)
    chances = np.full(len(sums), 1 / len(sums))
    return np.random.default_rng(0).multinomial(len(sums), chances, _RESAMPLES) @ sums


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.maximum(sums[..., 1], 1)
