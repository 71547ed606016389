"""Classifying by the k nearest neighbours.

Of classes with equal votes, the one with the nearest member wins. With several labels, each needs
over half of the votes.
"""

import numba
import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.models.knn import Neighbours
from mmflow.tasks.classify.labels import Labels, survey_labels, words_of
from mmflow.training.model import Facts, Prediction


class Knn(Neighbours):
    """A class's probability is its fraction of the votes."""

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        return survey_labels(data, rows)

    @classmethod
    def encode_targets(cls, facts: Facts, data: Dataset, rows: Rows) -> np.ndarray:
        return Labels(facts).encode(data, rows)

    def tally(self, neighbours: np.ndarray, votes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        totals = np.zeros((len(neighbours), len(self.facts["classes"])))
        items = np.arange(len(neighbours))
        for neighbour, weight in zip(neighbours.T, votes.T, strict=True):
            if targets.ndim == 2:
                totals += targets[neighbour] * weight[:, None]
            else:
                totals[items, targets[neighbour]] += weight
        return totals / votes.sum(axis=1, keepdims=True)

    def vote(
        self,
        neighbours: np.ndarray,
        votes: np.ndarray,
        targets: np.ndarray,
        data: Dataset,
        rows: Rows,
    ) -> list[Prediction]:
        labels = Labels(self.facts)
        if labels.multiple:
            return labels.decide(self.tally(neighbours, votes, targets))
        winners, most = _plurality(targets[neighbours], votes, len(labels.classes))
        predictions = labels.name(winners, most / votes.sum(axis=1), words_of(data, rows))
        if labels.lists_probabilities:
            labels.add_probabilities(predictions, self.tally(neighbours, votes, targets))
        return predictions


@numba.njit(cache=True)
def _plurality(
    labels: np.ndarray, votes: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of neighbours' classes, nearest first: the winner, and its votes."""
    winners, most = np.zeros(len(labels), np.int64), np.zeros(len(labels))
    counts = np.zeros(classes)
    for item, row in enumerate(labels):
        for place, label in enumerate(row):
            counts[label] += votes[item, place]
        for label in row:
            if counts[label] > most[item]:
                winners[item], most[item] = label, counts[label]
            counts[label] = 0
    return winners, most
