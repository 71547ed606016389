"""Regression: its models and metrics."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from mmflow.data.features import Feature
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import (
    Average,
    Concordance,
    Metric,
    Pearson,
    Ratio,
    Record,
    Records,
    RootMeanSquare,
)
from mmflow.evaluation.splits import Fold
from mmflow.tasks.regress.names import MODELS
from mmflow.tasks.regress.targets import target_column, target_names, target_values
from mmflow.training.model import Estimator, Prediction
from mmflow.training.task import Task


class Regress(Task):
    """Predicting numbers.

    A record holds the `truth` and the predicted `value`. With several targets, it holds the `truth`
    and the `values` by their names, with null for a gap.
    """

    models = MODELS
    baselines = ("mean",)
    target_role = "target"
    illustrator = "mmflow.tasks.regress.figures:RegressFigures"

    def target(self, data: Dataset) -> str:
        return target_column(data)

    def review(self, data: Dataset, folds: list[Fold], models: list[type[Estimator]]) -> list[str]:
        for rows in folds[0].train, folds[0].test:
            target_values(data, rows)  # which refuses labels that are no numbers
        return []

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        names, records = target_names(data), []
        for row, prediction in zip(target_values(data, rows).tolist(), predictions, strict=True):
            known = [None if math.isnan(value) else value for value in row]
            truth = known[0] if len(names) == 1 else dict(zip(names, known, strict=True))
            records.append({"truth": truth, **prediction})
        return records

    def export(self, model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
        from mmflow.models.onnx.file import write_onnx
        from mmflow.tasks.regress.export import RegressorGraph

        graph = RegressorGraph(model, features)
        write_onnx(graph, {"targets": model.facts["target_names"]}, file)

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        """With several targets, each metric is their mean, and each target has its own too."""
        names = target_names(data)
        by_target = {name: _metrics_of(name) for name in names}
        if len(names) == 1:
            return by_target[names[0]]
        metrics: dict[str, Metric] = {
            metric: Average([own[metric] for own in by_target.values()])
            for metric in by_target[names[0]]
        }
        for name, own in by_target.items():
            suffix = re.sub(r"\W", "_", name)  # MLflow takes few marks
            metrics |= {f"{metric}_{suffix}": own[metric] for metric in own}
        return metrics


def pairs_in(record: Record, target: str) -> list[tuple[float, float]]:
    """Return the true and the predicted value of a target, or nothing if the truth has a gap."""
    if "value" in record:
        true, predicted = record["truth"], record["value"]
    else:
        true, predicted = record["truth"][target], record["values"][target]
    return [] if true is None else [(true, predicted)]


def _metrics_of(target: str) -> dict[str, Metric]:
    pairs = partial(pairs_in, target=target)

    def errors(record: Record, power: int) -> tuple[float, int]:
        found = pairs(record)
        return sum(abs(true - predicted) ** power for true, predicted in found), len(found)

    return {
        "mae": Ratio(partial(errors, power=1), unit="", lower_is_better=True),
        "pearson": Pearson(pairs),
        "ccc": Concordance(pairs),
        "rmse": RootMeanSquare(partial(errors, power=2)),
    }
