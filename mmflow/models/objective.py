"""What a network predicts. A task gives the shared networks an objective of its own."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from mmflow.data.shards import Dataset, Rows
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction


class Objective(nn.Module):
    """The targets of a network, their loss, and the form of its predictions. This one has none.

    Args:
        config: The network's settings.
        facts: The network's, with those of `survey`.

    Attributes:
        outputs: How many values the network must give for an example.
    """

    outputs = 0

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__()
        self.config = config

    @staticmethod
    def survey(data: Dataset, rows: Rows) -> Facts:
        """What must be known of the training rows' targets."""
        return {}

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """The rows' targets, as `loss` takes them."""
        return {}

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The mean loss of (batch, outputs)."""
        raise NotImplementedError

    def estimates_from(self, outputs: np.ndarray) -> np.ndarray:
        """From (batch, outputs) to the probability of each class, or the value of each target."""
        raise NotImplementedError

    def decide(self, estimates: np.ndarray) -> list[Prediction]:
        """A prediction for each row of estimates."""
        raise NotImplementedError
