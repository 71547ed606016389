"""The trivial regressor, which never looks."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.regress.targets import Scale, survey_targets
from mmflow.training.model import Facts, Model, Prediction


class TrainingMean(Model):
    """Always each target's mean over the training examples."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_targets(data, rows)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        scale = Scale(self.facts)
        return scale.predictions(scale.restored(np.zeros((len(rows), len(scale.names)))))
