"""Scores that are the ratio of two sums, such as errors over words."""

import numpy as np


def score_of(sums: np.ndarray) -> float | None:
    """The score for one numerator and denominator, or None if the denominator is 0."""
    return float(sums[0] / sums[1]) if sums[1] > 0 else None


def ratio(sums: np.ndarray) -> np.ndarray:
    """From (..., 2) to (...), with NaN where the denominator is 0."""
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)
