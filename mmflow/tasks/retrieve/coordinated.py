"""Coordinated representations that learn from pairs alone."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows
from mmflow.models import coordinated
from mmflow.models.network import Network
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction


class PairTraining(coordinated.CoordinatedTraining):
    """A contrastive loss learns from the other rows of a batch, so its batches are large."""

    epochs: PositiveInt = 15
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 1


class Coordinated(Network):
    """Gives the `embeddings` of either input. Its defaults suit pretrained features."""

    class Config(coordinated.CoordinatedSettings):
        width: PositiveInt = 512
        hidden: PositiveInt | None = None
        dropout: Fraction = 0.5
        constraint: Literal["contrastive", "triplet", "ranking", "reconstruction"] = "contrastive"
        temperature: PositiveFloat = 0.05
        regularization: NonNegativeFloat = 0
        train: PairTraining = PairTraining()

    embeds = True
    moved_weights = coordinated.MOVED_WEIGHTS

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.space = coordinated.SharedSpace(config, self.sizes)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        coordinated.require_two_inputs(config, features)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return coordinated.has_both(self.sizes, data, rows)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        return super().targets(data, rows) | coordinated.partners(self.sizes, data, rows)

    def loss(self, batch: Batch) -> dict[str, Any]:
        vectors = self.vectors(batch)
        return self.space.loss_terms(vectors, self.space(vectors), batch)

    def infer(self, batch: Batch) -> list[Prediction]:
        return coordinated.embedding_predictions(self.space(self.vectors(batch)), batch)
