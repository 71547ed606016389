"""Temporal cycle-consistency (Dwibedi et al., 2019).

From step i of u, go to its soft nearest neighbour in v, and from there back to u:

    alpha = softmax_j(-|u_i - v_j|²)    ṽ = Σ alpha_j v_j    beta = softmax_k(-|ṽ - u_k|²)

The loss asks beta to come back to i. As in the authors' code, distances are divided by the
embedding's size and a temperature, and steps are placed by their time from 0 to 1.
"""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from mmflow.core.settings import Fraction, Settings
from mmflow.ops.soft_warping import squared_distances
from mmflow.tasks.alignment.learned import Learned
from mmflow.training.model import Facts

_FIRST_SCALE = 0.03  # of the last layer's random weights


class CycleSettings(Settings):
    """The keys of the cycle-consistency loss."""

    loss: Literal["regression", "classification"] = "regression"
    temperature: PositiveFloat = 0.1
    variance_weight: NonNegativeFloat = 0.001  # λ
    variance_floor: PositiveFloat = 1e-4
    label_smoothing: Fraction = 0.1


def similarity(u: Tensor, v: Tensor, temperature: float) -> Tensor:
    """Return (pairs, u's steps, v's steps) logits, from (pairs, steps, size) embeddings."""
    return -squared_distances(u, v) / (u.shape[2] * temperature)


def cycle_loss(u: Tensor, v: Tensor, times: Tensor, settings: CycleSettings) -> Tensor:
    """u and v are (pairs, steps, size), and `times` are u's."""
    alpha = similarity(u, v, settings.temperature).softmax(dim=2)
    logits = similarity(alpha @ v, u, settings.temperature)
    if settings.loss == "classification":
        start = torch.arange(u.shape[1], device=u.device).expand(len(u), -1)
        return F.cross_entropy(logits.mT, start, label_smoothing=settings.label_smoothing)
    beta = logits.softmax(dim=2)
    mean = (beta * times[:, None]).sum(dim=2)
    variance = (beta * (times[:, None] - mean[..., None]).square()).sum(dim=2)
    variance = variance + settings.variance_floor
    return ((times - mean).square() / variance + settings.variance_weight * variance.log()).mean()


class Tcc(Learned):
    """Learns embeddings in which each step's cycle through another clip comes back to it."""

    class Config(Learned.Config, CycleSettings):
        # Of the epochs, which use the regression even if `loss` is the classification.
        regression_first: Fraction = 0.5

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        # Random embeddings that lie far apart make every cycle sure of a wrong step. The loss then
        # starts out huge, and training keeps to those chance matches.
        last_layer: Any = self.encoder.head[-1]
        last_layer.weight.data *= _FIRST_SCALE

    def pair_loss(self, embeddings: Tensor, times: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # To the classification all misses are alike, so from a random start it settles for cycles
        # through chance matches. The regression first puts neighbouring moments near each other.
        settings = self.config
        if self.epoch < settings.regression_first * settings.train.epochs:
            settings = settings.model_copy(update={"loss": "regression"})
        return cycle_loss(embeddings[a], embeddings[b], times[a], settings)
