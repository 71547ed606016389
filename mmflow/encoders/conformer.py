"""The Conformer (Gulati et al., 2020): attention and convolution between two half-step MLPs."""

import math
from typing import Any, Literal, Self

import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, on_real_steps, strided


class Conformer(Encoder):
    """Convolutions that shorten the sequence, a dense layer, and then Conformer blocks."""

    class Config(EncoderSettings):
        width: int = pydantic.Field(144, ge=2, multiple_of=2)
        layers: PositiveInt = 4
        heads: PositiveInt = 4
        kernel: PositiveInt = 31  # outputs that each block's convolution looks across
        stride: Literal[1, 2, 4, 8] = 4  # steps for each output
        channels: PositiveInt = 32  # of the convolutions that shorten it
        dropout: Fraction = 0.1

        @pydantic.model_validator(mode="after")
        def _sizes_fit(self) -> Self:
            if self.width % self.heads:
                raise ValueError("`width` must be a multiple of `heads`. Change one of them.")
            if self.kernel % 2 == 0:
                raise ValueError(f"`kernel` must be odd, not {self.kernel}.")
            return self

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width, self.halvings = config.width, nn.ModuleList()
        channels, bands = 1, shape.size
        for _ in range(int(math.log2(config.stride))):
            self.halvings.append(nn.Conv2d(channels, config.channels, 3, 2, 1))
            channels, bands = config.channels, (bands + 1) // 2
        self.project = nn.Sequential(
            nn.Linear(channels * bands, self.width), nn.Dropout(config.dropout)
        )
        self.blocks = nn.ModuleList(ConformerBlock(config) for _ in range(config.layers))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return strided(lengths, self.config.stride)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        maps = values[:, None]  # (batch, channels, steps, bands)
        for halving in self.halvings:
            maps, lengths = halving(maps).relu(), strided(lengths, 2)
            maps = maps * frame_mask(lengths, maps.shape[2])[:, None, :, None]
        states = self.project(maps.transpose(1, 2).flatten(2))
        distances = _distance_encodings(states.shape[1], self.width, states.device)
        for block in self.blocks:
            states = block(states, lengths, distances)
        return states


class ConformerBlock(nn.Module):
    """Equation 1 of the paper. Each of its four modules normalises its own input."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.first_mlp, self.second_mlp = _mlp(config), _mlp(config)
        self.attention = _RelativeAttention(config)
        self.convolution = _Convolution(config)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, states: Tensor, lengths: Tensor, distances: Tensor) -> Tensor:
        """Change (batch, steps, width), given the encodings of the distances between steps."""
        states = states + self.first_mlp(states) / 2
        states = states + self.attention(states, lengths, distances)
        states = states + self.convolution(states, lengths)
        return self.norm(states + self.second_mlp(states) / 2)


def _mlp(config: Any) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(config.width),
        nn.Linear(config.width, 4 * config.width),
        nn.SiLU(),
        nn.Dropout(config.dropout),
        nn.Linear(4 * config.width, config.width),
        nn.Dropout(config.dropout),
    )


def _distance_encodings(steps: int, width: int, device: torch.device) -> Tensor:
    """(2 * steps - 1, width): sines and cosines in turn, of distances from 1 - steps upwards."""
    rates = 1e-4 ** (torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(1 - steps, steps, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)


class _RelativeAttention(nn.Module):
    """Transformer-XL's: a score has one term for the key's content, and one for its distance."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.project_distances = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(width))
        self.distance_bias = nn.Parameter(torch.zeros(width))
        self.output = nn.Sequential(nn.Linear(width, width), nn.Dropout(config.dropout))

    def forward(self, states: Tensor, lengths: Tensor, distances: Tensor) -> Tensor:
        batch, steps, width = states.shape
        queries, keys, values = self.project(self.norm(states)).chunk(3, dim=2)
        encodings = self._by_head(self.project_distances(distances)[None])
        by_distance = self._by_head(queries + self.distance_bias) @ encodings.mT
        places = torch.arange(steps, device=states.device)
        distance = (places[:, None] - places + steps - 1).expand(batch, self.heads, -1, -1)
        bias = by_distance.gather(3, distance) / math.sqrt(width // self.heads)
        bias = bias.masked_fill(~frame_mask(lengths, steps)[:, None, None], -1e4)
        queries, keys, values = map(self._by_head, [queries + self.content_bias, keys, values])
        attended = F.scaled_dot_product_attention(queries, keys, values, bias)
        return self.output(attended.transpose(1, 2).flatten(2))

    def _by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self.heads, -1)).transpose(1, 2)


class _Convolution(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width = config.width
        self.gate = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width, bias=False), nn.GLU()
        )
        # As a 2-D convolution it takes (batch, steps, width) without a copy, and runs faster.
        self.along_time = nn.Conv2d(
            width,
            width,
            (1, config.kernel),
            padding=(0, config.kernel // 2),
            groups=width,
            bias=False,
        )
        self.norm = nn.BatchNorm1d(width)
        self.output = nn.Sequential(
            nn.SiLU(), nn.Linear(width, width, bias=False), nn.Dropout(config.dropout)
        )

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        gated = self.gate(states).float() * frame_mask(lengths, states.shape[1])[..., None]
        # Float32, because oneDNN can hang while compiling this kernel for bfloat16.
        with torch.autocast(states.device.type, enabled=False):
            mixed = self.along_time(gated.mT[:, :, None])[:, :, 0].mT
        return self.output(on_real_steps(self.norm, mixed, lengths))
