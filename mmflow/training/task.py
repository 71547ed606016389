"""The task contract: what is predicted, and how it is scored."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mmflow.core.code import load_class, user_file
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.features import Feature
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.measurement import Measurement, scores_of
from mmflow.evaluation.metrics import Metric, Record, Records, with_measures
from mmflow.evaluation.splits import Fold, Splitter
from mmflow.training.model import Estimator, Features, Needs, Predict, Prediction, Validation
from mmflow.training.presentation import Illustrator, Presenter


class Task:
    """A kind of problem. A subclass defines `target` and `metrics`.

    Every score comes about in three steps. `test` runs a model, `records` adds the truth to what it
    gave, and each of `metrics` is a function of those records.

    Args:
        metric: The main metric, as a name among `metrics` or a reference to a user's. It picks
            epochs and settings, and ranks models. By default it is the first of `metrics`.
        further_metrics: References to more of the user's metrics, which are only reported.
    """

    models: ClassVar[Mapping[str, str]] = {}  # name: reference
    presets: ClassVar[Mapping[str, dict[str, Any]]] = {}  # name: settings that it stands for
    baselines: ClassVar[tuple[str, ...]] = ()  # trivial models, which join every experiment
    components: ClassVar[tuple[str, ...]] = ()  # models that only serve others, and are not ranked
    roles: ClassVar[Mapping[str, str]] = {}  # name: a further "baseline", or a "ceiling"
    needs: ClassVar[Needs] = {}
    splitter: ClassVar[type[Splitter]] = Splitter
    target_role: ClassVar[str | None] = None  # a manifest's name for the target, if it differs
    caveats: ClassVar[tuple[str, ...]] = ()  # shown with every table of its scores
    # Classes, or references to them, which are imported only when they are needed.
    illustrator: ClassVar[str | type[Illustrator]] = Illustrator
    presenter: ClassVar[str | type[Presenter] | None] = None  # adds to `mmflow predict`

    class Options(Settings):
        """Each field is a further key of an experiment with this task, and comes in `options`."""

    def __init__(self, metric: str | None = None, further_metrics: Sequence[str] = ()) -> None:
        self.metric = metric
        self.options: Any = self.Options()
        references = (name for name in (metric, *further_metrics) if name and user_file(name))
        self._users_metrics = {_name_of(name): load_class(name, Metric)() for name in references}

    def target(self, data: Dataset) -> str | None:
        """The column that holds the truth. None if the task makes its own tests of the inputs."""
        return None

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """Run a model on test rows. Override it for a test that is more than a prediction.

        Args:
            model: The trained model.
            data: The dataset.
            rows: The examples to test on.
            predict: Gives the model's predictions for rows. Several workers may share that work.

        Returns:
            JSON for each row.
        """
        predictions = predict(rows)
        return with_measures(predictions, model.diagnose(data, rows, predictions))

    def test_in_conditions(
        self,
        model: Any,
        data: Dataset,
        rows: Rows,
        predict: Callable[[Dataset, Rows], list[Prediction]],
    ) -> dict[str, list[Prediction]]:
        """Repeat a final test on changed inputs, such as noisy ones. Each change has a name.

        The arguments and the lists are those of `test`, but `predict` takes any dataset.
        """
        return {}

    def check_features(self, features: Features) -> None:
        """Raise `MmflowError` if its `options` cannot work on a dataset with these features."""

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        """What `test` gave for each row, with its `truth`: the lines of predictions.jsonl."""
        column = self.target(data)
        truths = data.values(column, rows) if column else [None] * len(rows)
        pairs = zip(truths, predictions, strict=True)
        return [{"truth": truth, **prediction} for truth, prediction in pairs]

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        """The metrics of one model's records, by name, with the usual main one first.

        Given no records, it returns those that every model of the task has on this dataset.
        """
        raise NotImplementedError

    def class_scores(self, records: Records, seeds: int) -> dict[str, dict[str, Any]]:
        """For a task with classes, each one's scores, given the records of so many seeds."""
        return {}

    def evaluate(
        self, model: Estimator, data: Dataset, rows: Rows, predict: Predict | None = None
    ) -> list[Record]:
        """Test a model on some rows, and return their records."""
        predictions = self.test(model, data, rows, predict or partial(model.predict, data))
        return self.records(data, rows, predictions)

    def ordered_metrics(
        self, data: Dataset, records: Records, kind: type[Estimator] | None = None
    ) -> dict[str, Metric]:
        """The same as `metrics`, with the user's, and with the experiment's main metric first.

        A model whose class `kind` is a component has only its own metrics.
        """
        metrics = dict(self.metrics(data, records))
        if kind and self.is_component(kind):
            return metrics
        metrics |= self._users_metrics
        main = _name_of(self.metric or "")
        return {main: metrics[main]} | metrics if main in metrics else metrics

    def measure(
        self, data: Dataset, *records_by_seed: Records, kind: type[Estimator] | None = None
    ) -> dict[str, Measurement]:
        """Every metric of the records of one model, of class `kind`, with the main metric first."""
        metrics = self.ordered_metrics(data, records_by_seed[0], kind)
        return {name: Measurement.of(metric, *records_by_seed) for name, metric in metrics.items()}

    def validate(
        self, model: Estimator, data: Dataset, rows: Rows, predict: Predict | None = None
    ) -> Validation:
        """Test a model on some rows, and return its scores."""
        records = self.evaluate(model, data, rows, predict)
        measurements = self.measure(data, records, kind=type(model))
        main = next(iter(measurements.values()))
        return Validation(scores_of(measurements), main.metric.lower_is_better)

    def main_metric(self, data: Dataset) -> tuple[str, Metric]:
        """The main metric, with its name. Raises if the task has no such metric on this dataset."""
        metrics = self.ordered_metrics(data, [])
        if self.metric and _name_of(self.metric) not in metrics:
            raise MmflowError(
                f"{self.metric!r} is unknown for this task and dataset. "
                f"{suggest(self.metric, metrics)} Your own metric is named as my_file.py:Name."
            )
        return next(iter(metrics.items()))

    def is_component(self, kind: type[Estimator]) -> bool:
        """Whether a model's class is, or derives from, one of the `components`."""
        classes = (load_class(self.models[name], Estimator) for name in self.components)
        return issubclass(kind, tuple(classes))

    def has_inputs(self, data: Dataset) -> np.ndarray:
        """(rows,), true for those that lack none of the inputs that the task needs."""
        complete = np.ones(len(data), bool)
        for name in self.needs:
            complete &= ~data.lacks(name)
        return complete

    def has_target(self, data: Dataset) -> np.ndarray:
        """(rows,), true for those whose truth is known, or for all if the task needs none."""
        column = self.target(data)
        return data.has(column) if column else np.ones(len(data), bool)

    def usable(self, data: Dataset) -> np.ndarray:
        """(rows,), true for those that can be trained on and scored."""
        return self.has_target(data) & self.has_inputs(data)

    def unlabelled(self, data: Dataset) -> Rows:
        """The dataset's own rows that can be predicted, and have no truth to be scored by."""
        is_unlabelled = ~self.has_target(data) & self.has_inputs(data)
        return np.flatnonzero(is_unlabelled[: data.own_size])

    def require_targets(self, data: Dataset, where: str) -> None:
        """Refuse a dataset in which no example has its truth."""
        if not self.has_target(data).any():
            role = self.target_role or self.target(data)
            raise MmflowError(
                f"{where}: no example has any {role}. Fill it in. In a manifest, name its column "
                f"with `columns: {{{role}: NAME}}`."
            )

    def review(self, data: Dataset, folds: list[Fold], models: list[type[Estimator]]) -> list[str]:
        """Before any fit, refuse targets that would make scores meaningless. Returns notes.

        It may read only the listed columns, since `mmflow check` calls it without features.
        """
        return []

    def prompts(self, model: Estimator) -> tuple[str, ...]:
        """The names of texts, such as a question, that `predict` needs beside each input."""
        return ()

    def with_prompts(self, examples: Dataset, prompts: list[dict[str, str]]) -> Dataset:
        """The dataset that a model predicts, given raw inputs' features and each one's prompts."""
        return examples

    def export(self, model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
        """Write a model as an ONNX file, given the feature of each of its inputs."""
        raise MmflowError(
            "This model's task has no ONNX export. Classifiers, regressors and CTC models have."
        )


def _name_of(metric: str) -> str:
    """A built-in metric's own name, or `worst_class` for my_file.py:WorstClass."""
    if not user_file(metric):
        return metric
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", metric.rpartition(":")[2]).lower()
