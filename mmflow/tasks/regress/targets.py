"""What is predicted: one number for each example, or several."""

import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.data.tables import Table
from mmflow.training.model import Facts, Prediction

RegressionLoss = Literal["squared", "absolute", "concordance"]


def target_column(data: Dataset) -> str:
    """Return `targets`, or `label` for a dataset that has only labels."""
    return "label" if data.has("label").any() and not data.has("targets").any() else "targets"


def target_names(data: Dataset) -> list[str]:
    """Return the name of each target."""
    if target_column(data) == "label":
        return ["label"]
    if names := data.manifest.get("targets"):
        return names
    count = max(map(len, data.table["targets"].drop_null()[:1].to_pylist()), default=1)
    return [str(number) for number in range(count)]


def target_values(data: Dataset, rows: Rows) -> np.ndarray:
    """Return (rows, targets) as float64, with NaN for a gap. Every row must have some target."""
    if target_column(data) == "targets":
        return np.array(data.values("targets", rows), float).reshape(-1, len(target_names(data)))
    labels = pa.table({"label": pa.array(data.values("label", rows), pa.large_string())})
    try:
        return Table(Path(), labels, rows).numbers("label")[:, None]
    except MmflowError:
        raise MmflowError(
            "`regress` needs numbers, and some labels are none. Name the column of numbers with "
            "`columns: {target: NAME}`, or use `task: classify`."
        ) from None


def survey_targets(data: Dataset, rows: Rows) -> Facts:
    """Return the targets' `column` and names, with their means and deviations in these rows."""
    values, names = target_values(data, rows), target_names(data)
    for name in np.array(names)[np.isnan(values).all(axis=0)]:
        raise MmflowError(f"No training example has a value for {name}. Take it out of `target`.")
    deviation = np.nanstd(values, axis=0)
    return {
        "column": target_column(data),
        "target_names": names,
        "target means": np.nanmean(values, axis=0),
        "target scales": np.where(deviation > 0, deviation, 1),
    }


class Scale:
    """Targets to standard scores and back, given the facts of `survey_targets`."""

    def __init__(self, facts: Facts) -> None:
        self.names: list[str] = facts["target_names"]
        self._means, self._scales = facts["target means"], facts["target scales"]

    def standardized(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, targets) in deviations from the training mean."""
        return (values - self._means) / self._scales

    def restored(self, scores: np.ndarray) -> np.ndarray:
        """Return (rows, targets) in the targets' own units."""
        return scores * self._scales + self._means

    def predictions(self, values: np.ndarray) -> list[Prediction]:
        """Give each row of (rows, targets) as its `value`, or as `values` by their names."""
        decimals = 7 - np.floor(np.log10(self._scales)).astype(int)
        pairs = zip(values.astype(float).T, decimals, strict=True)
        rows = np.transpose([column.round(places) for column, places in pairs]).tolist()
        if len(self.names) == 1:
            return [{"value": value} for (value,) in rows]
        return [{"values": dict(zip(self.names, row, strict=True))} for row in rows]


def concordance_gains(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return (targets,): how far to stretch predictions about their mean for the best concordance.

    That is until they vary as much as the truth does. Both arguments are (rows, targets).
    """
    with warnings.catch_warnings(action="ignore"):
        spread = np.nanstd(np.where(np.isnan(true), np.nan, predicted), axis=0)
        return np.where(spread > 1e-6, np.nanstd(true, axis=0) / spread, 1)
