"""Batches of named inputs: a standardised vector for each, or else what its encoder takes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.models.encoded_input import EncodedInput
from mmflow.models.vectors import (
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


class InputCollator(Collator):
    """Gives each input that the dataset has under its name, and (batch,) `NAME is present`.

    An input without an encoder is (batch, size), with zeros in the rows that lack it. Any other key
    has a space in it, which no input's name can have.

    Args:
        config: The model's settings.
        facts: The model's, with those of `survey_standardized`.
        encoded: The inputs that have an encoder.
        targets: Gives what only the loss may see.
    """

    def __init__(
        self,
        config: Any,
        facts: Facts,
        encoded: Sequence[EncodedInput],
        targets: Callable[[Dataset, Rows], Batch],
    ) -> None:
        self._facts, self._targets = facts, targets
        self._encoded = {each.name: each for each in encoded}
        self._alone = {
            name: config.model_copy(update={"modalities": [name]}) for name in facts["sizes"]
        }

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        batch = {}
        for name in filter(data.features.__contains__, self._facts["modalities"]):
            is_present = ~data.lacks(name)[rows]
            batch[f"{name} is present"] = torch.from_numpy(is_present)
            if name in self._encoded:
                batch |= self._encoded[name].collate(data, rows[is_present])
                continue
            vectors = np.zeros((len(rows), self._facts["sizes"][name]), np.float32)
            if is_present.any():
                vectors[is_present] = self._vectors(data, name, rows[is_present])
            batch[name] = torch.from_numpy(vectors)
        return batch

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        return self._targets(data, rows)

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        given = (each for name, each in self._encoded.items() if name in data.features)
        return sum((each.lengths(data, rows) for each in given), np.ones(len(rows)))

    def _vectors(self, data: Dataset, name: str, rows: Rows) -> np.ndarray:
        facts = self._facts
        if f"{name}_mean" not in facts:
            return sparse_blocks(facts | {"modalities": [name]}, data, rows)[name].toarray()
        block = dense_blocks(self._alone[name], facts, data, rows)[name]
        check_size(block.shape[1], facts["sizes"][name])
        return (block - facts[f"{name}_mean"]) / facts[f"{name}_scale"]
