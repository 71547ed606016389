"""Regression by the k nearest neighbours."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.models.knn import Neighbours
from mmflow.tasks.regress.targets import (
    RegressionLoss,
    Scale,
    concordance_gains,
    survey_targets,
    target_values,
)
from mmflow.training.model import Facts, Prediction

_CALIBRATED = 1_000  # training rows, which show how far the predictions vary


class Knn(Neighbours):
    """Gives what has the least loss among the neighbours: their mean, or their median.

    For `concordance`, the mean is stretched until it varies as much as the targets do. A neighbour
    that has a gap for some target has no vote on that one.
    """

    class Config(Neighbours.Config):
        loss: RegressionLoss = "squared"

    shares_folds = False

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self._scale = Scale(facts)

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        return survey_targets(data, rows)

    @classmethod
    def encode_targets(cls, facts: Facts, data: Dataset, rows: Rows) -> np.ndarray:
        return Scale(facts).standardized(target_values(data, rows))

    def calibrate(self, data: Dataset, rows: Rows) -> None:
        if self.config.loss != "concordance" or len(rows) < 2:
            return
        some, targets = evenly_spaced(len(rows), _CALIBRATED), self.facts["targets"]
        others = self.neighbours(data, rows[some], self.config.k + 1)[:, 1:]  # not a row itself
        means = _weighted_mean(targets[others], np.ones(others.shape))
        self.facts = self.facts | {"gains": concordance_gains(means, targets[some])}

    def tally(self, neighbours: np.ndarray, votes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        centre = _weighted_median if self.config.loss == "absolute" else _weighted_mean
        return self._scale.restored(centre(targets[neighbours], votes) * self.facts.get("gains", 1))

    def vote(
        self,
        neighbours: np.ndarray,
        votes: np.ndarray,
        targets: np.ndarray,
        data: Dataset,
        rows: Rows,
    ) -> list[Prediction]:
        return self._scale.predictions(self.tally(neighbours, votes, targets))


def _weighted_mean(values: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """From (rows, k, targets) and (rows, k) to (rows, targets). With only gaps, it is 0."""
    weights = votes[..., None] * ~np.isnan(values)
    return np.nansum(values * weights, axis=1) / weights.sum(axis=1).clip(min=1e-12)


def _weighted_median(values: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The same for the median. Where half of the votes lie on each side, it is midway."""
    order = values.argsort(axis=1)  # gaps come last
    ordered = np.take_along_axis(values, order, axis=1)
    totals = np.take_along_axis(votes[..., None] * ~np.isnan(values), order, axis=1).cumsum(axis=1)
    half = totals[:, -1:] / 2
    places = [(totals >= half).argmax(axis=1), (totals > half).argmax(axis=1)]
    lower, upper = (np.take_along_axis(ordered, place[:, None], axis=1) for place in places)
    return np.nan_to_num((lower + upper)[:, 0] / 2)
