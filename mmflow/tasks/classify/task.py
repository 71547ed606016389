"""Classification: its models and metrics."""

import itertools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.data.features import Feature
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import (
    BalancedAccuracy,
    MacroF1,
    Mean,
    Metric,
    Ratio,
    Record,
    Records,
    WeightedF1,
)
from mmflow.evaluation.splits import Fold
from mmflow.models.ranks import directions_in, ranks_of, recall
from mmflow.tasks.classify.labels import marks_spans, target_column
from mmflow.tasks.classify.metrics import LabelMacroF1, MacroRocArea, class_scores
from mmflow.tasks.classify.names import MODELS
from mmflow.tasks.classify.review import refuse_measurements, unknown_test_labels
from mmflow.training.model import Estimator, Prediction
from mmflow.training.task import Task

_RECALL_AT = (1, 10)


class Classify(Task):
    """Classifying examples or their words.

    A record holds the `truth`, and the predicted `label`, `labels` or `tags`.
    """

    models = MODELS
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
        if not (records and "embeddings" in records[0]):
            return records
        for record in records:
            record["ranks"] = {}
        pairs = [record for record in records if len(record["embeddings"]) == 2]
        for query, candidate in itertools.permutations(pairs[0]["embeddings"] if pairs else ()):
            points = (
                np.array([p["embeddings"][name] for p in pairs]) for name in (query, candidate)
            )
            own = np.arange(len(pairs))  # only an example's own other half is right
            for record, rank in zip(pairs, ranks_of(*points, own, own), strict=True):  # type: ignore[call-arg]
                record["ranks"][f"{query}_to_{candidate}"] = rank
        return records

    def class_scores(self, records: Records, seeds: int) -> dict[str, dict[str, Any]]:
        return {} if "tags" in records[0] else class_scores(records, seeds)

    def export(self, model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
        from mmflow.models.onnx.file import write_onnx
        from mmflow.tasks.classify.export import ClassifierGraph

        graph = ClassifierGraph(model, features)
        write_onnx(graph, {"classes": model.facts["classes"]}, file)

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        column = target_column(data)
        metrics: dict[str, Metric] = {}
        if column == "label":
            metrics["accuracy"] = Mean(lambda record: record["label"] == record["truth"])
            metrics |= {"macro_f1": MacroF1(), "balanced_accuracy": BalancedAccuracy()}
            metrics |= {"weighted_f1": WeightedF1(), "roc_auc": MacroRocArea()}
        elif column == "labels":
            metrics["f1"] = Ratio(lambda record: _f1(set(record["truth"]), set(record["labels"])))
            metrics["accuracy"] = Mean(lambda record: set(record["labels"]) == set(record["truth"]))
            metrics |= {"macro_f1": LabelMacroF1(), "roc_auc": MacroRocArea()}
        else:
            if marks_spans(data.table["tags"].combine_chunks().flatten().unique().to_pylist()):
                metrics["f1"] = Ratio(_entity_f1)
            metrics["accuracy"] = Ratio(_right_tags)
        for direction in directions_in(records):
            metrics |= {f"{direction}_recall_{k}": recall(direction, k) for k in _RECALL_AT}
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
