"""Coordinated representations that learn from pairs alone."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Fraction
from mmflow.models import coordinated


class PairTraining(coordinated.CoordinatedTraining):
    """A contrastive loss learns from the other rows of a batch, so its batches are large."""

    epochs: PositiveInt = 15
    batch_size: PositiveInt = 256
    weight_decay: NonNegativeFloat = 1


class Coordinated(coordinated.Coordinated):
    """Has defaults that suit linear projections of pretrained features."""

    class Config(coordinated.Coordinated.Config):
        width: PositiveInt = 512
        hidden: PositiveInt | None = None
        dropout: Fraction = 0.5
        constraint: Literal["contrastive", "triplet", "ranking", "reconstruction"] = "contrastive"
        temperature: PositiveFloat = 0.05
        regularization: NonNegativeFloat = 0
        train: PairTraining = PairTraining()
