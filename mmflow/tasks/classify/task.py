"""Classification: its models and metrics."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import (
    BalancedAccuracy,
    MacroF1,
    Mean,
    Metric,
    Ratio,
    Record,
    Records,
)
from mmflow.evaluation.splits import Fold
from mmflow.tasks.classify.labels import marks_spans, target_column
from mmflow.tasks.classify.review import refuse_measurements, unknown_test_labels
from mmflow.training.model import Estimator, Prediction
from mmflow.training.task import Task

_RECALL_AT = (1, 10)
_SIMILARITIES_AT_ONCE = 1 << 24


class Classify(Task):
    """Classifying examples or their words.

    A record holds the `truth`, and the predicted `label`, `labels` or `tags`.
    """

    models = {
        "coordinated": "mmflow.tasks.classify.coordinated:Coordinated",
        "knn": "mmflow.tasks.classify.knn:Knn",
        "linear": "mmflow.tasks.classify.linear:Linear",
        "mlp": "mmflow.tasks.classify.mlp:Mlp",
        "most_frequent": "mmflow.tasks.classify.baseline:MostFrequent",
    }
    baselines = ("most_frequent",)
    illustrator = "mmflow.tasks.classify.figures:ClassifyFigures"

    def target(self, data: Dataset) -> str:
        return target_column(data)

    def review(self, data: Dataset, folds: list[Fold], models: list[type[Estimator]]) -> list[str]:
        if target_column(data) != "label":
            return []
        retrieves = any(model.embeds for model in models)  # which means something without classes
        if not retrieves:
            refuse_measurements(data)
        return unknown_test_labels(data, folds, refuse=not retrieves)

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        """A model that embeds gets `ranks` too, for each direction of retrieval."""
        records = super().records(data, rows, predictions)
        if records and "embeddings" in records[0]:
            for direction, ranks in _ranks([record["embeddings"] for record in records]).items():
                for record, rank in zip(records, ranks.tolist(), strict=True):
                    record.setdefault("ranks", {})[direction] = rank
        return records

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        column = target_column(data)
        metrics: dict[str, Metric] = {}
        if column == "label":
            metrics["accuracy"] = Mean(lambda record: record["label"] == record["truth"])
            metrics |= {"macro_f1": MacroF1(), "balanced_accuracy": BalancedAccuracy()}
        elif column == "labels":
            metrics["f1"] = Ratio(lambda record: _f1(set(record["truth"]), set(record["labels"])))
            metrics["accuracy"] = Mean(lambda record: set(record["labels"]) == set(record["truth"]))
        else:
            if marks_spans(data.table["tags"].combine_chunks().flatten().unique().to_pylist()):
                metrics["f1"] = Ratio(_entity_f1)
            metrics["accuracy"] = Ratio(_right_tags)
        for direction in records[0].get("ranks", ()) if records else ():
            metrics |= {f"{direction}_recall_{k}": _recall(direction, k) for k in _RECALL_AT}
        return metrics


def spans(tags: list[str]) -> set[tuple[str, int, int]]:
    """Each entity's type, start and end. As in conlleval, a stray I- opens an entity."""
    found, kind, start = set(), None, 0
    for position, (previous, tag) in enumerate(itertools.pairwise(["O", *tags, "O"])):
        if not (tag[:2] in ("I-", "E-") and previous[:2] in ("B-", "I-") and tag[2:] == kind):
            if kind:
                found.add((kind, start, position))
            kind, start = tag[2:], position
    return found


def _f1(true: set[Any], predicted: set[Any]) -> tuple[int, int]:
    return 2 * len(true & predicted), len(true) + len(predicted)


def _entity_f1(record: Record) -> tuple[int, int]:
    return _f1(spans(record["truth"]), spans(record["tags"]))


def _right_tags(record: Record) -> tuple[int, int]:
    return sum(map(operator.eq, record["truth"], record["tags"])), len(record["truth"])


def _recall(direction: str, k: int) -> Metric:
    return Mean(lambda record: record["ranks"][direction] <= k)


def _ranks(embeddings: list[dict[str, list[float]]]) -> dict[str, np.ndarray]:
    """Where an example's own other half stands, from 1, among all those tested with it.

    Ties count against it, so that embeddings which have collapsed to a point score nothing.
    """
    spaces = {name: np.array([pair[name] for pair in embeddings]) for name in embeddings[0]}
    by_direction, step = {}, max(1, _SIMILARITIES_AT_ONCE // len(embeddings))
    for source, target in itertools.permutations(spaces):
        ranks = []
        for start in range(0, len(embeddings), step):
            similarity = spaces[source][start : start + step] @ spaces[target].T
            ranks.append((similarity >= similarity.diagonal(start)[:, None] - 1e-9).sum(axis=1))
        by_direction[f"{source}_to_{target}"] = np.concatenate(ranks)
    return by_direction
