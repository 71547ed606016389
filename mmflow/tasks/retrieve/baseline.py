"""The trivial retriever, which ranks at random."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.models.identities import input_identities
from mmflow.training.model import Facts, Model, Prediction

_WIDTH = 8


class Chance(Model):
    """Gives each distinct input a random point."""

    instant = True
    seeded = False
    embeds = True

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return {"modalities": list(data.features)}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        predictions: list[Prediction] = [{"embeddings": {}} for _ in rows]
        random = np.random.default_rng(0)
        for name in data.features:
            distinct, places = np.unique(input_identities(data, name)[rows], return_inverse=True)
            points = random.normal(size=(len(distinct), _WIDTH))
            points /= np.linalg.norm(points, axis=1, keepdims=True)
            for position in np.flatnonzero(~data.lacks(name)[rows]):
                predictions[position]["embeddings"][name] = points[places[position]].tolist()
        return predictions
