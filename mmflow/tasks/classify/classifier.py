"""What makes a network a classifier, and the base of your own."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Fraction, Settings
from mmflow.data.shards import Dataset, Rows
from mmflow.models.network import Network
from mmflow.models.objective import Objective
from mmflow.tasks.classify.labels import ClassWeights, Labels, survey_frequencies
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction


class ClassSettings(Settings):
    """The keys that every network takes as a classifier."""

    class_weights: ClassWeights = None
    label_smoothing: Fraction = 0


class CrossEntropy(Objective):
    """A logit for each class."""

    _class_weights: Tensor | None

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.labels, self.outputs = Labels(facts), len(facts["classes"])
        weights = None
        if config.class_weights == "balanced" and self.labels.multiple:
            shares = facts["shares"]  # a label's presence then weighs as much as its absence
            weights = torch.tensor(np.maximum(1 - shares, shares.min()) / shares).float()
        elif config.class_weights:
            weights = torch.tensor(self.labels.weights(config.class_weights, facts["shares"]))
            weights = weights.float()
        self.register_buffer("_class_weights", weights, persistent=False)

    @staticmethod
    def survey(data: Dataset, rows: Rows) -> Facts:
        return survey_frequencies(data, rows)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        classes = torch.from_numpy(self.labels.encode(data, rows))
        if self.labels.multiple:
            return {"the classes": classes.float()}
        if (classes < 0).any():
            raise MmflowError(
                "The `init_from` model lacks some of these classes. Train from scratch."
            )
        return {"the classes": classes}

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The cross-entropy, which is binary where an example can have several labels."""
        classes, smoothing = batch["the classes"], self.config.label_smoothing
        if self.labels.multiple:
            smoothed = classes * (1 - smoothing) + smoothing / 2
            weights = self._class_weights
            return F.binary_cross_entropy_with_logits(outputs, smoothed, pos_weight=weights)
        # torch's own mean would divide by each batch's weights, and so undo them in a small one.
        return F.cross_entropy(
            outputs, classes, self._class_weights, reduction="none", label_smoothing=smoothing
        ).mean()

    def estimates_from(self, outputs: np.ndarray) -> np.ndarray:
        return self.labels.probabilities(outputs)

    def decide(self, estimates: np.ndarray) -> list[Prediction]:
        return self.labels.decide(estimates)


class Classifier(Network):
    """A subclass builds its layers from `sizes` and `classes`, and gives logits in `forward`.

    Attributes:
        classes: The names of the classes, in the order of the logits.
    """

    class Config(Network.Config, ClassSettings):
        pass

    objective_class = CrossEntropy

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.classes: list[str] = facts["classes"]
