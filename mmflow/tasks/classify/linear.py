"""Linear classifiers, with the softmax, logistic, hinge or squared loss."""

from functools import partial
from typing import Literal

import numpy as np
import scipy.special
import torch
from pydantic import PositiveFloat

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.models import losses
from mmflow.models.linear import LinearModel
from mmflow.models.linear_solver import Targets
from mmflow.tasks.classify.labels import ClassWeights, Labels, survey_labels, words_of
from mmflow.training.model import Facts, Prediction

SQUARED_TO_LOGITS = 8  # roughly. Only `stacking` takes these, and fits a factor of its own


class Linear(LinearModel):
    """Has an output for each class. Logistic regression on two classes has only one."""

    class Config(LinearModel.Config):
        # By default softmax, or logistic where an example can have several labels.
        loss: Literal["softmax", "logistic", "hinge", "squared"] | None = None
        margin: PositiveFloat = 1  # the hinge's Δ
        class_weights: ClassWeights = None

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        return survey_labels(data, rows)

    def solver_targets(self, data: Dataset, rows: Rows) -> Targets:
        labels, loss, margin = Labels(self.facts), self.config.loss, self.config.margin
        encoded, count = torch.from_numpy(labels.encode(data, rows)), len(labels.classes)
        if labels.multiple and loss not in (None, "logistic"):
            raise MmflowError(
                f"Examples have several labels, so `loss` cannot be {loss}. Use logistic."
            )
        if loss == "hinge":
            roundings = [margin * rounding for rounding in losses.ROUNDINGS]
            hinges = [partial(losses.hinge, margin=margin, rounding=each) for each in roundings]
            return Targets(encoded, count, hinges)
        if loss == "squared":
            return Targets(encoded, count, [losses.squared])
        if labels.multiple or (loss == "logistic" and count != 2):
            return Targets(encoded, count, [losses.logistic])
        if loss == "logistic":
            return Targets(encoded[:, None] == 1, 1, [losses.logistic])
        return Targets(encoded, count, [losses.softmax])

    def item_weights(
        self, weights: np.ndarray, targets: Targets, data: Dataset, rows: Rows
    ) -> np.ndarray:
        labels = Labels(self.facts)
        if labels.column == "tags":
            weights = np.repeat(weights, data.arrays("terms").lengths[rows])
        if not self.config.class_weights:
            return weights
        if labels.multiple:
            raise MmflowError(
                "`linear` has no `class_weights` for examples with several labels. Use `mlp`."
            )
        classes = targets.encoded.long().numpy().ravel()
        counts = np.bincount(classes, weights, len(labels.classes))
        return weights * labels.weights(self.config.class_weights, counts)[classes]

    def estimates_from(self, scores: np.ndarray) -> np.ndarray:
        labels = Labels(self.facts)
        if self.config.loss == "logistic" and not labels.multiple:
            if scores.shape[1] < len(labels.classes):
                scores = np.hstack([-scores, scores])
            scores = scipy.special.log_expit(scores)
        if self.config.loss == "squared":
            scores = SQUARED_TO_LOGITS * scores
        return labels.probabilities(scores)

    def decide(self, estimates: np.ndarray, data: Dataset, rows: Rows) -> list[Prediction]:
        labels, words = Labels(self.facts), words_of(data, rows)
        if self.config.loss in ("hinge", "squared"):  # their scores are no true probabilities
            return labels.name(estimates.argmax(axis=1), None, words)
        return labels.decide(estimates, words)
