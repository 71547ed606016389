"""Batches for the networks that classify: a vector for each input, and the classes."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.classify.labels import Labels
from mmflow.tasks.classify.vectors import (
    VectorSettings,
    check_size,
    dense_blocks,
    sparse_blocks,
    spread,
    survey_vectors,
)
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts


def survey_standardized(config: VectorSettings, data: Dataset, rows: Rows) -> Facts:
    """Return what `survey_vectors` does, with each vector's size, and dense ones' statistics."""
    facts = survey_vectors(config, data, rows)
    sizes = {name: block.shape[1] for name, block in sparse_blocks(facts, data, rows[:1]).items()}
    for name, block in dense_blocks(config, facts, data, rows).items():
        facts[f"{name}_mean"], facts[f"{name}_scale"] = block.mean(0, np.float32), spread(block)
        sizes[name] = block.shape[1]
    return facts | {"sizes": {name: sizes[name] for name in facts["modalities"]}}


class VectorCollator(Collator):
    """Gives (batch, size) under the name of each input that the dataset has, and `the classes`.

    Dense inputs are standardised. The classes' key has a space, so that no input can have it.
    """

    def __init__(self, config: Any, facts: Facts) -> None:
        self._config, self._facts, self._labels = config, facts, Labels(facts)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        facts = self._facts
        if not (present := [name for name in facts["sizes"] if name in data.features]):
            return {}
        config = self._config.model_copy(update={"modalities": present})
        vectors = dense_blocks(config, facts, data, rows)
        for name, block in vectors.items():
            check_size(block.shape[1], facts["sizes"][name])
            vectors[name] = (block - facts[f"{name}_mean"]) / facts[f"{name}_scale"]
        for name, sparse in sparse_blocks(facts, data, rows).items():
            vectors[name] = sparse.toarray()
        return {name: torch.from_numpy(vector).float() for name, vector in vectors.items()}

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        classes = torch.from_numpy(self._labels.encode(data, rows))
        if not self._labels.multiple and (classes < 0).any():
            raise MmflowError(
                "The `init_from` model lacks some of these classes. Train from scratch."
            )
        return {"the classes": classes.float() if self._labels.multiple else classes}


def class_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy of (batch, classes) logits, which is binary for several labels."""
    classes = batch["the classes"]
    if classes.ndim == 2:
        return F.binary_cross_entropy_with_logits(logits, classes)
    return F.cross_entropy(logits, classes)
