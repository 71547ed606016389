"""A multilayer perceptron on the vectors of all inputs."""

import itertools
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.models.head import Head, Steps
from mmflow.models.network import Network

MOVED_WEIGHTS = {name: f"layers.{name}" for name in ("projections", "head")}


class MlpSettings(Network.Config):
    """The keys of `mlp` in every task."""

    width: PositiveInt = 128
    layers: PositiveInt = 1  # hidden ones, counting the projections
    dropout: Fraction = 0.2


class MlpHead(Head):
    """Each input is projected and normalised on its own, so that a wide one drowns no other."""

    def __init__(self, config: Any, sizes: dict[str, int], outputs: int) -> None:
        super().__init__(config, sizes, outputs)
        width = config.width
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(size, width), nn.LayerNorm(width)) for size in sizes.values()
        )
        widths = [width * len(sizes)] + [width] * (config.layers - 1) + [outputs]
        self.head = nn.Sequential()
        for before, after in itertools.pairwise(widths):
            self.head.extend([nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(before, after)])

    def forward(self, inputs: Steps) -> Tensor:
        pairs = zip(self.projections, inputs.values(), strict=True)
        return self.head(torch.cat([project(steps[:, 0]) for project, (steps, _) in pairs], dim=1))
