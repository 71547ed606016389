"""Linear regression on standardised targets. With the defaults, it is ridge regression."""

from functools import partial

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.models import losses
from mmflow.models.linear import LinearModel
from mmflow.models.linear_solver import Targets
from mmflow.ops.neighbours import Vectors
from mmflow.tasks.regress.targets import (
    RegressionLoss,
    Scale,
    concordance_gains,
    survey_targets,
    target_values,
)
from mmflow.training.model import Facts, Prediction


class Linear(LinearModel):
    """The line of the best concordance is that of least squares, stretched about the mean."""

    class Config(LinearModel.Config):
        loss: RegressionLoss = "squared"

    shares_folds = False

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        return survey_targets(data, rows)

    def solver_targets(self, data: Dataset, rows: Rows) -> Targets:
        values = torch.tensor(Scale(self.facts).standardized(target_values(data, rows))).float()
        stages: list[losses.Loss] = [losses.squared]
        if self.config.loss == "absolute":
            stages = [partial(losses.absolute, rounding=each) for each in losses.ROUNDINGS]
        return Targets(values, values.shape[1], stages)

    def calibrate(self, vectors: Vectors, targets: Targets) -> None:
        if self.config.loss == "concordance":
            gains = concordance_gains(self.scores(vectors), targets.encoded.numpy())
            self.facts["weights"] = self.facts["weights"] * gains[:, None].astype(np.float32)

    def estimates_from(self, scores: np.ndarray) -> np.ndarray:
        return Scale(self.facts).restored(scores)

    def decide(self, estimates: np.ndarray, data: Dataset, rows: Rows) -> list[Prediction]:
        return Scale(self.facts).predictions(estimates)
