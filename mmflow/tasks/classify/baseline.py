"""The trivial classifier, which never looks."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.classify.labels import Labels, survey_frequencies, words_of
from mmflow.training.model import Facts, Model, Prediction


class MostFrequent(Model):
    """Always the commonest training class. With several labels, those that most examples have."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_frequencies(data, rows)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        words, shares = words_of(data, rows), self.facts["shares"]
        items = sum(map(len, words)) if words else len(rows)
        return Labels(self.facts).decide(np.broadcast_to(shares, (items, len(shares))), words)
