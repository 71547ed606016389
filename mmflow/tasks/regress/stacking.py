"""Stacking of regressors: a weighted sum of their predictions, about the training mean."""

from typing import Any

import numpy as np
from torch import Tensor

from mmflow.data.shards import Dataset, Rows
from mmflow.models import stacking
from mmflow.tasks.regress.names import MODELS
from mmflow.tasks.regress.targets import Scale, survey_targets, target_values
from mmflow.training.model import Facts, Prediction


class Stacking(stacking.Stacking):
    """A member's evidence is its prediction as a standard score."""

    member_classes = MODELS

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_targets(data, rows)
        return facts | {"outputs": len(facts["target_names"])}

    def evidence(self, estimates: np.ndarray, member_facts: Facts) -> np.ndarray:
        return Scale(self.facts).standardized(estimates)

    def encode_targets(self, data: Dataset, rows: Rows) -> np.ndarray:
        return Scale(self.facts).standardized(target_values(data, rows))

    def total_loss(self, evidence: Tensor, targets: Tensor) -> Tensor:
        """The negative log-likelihood of normal errors, whose variance is whatever fits best."""
        is_known = ~targets.isnan()
        errors = (evidence - targets.nan_to_num())[is_known]
        return len(errors) / 2 * (errors.square().mean() + 1e-9).log()

    def decide(self, evidence: np.ndarray) -> list[Prediction]:
        scale = Scale(self.facts)
        return scale.predictions(scale.restored(evidence))
