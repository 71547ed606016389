"""A multilayer perceptron on the vectors of all inputs."""

import itertools
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.models.network import Network
from mmflow.training.model import Facts


class Mlp(Network):
    """Each input is projected and normalised on its own, so that a wide one drowns no other."""

    class Config(Network.Config):
        width: PositiveInt = 128
        layers: PositiveInt = 1  # hidden ones, counting the projections
        dropout: Fraction = 0.2

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width = config.width
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(size, width), nn.LayerNorm(width))
            for size in self.sizes.values()
        )
        sizes = [width * len(self.sizes)] + [width] * (config.layers - 1) + [self.outputs]
        self.head = nn.Sequential()
        for before, after in itertools.pairwise(sizes):
            self.head.extend([nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(before, after)])

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        pairs = zip(self.projections, inputs.values(), strict=True)
        return self.head(torch.cat([project(vectors) for project, vectors in pairs], dim=1))
