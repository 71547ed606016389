"""What makes a network a regressor, and the base of your own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.core.settings import Settings
from mmflow.data.shards import Dataset, Rows
from mmflow.models.network import Network
from mmflow.models.objective import Objective
from mmflow.tasks.regress.targets import RegressionLoss, Scale, survey_targets, target_values
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction


class LossSettings(Settings):
    """The key that every network takes as a regressor."""

    loss: RegressionLoss = "squared"


class Regression(Objective):
    """A standard score for each target."""

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self._scale = Scale(facts)
        self.outputs = len(self._scale.names)

    @staticmethod
    def survey(data: Dataset, rows: Rows) -> Facts:
        return survey_targets(data, rows)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        scores = self._scale.standardized(target_values(data, rows))
        return {"the targets": torch.tensor(scores).float()}

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        is_known = ~batch["the targets"].isnan()
        targets = batch["the targets"].nan_to_num()
        if self.config.loss == "concordance":
            return 1 - concordance(outputs, targets, is_known).mean()
        errors = (outputs - targets) * is_known
        return (errors.abs() if self.config.loss == "absolute" else errors.square()).mean()

    def estimates_from(self, outputs: np.ndarray) -> np.ndarray:
        return self._scale.restored(outputs)

    def decide(self, estimates: np.ndarray) -> list[Prediction]:
        return self._scale.predictions(estimates)


class Regressor(Network):
    """A subclass builds its layers from `sizes` and `outputs`. `forward` gives standard scores."""

    class Config(Network.Config, LossSettings):
        pass

    objective_class = Regression


def concordance(predicted: Tensor, true: Tensor, is_known: Tensor) -> Tensor:
    """Return (targets,): Lin's concordance correlation within a batch of (rows, targets)."""
    weights = is_known / is_known.sum(dim=0).clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return (values * weights).sum(dim=0)

    covariance = mean((predicted - mean(predicted)) * (true - mean(true)))
    return 2 * covariance / (mean((predicted - true).square()) + 2 * covariance + 1e-8)
