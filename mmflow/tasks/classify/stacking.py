"""Stacking of classifiers: a weighted product of their probabilities."""

from typing import Any

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.models import stacking
from mmflow.tasks.classify.labels import Labels, survey_frequencies
from mmflow.tasks.classify.names import MODELS
from mmflow.training.model import Facts, Prediction

LEAST_PROBABILITY = 1e-5  # so that no member can veto a class


class Stacking(stacking.Stacking):
    """A member's evidence is how far its logits lie from those of the classes' frequencies."""

    member_classes = MODELS

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_frequencies(data, rows)
        if facts["column"] == "tags":
            raise MmflowError("`stacking` takes whole examples. For tags on words, use `linear`.")
        return facts | {"outputs": len(facts["classes"])}

    def evidence(self, estimates: np.ndarray, member_facts: Facts) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(member_facts["classes"])}
        columns = np.array([numbers.get(name, -1) for name in self.facts["classes"]])
        probabilities = np.where(columns >= 0, estimates[:, columns], 0)
        return self._logits(probabilities) - self._logits(self.facts["shares"])

    def encode_targets(self, data: Dataset, rows: Rows) -> np.ndarray:
        return Labels(self.facts).encode(data, rows)

    def total_loss(self, evidence: Tensor, targets: Tensor) -> Tensor:
        logits = evidence + torch.from_numpy(self._logits(self.facts["shares"]))
        if targets.ndim == 2:
            return F.binary_cross_entropy_with_logits(logits, targets.double(), reduction="sum")
        return F.cross_entropy(logits, targets, ignore_index=-1, reduction="sum")

    def decide(self, evidence: np.ndarray) -> list[Prediction]:
        labels = Labels(self.facts)
        return labels.decide(labels.probabilities(evidence + self._logits(self.facts["shares"])))

    def _logits(self, probabilities: np.ndarray) -> np.ndarray:
        clipped = probabilities.astype(float).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return scipy.special.logit(clipped) if Labels(self.facts).multiple else np.log(clipped)
