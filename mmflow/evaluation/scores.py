"""Pooled scores.

Every metric is a ratio of two sums over examples: errors over words, or right answers over answers.
Pooling the sums, rather than averaging ratios, gives long and short examples their due weight.
"""

from collections.abc import Mapping

import numpy as np

# metric: (examples, 2), a numerator and a denominator each. The first is the main metric.
Counts = Mapping[str, np.ndarray]


def pooled(counts: Counts) -> dict[str, float | None]:
    """Each metric's score over all examples, or None if they give it nothing to count."""
    return {metric: score_of(pairs.sum(axis=0)) for metric, pairs in counts.items()}


def score_of(sums: np.ndarray) -> float | None:
    """The score for one numerator and denominator, or None if the denominator is 0."""
    return float(ratio(sums)) if sums[1] > 0 else None


def ratio(sums: np.ndarray) -> np.ndarray:
    """From (..., 2) to (...), with NaN where the denominator is 0."""
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)
