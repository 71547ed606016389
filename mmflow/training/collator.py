"""Collating: turning rows of a dataset into a batch of tensors."""

from typing import Any, ClassVar

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows

Batch = dict[str, torch.Tensor]


class Collator:
    """Makes a model's batches. On a GPU it runs in threads, a few steps ahead of the model."""

    declined: ClassVar[dict[str, Any]] = {}  # the prediction for a row that it does not accept

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """What the model is given, in training and in prediction. It draws nothing at random."""
        return {}

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """What only the loss may see. It draws nothing at random."""
        return {}

    def begin_training(self, rows: Rows) -> None:
        """Is told the training rows, which are the only ones that `augment` may draw on."""

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """The training batch: the rows' inputs and targets, with any random crops or partners."""
        return batch

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), each one's size. Rows of similar size share a batch, which saves padding."""
        return np.ones(len(rows))

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), true for those that it can make inputs of."""
        return np.ones(len(rows), bool)

    def visible(self, data: Dataset, training: bool) -> Dataset:
        """The dataset without any annotations that the model must not see."""
        return data


def to_device(batch: Batch, device: torch.device) -> Batch:
    """The same batch on a device."""
    return {name: value.to(device, non_blocking=True) for name, value in batch.items()}
