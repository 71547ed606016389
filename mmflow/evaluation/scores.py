"""Pooled scores, their intervals, and paired tests.

Every metric is a ratio of two sums over examples: errors over words, or right answers over answers.
Pooling the sums, rather than averaging ratios, gives long and short examples their due weight.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

# metric: (examples, 2), a numerator and a denominator each. The first is the main metric.
Counts = Mapping[str, np.ndarray]

SIGNIFICANCE = 0.05
FEW_UNITS = 10
_LARGE_UNIT = 20  # examples
_RESAMPLES = 2_000
_SWAPS = 2**13
_MOST_CLUSTERS = 1_000


def pooled(counts: Counts) -> dict[str, float]:
    return {metric: float(ratio(pairs.sum(axis=0))) for metric, pairs in counts.items()}


def ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], 1)


def interval(pairs: np.ndarray, units: np.ndarray) -> tuple[float, float] | None:
    """A 95% bootstrap interval that draws whole units, since one speaker's errors go together."""
    sums = _cluster_sums(pairs, units)
    if len(sums) < 2:
        return None
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    totals = np.stack([column[draws].sum(axis=1) for column in sums.T], axis=1)
    low, high = np.quantile(ratio(totals), [0.025, 0.975])
    return float(low), float(high)


def paired_p(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> float:
    """How likely two equally good models are to differ so much, either way."""
    a, b = _cluster_sums(first, units), _cluster_sums(second, units)
    # Swapping n units cannot give less than 2 / 2ⁿ, however plain the difference. Where units are
    # few and large, their scores are close to normal, and that can be used instead.
    if 2 < len(a) < FEW_UNITS and len(units) >= _LARGE_UNIT * len(a):
        return _t_test(a, b)
    return _permutation_test(a, b)


def _t_test(a: np.ndarray, b: np.ndarray) -> float:
    """With units of one size, the paired t-test of their scores."""
    from scipy.special import stdtr

    def pulls(sums: np.ndarray) -> np.ndarray:
        """How far each unit moves the pooled ratio."""
        return (sums[:, 0] - ratio(sums.sum(axis=0)) * sums[:, 1]) / max(sums[:, 1].sum(), 1)

    error = np.sqrt(len(a) * (pulls(a) - pulls(b)).var(ddof=1))
    if error < 1e-12:
        return _permutation_test(a, b)
    return float(2 * stdtr(len(a) - 1, -abs(ratio(a.sum(axis=0)) - ratio(b.sum(axis=0))) / error))


def _permutation_test(a: np.ndarray, b: np.ndarray) -> float:
    """Were the models alike, each unit's counts could as well be the other's."""
    if 2 ** len(a) <= _SWAPS:
        swaps = (np.arange(2 ** len(a))[:, None] >> np.arange(len(a))) & 1
    else:
        swaps = np.random.default_rng(0).integers(2, size=(_SWAPS, len(a)), dtype=np.int8)
        swaps[0] = 0  # what was observed counts as one of the draws
    moved = swaps @ (b - a)
    gaps = np.abs(ratio(a.sum(axis=0) + moved) - ratio(b.sum(axis=0) - moved))
    return float(np.mean(gaps >= gaps[0] - 1e-12))


def compare(models: Mapping[str, np.ndarray], units: np.ndarray) -> list[dict[str, Any]]:
    """Each pair's test, with Holm's correction for the number of pairs."""
    pairs = list(itertools.combinations(models, 2))
    ps = np.array([paired_p(models[a], models[b], units) for a, b in pairs])
    order = np.argsort(ps, kind="stable")
    corrected = np.empty(len(ps))
    corrected[order] = np.maximum.accumulate(ps[order] * np.arange(len(ps), 0, -1)).clip(max=1)
    return [
        {
            "models": [a, b],
            "difference": float(ratio(models[a].sum(axis=0)) - ratio(models[b].sum(axis=0))),
            "p": float(p),
            "corrected_p": float(holm),
            "significant": bool(holm < SIGNIFICANCE),
        }
        for (a, b), p, holm in zip(pairs, ps, corrected, strict=True)
    ]


def _cluster_sums(pairs: np.ndarray, units: np.ndarray) -> np.ndarray:
    # Units come in a random order, so merging very many of them leaves the variance as it is.
    cluster = np.unique(units, return_inverse=True)[1] % _MOST_CLUSTERS
    return np.stack([np.bincount(cluster, column) for column in pairs.T], axis=1)
