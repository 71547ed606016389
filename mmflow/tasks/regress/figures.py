"""Pictures of a regressor: its predictions against the truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmflow.core.figures import new_figure, shorten
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.tasks.regress.baseline import TrainingMean
from mmflow.tasks.regress.targets import target_names, target_values
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator

_POINTS = 2_000
_TARGETS = 3


class RegressFigures(Illustrator):
    """A scatter plot for each of the first few targets."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Figure]]:
        if isinstance(model, TrainingMean):
            return
        names, shown = target_names(data)[:_TARGETS], evenly_spaced(len(rows), _POINTS)
        figure, panels = new_figure(columns=len(names), height=3, width=3.2 * len(names))
        truths = target_values(data, rows[shown]).T
        for panel, name, true in zip(panels, names, truths, strict=False):
            chosen = (predictions[position] for position in shown)
            predicted = [
                each["value"] if "value" in each else each["values"][name] for each in chosen
            ]
            panel.scatter(true, predicted, s=6, alpha=0.5, linewidths=0)
            centre = np.nanmean(true)
            panel.axline((centre, centre), slope=1, color="grey", linewidth=0.8)
            panel.set(xlabel="true", ylabel="predicted", title=shorten(name, 30))
        yield "predictions", figure
