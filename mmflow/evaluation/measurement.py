"""A metric on a set of test examples: its score, its interval, and what a paired test needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mmflow.evaluation.metrics import Metric, Ratio, Records
from mmflow.evaluation.uncertainty import interval

_MOST_JACKKNIFE_GROUPS = 100  # each costs one call of the metric


@dataclass(frozen=True)
class Measurement:
    """A metric with its values.

    Attributes:
        metric: The metric.
        values: For each seed, what `metric.values` gave for the same examples.
    """

    metric: Metric
    values: Sequence[np.ndarray]

    @classmethod
    def of(cls, metric: Metric, *records_by_seed: Records) -> Self:
        """From the records of one or more seeds."""
        return cls(metric, [metric.values(records) for records in records_by_seed])

    def take(self, positions: np.ndarray | slice) -> Self:
        """The same on some of the examples."""
        return type(self)(self.metric, [values[positions] for values in self.values])

    def of_seed(self, number: int) -> Self:
        """The same for one of the seeds."""
        return type(self)(self.metric, [self.values[number]])

    def score(self) -> float | None:
        """The mean over seeds, or None if the examples cannot measure it."""
        if isinstance(self.metric, Ratio):
            return self.metric.score(np.mean(self.values, axis=0))
        scores: list[Any] = [self.metric.score(values) for values in self.values]
        if any(score is None or not math.isfinite(score) for score in scores):
            return None
        return float(np.mean(scores))

    def sums(self) -> list[float]:
        """A numerator and a denominator, with which the scores of several tests can be pooled."""
        if isinstance(self.metric, Ratio):
            return np.mean(self.values, axis=0).sum(axis=0).tolist()
        score, size = self.score(), len(self.values[0])
        return [0, 0] if score is None else [score * size, size]

    def as_ratio(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score as a ratio of two sums, which is what intervals and paired tests work on.

        A metric that is no ratio is made one by the jackknife: each unit gets the score that it
        would need to have, were the metric a mean, to move the whole as far as it does.

        Args:
            units: (examples,), each example's unit.

        Returns:
            (items, 2) numerators and denominators, and (items,) their units. All denominators are
            0 if leaving out some unit leaves the metric undefined.
        """
        if isinstance(self.metric, Ratio):
            # An example's terms are averaged over seeds, since more seeds are no more test data.
            return np.mean(self.values, axis=0), units
        groups = np.unique(units, return_inverse=True)[1] % _MOST_JACKKNIFE_GROUPS
        sizes = np.bincount(groups)
        numbers = np.arange(len(sizes))
        score = self.score()
        if score is None or len(sizes) == 1:
            return np.zeros((len(sizes), 2)), numbers
        without = np.array([self.take(groups != number).score() for number in numbers], float)
        if np.isnan(without).any():
            return np.zeros((len(sizes), 2)), numbers
        shifts = (score - without) * (len(units) - sizes) / sizes
        shifts -= np.average(shifts, weights=sizes)
        return np.stack([(score + shifts) * sizes, sizes], axis=1), numbers

    def interval(self, units: np.ndarray) -> tuple[float, float] | None:
        """The 95% interval, given each example's unit. None if there are too few units for one."""
        pairs, units = self.as_ratio(units)
        is_fraction = self.metric.is_fraction
        if isinstance(self.metric, Ratio):
            return interval(pairs, units, is_fraction)
        spread = interval(pairs, units, is_fraction=False)
        if not (is_fraction and pairs[:, 1].any()):
            return spread and self.metric.widened(*spread, self.values[0])
        # The jackknife sees little spread near 0 or 1, where a percentage's own interval is wider.
        sizes = pairs[:, 1] * self.metric.effective_size(self.values[0]) / pairs[:, 1].sum()
        scores = (pairs[:, 0] / pairs[:, 1]).round(12).clip(0, 1)
        binomial = interval(np.stack([scores * sizes, sizes], axis=1), units)
        bounds = [bound for pair in (spread, binomial) for bound in pair or ()]
        return (max(min(bounds), 0), min(max(bounds), 1)) if bounds else None


Measurements = Mapping[str, Measurement]  # by the metric's name. The first is the main metric


def scores_of(measurements: Measurements) -> dict[str, float | None]:
    """Each metric's score."""
    return {name: measurement.score() for name, measurement in measurements.items()}


def intervals_of(measurements: Measurements, units: np.ndarray) -> dict[str, Any]:
    """Each metric's 95% interval, given each example's unit."""
    return {name: measurement.interval(units) for name, measurement in measurements.items()}


def score_subsets(
    measurements: Measurements, units: np.ndarray, subsets: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The size, scores and intervals of each named subset of a test.

    Args:
        measurements: Of all tested examples.
        units: (examples,), each one's unit.
        subsets: By name, positions among those examples.
    """
    scored = {}
    for subset, positions in subsets.items():
        taken = {name: measurement.take(positions) for name, measurement in measurements.items()}
        scored[subset] = {
            "examples": len(positions),
            "scores": scores_of(taken),
            "intervals": intervals_of(taken, units[positions]),
        }
    return scored
