"""How sure a score is: 95% intervals, and paired tests of two models.

One speaker's errors go together, so all of these count *units* (groups, or single examples where
there are none) as the independent draws. tests/test_uncertainty.py simulates their error rates.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri, stdtr, stdtrit

from mmflow.evaluation.scores import ratio

SIGNIFICANCE = 0.05
LEAST_UNITS = 3  # for an interval
_TAIL = 0.025
_FEW_UNITS = 10
_LARGE_UNIT = 20  # examples
_SWAPS = 2**13
_MOST_CLUSTERS = 1_000
# How alike a unit's examples are taken to be where the scores cannot show it. These are about the
# smallest values at which the simulated intervals keep their coverage.
_CORRELATION_OF_FEW = 0.1  # divided by the number of units
_CORRELATION_OF_PERFECT = 0.3  # where units score exactly 0 or 1
_ENOUGH_UNITS = 30  # with scores between 0 and 1, to halve that second allowance


def interval(
    pairs: np.ndarray, units: np.ndarray, is_fraction: bool = True
) -> tuple[float, float] | None:
    """The 95% interval of a pooled score.

    Args:
        pairs: (examples, 2), each example's numerator and denominator.
        units: (examples,), each example's unit.
        is_fraction: Whether the score is a percentage, such as an accuracy or an error rate.

    Returns:
        The two bounds. None with fewer than `LEAST_UNITS` units, or if a score that is no fraction
        does not vary between them.
    """
    sums = _sums_by_unit(pairs, units)
    sums = sums[sums[:, 1] > 0]
    if len(sums) < LEAST_UNITS:
        return None
    score = float(ratio(sums.sum(axis=0)))
    # Insertions can take an error rate past 1, which matters only where it is high.
    if is_fraction and (score < 0.5 or ratio(sums).max() <= 1):
        return _fraction_interval(sums)
    weights = sums[:, 1] / sums[:, 1].sum()
    variance = _robust_variance(weights * (ratio(sums) - score), weights)
    if variance < 1e-20:
        return None
    margin = float(stdtrit(_degrees_of_freedom(weights), 1 - _TAIL) * np.sqrt(variance))
    return max(score - margin, 0 if is_fraction else -np.inf), score + margin


def _fraction_interval(sums: np.ndarray) -> tuple[float, float]:
    """Clopper and Pearson's interval, on the effective sample size (Korn and Graubard, 1998)."""
    count, sizes, scores = len(sums), sums[:, 1], ratio(sums)
    total, score = sizes.sum(), float(ratio(sums.sum(axis=0)))
    weights, binomial = sizes / total, score * (1 - score)
    concentration = weights @ weights

    # A unit that outweighs the others hides its own deviation, so theirs has to stand in for it.
    between_units = max(scores.var(ddof=1) - binomial * np.mean(1 / sizes), 0)
    modelled = between_units * concentration + binomial / total
    variance = max(modelled, _robust_variance(weights * (scores - score), weights))
    inverse_size = variance / binomial if binomial > 0 else 1 / total
    inverse_size *= (stdtrit(count - 1, 1 - _TAIL) / ndtri(1 - _TAIL)) ** 2

    # Near 0 or 1, most errors come from a few bad units, and a small sample may hold none of them.
    telling = min(np.sum(scores > 0), np.sum(scores < 1))
    correlation = _CORRELATION_OF_FEW / count
    correlation += _CORRELATION_OF_PERFECT * (1 - telling / count) / (1 + telling / _ENOUGH_UNITS)
    inverse_size += correlation * max(concentration - 1 / total, 0)
    inverse_size = min(inverse_size, concentration)  # at worst, a unit is worth one example

    hits, misses = score / inverse_size, (1 - score) / inverse_size
    low = betaincinv(hits, misses + 1, _TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if misses > 0 else 1
    return float(low), float(high)


def _robust_variance(influences: np.ndarray, weights: np.ndarray) -> float:
    """Of a pooled score, from how far each unit moves it (Bell and McCaffrey, 2002)."""
    return float(np.sum(influences**2 / _kept_variance(weights)))


def _kept_variance(weights: np.ndarray) -> np.ndarray:
    """The fraction of each unit's variance that is left once the pooled score is subtracted."""
    return np.maximum(1 - 2 * weights + weights @ weights, 1e-12)


def _degrees_of_freedom(weights: np.ndarray) -> float:
    """Satterthwaite's, for `_robust_variance`: one fewer than the units, if they are equal."""
    scales, shifts = weights**2 / _kept_variance(weights), weights @ weights / 2 - weights
    # The residuals' covariance is the identity plus shifts[i] + shifts[j]. This sums its squares.
    squares = 2 * scales.sum() * (scales @ shifts**2) + 2 * (scales @ shifts) ** 2
    squares += scales**2 @ (1 + 4 * shifts)
    return max(float((weights @ weights) ** 2 / squares), 1) if squares > 0 else 1


def paired_p(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> float:
    """How likely two equally good models are to differ so much, either way.

    Args:
        first, second: (examples, 2), each model's numerators and denominators.
        units: (examples,), each example's unit.
    """
    a, b = _clusters(first, units), _clusters(second, units)
    counted = (a[:, 1] > 0) | (b[:, 1] > 0)
    a, b = a[counted], b[counted]
    # Swapping n units cannot give less than 2 / 2ⁿ, however plain the difference. Where units are
    # few and large, their scores are close to normal, and that can be used instead.
    if LEAST_UNITS <= len(a) < _FEW_UNITS and len(units) >= _LARGE_UNIT * len(a):
        # A few units can agree by chance, so the single examples must bear the difference out too.
        rows = np.arange(len(units))
        by_example = _permutation_test(_clusters(first, rows), _clusters(second, rows))
        return max(_t_test(a, b), by_example)
    return _permutation_test(a, b)


def _t_test(a: np.ndarray, b: np.ndarray) -> float:
    """With units of one size, the paired t-test of their scores."""

    def influences(sums: np.ndarray) -> np.ndarray:
        return (sums[:, 0] - ratio(sums.sum(axis=0)) * sums[:, 1]) / sums[:, 1].sum()

    weights = (a[:, 1] + b[:, 1]) / (a[:, 1] + b[:, 1]).sum()
    error = np.sqrt(_robust_variance(influences(a) - influences(b), weights))
    if error < 1e-12:
        return _permutation_test(a, b)
    difference = ratio(a.sum(axis=0)) - ratio(b.sum(axis=0))
    return float(2 * stdtr(_degrees_of_freedom(weights), -abs(difference) / error))


def _permutation_test(a: np.ndarray, b: np.ndarray) -> float:
    """Were the models alike, each unit's counts could as well be the other's."""
    changes = (b - a)[(a != b).any(axis=1)]  # swapping equal counts changes nothing
    if 2 ** len(changes) <= _SWAPS:
        swaps = (np.arange(2 ** len(changes))[:, None] >> np.arange(len(changes))) & 1
    else:
        swaps = np.random.default_rng(0).integers(2, size=(_SWAPS, len(changes)), dtype=np.int8)
        swaps[0] = 0  # what was observed counts as one of the draws
    moved = swaps @ changes
    gaps = np.abs(ratio(a.sum(axis=0) + moved) - ratio(b.sum(axis=0) - moved))
    return float(1 - np.mean(gaps < gaps[0] - 1e-12))


def compare(models: Mapping[str, np.ndarray], units: np.ndarray) -> list[dict[str, Any]]:
    """Each pair's test, with Holm's correction for the number of pairs.

    Args:
        models: By label, (examples, 2) numerators and denominators. Those with nothing to count
            are left out.
        units: (examples,), each example's unit.
    """
    scored = [label for label, counts in models.items() if counts[:, 1].any()]
    pairs = list(itertools.combinations(scored, 2))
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


def _sums_by_unit(pairs: np.ndarray, units: np.ndarray) -> np.ndarray:
    numbers = np.unique(units, return_inverse=True)[1]
    return np.stack([np.bincount(numbers, column) for column in pairs.T], axis=1)


def _clusters(pairs: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Sums by unit. Very many units are merged, which keeps a permutation test valid and quick."""
    return _sums_by_unit(pairs, np.unique(units, return_inverse=True)[1] % _MOST_CLUSTERS)
