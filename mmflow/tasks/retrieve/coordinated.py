"""Coordinated representations that learn from pairs alone."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Fraction
from mmflow.models import coordinated


class PairTraining(coordinated.CoordinatedTraining):
    """A contrastive loss learns from the other rows of a batch, so its batches are large."""

    epochs: PositiveInt = 15
    batch_size: PositiveInt = 256
    lr: PositiveFloat = 1e-3


class Coordinated(coordinated.Coordinated):
    """Has defaults that suit linear projections of pretrained features."""

    class Config(coordinated.Coordinated.Config):
        width: PositiveInt = 256
        hidden: PositiveInt | None = None
        dropout: Fraction = 0.3
        constraint: Literal["contrastive", "triplet", "ranking", "reconstruction"] = "contrastive"
        temperature: PositiveFloat = 0.1
        regularization: NonNegativeFloat = 0
        train: PairTraining = PairTraining()
