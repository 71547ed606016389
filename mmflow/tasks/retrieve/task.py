"""Retrieval: its models and metrics."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.data.features import modality_of
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import Metric, Records
from mmflow.evaluation.splits import Fold
from mmflow.models.identities import input_identities
from mmflow.models.ranks import ranks_of, recall
from mmflow.training.model import Estimator, Predict, Prediction
from mmflow.training.task import Task

_RECALL_AT = (10, 5, 1)


class Retrieve(Task):
    """Each row pairs two inputs, and rows can share one, as the captions of a picture do.

    A record holds its `ranks` in each direction, among the distinct inputs of its test fold.
    """

    models = {
        "chance": "mmflow.tasks.retrieve.baseline:Chance",
        "coordinated": "mmflow.tasks.retrieve.coordinated:Coordinated",
        "zero_shot": "mmflow.tasks.retrieve.zero_shot:ZeroShot",
    }
    baselines = ("chance",)

    def has_inputs(self, data: Dataset) -> np.ndarray:
        return ~np.any([data.lacks(name) for name in data.features], axis=0)

    def review(self, data: Dataset, folds: list[Fold], models: list[type[Estimator]]) -> list[str]:
        if len(data.features) != 2:
            raise MmflowError(
                f"`retrieve` needs two inputs, and the dataset has {', '.join(data.features)}. "
                "Name two under its `features`."
            )
        return []

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """The embeddings themselves are not kept, since they would fill hundreds of megabytes."""
        embedded = [prediction["embeddings"] for prediction in predict(rows)]
        points = {name: np.array([each[name] for each in embedded]) for name in data.features}
        by_direction = {}
        for direction, (query, candidate) in _directions(data).items():
            identities = (input_identities(data, name)[rows] for name in (query, candidate))
            by_direction[direction] = ranks_of(points[query], points[candidate], *identities)
        by_row = zip(*by_direction.values(), strict=True)
        return [{"ranks": dict(zip(by_direction, ranks, strict=True))} for ranks in by_row]

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        return {
            f"{direction}_recall_{k}": recall(direction, k)
            for direction in _directions(data)
            for k in _RECALL_AT
        }


def _directions(data: Dataset) -> dict[str, tuple[str, ...]]:
    """By name, each pair of the input that asks and the one that is found. A text asks first."""
    names = sorted(data.features, key=lambda name: modality_of(name, data.features[name]) != "text")
    return {"_to_".join(pair): pair for pair in itertools.permutations(names, 2)}
