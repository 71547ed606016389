"""An encoder of motion, as lip readers have since LipNet (Assael et al., 2016)."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, on_real_steps, strided

_SEEN_FRAMES = 5
_PATCHES = 8  # across a frame


class Cnn3d(Encoder):
    """A convolution on patches of five grey frames, another across those, and a dense layer."""

    class Config(EncoderSettings):
        width: PositiveInt = 128
        channels: PositiveInt = 32  # of the first layer. The second has twice as many
        stride: Literal[1, 2, 3, 4] = 1  # frames for each output

    forms = ("video",)

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width, channels = config.width, config.channels
        patch = max(1, shape.size // _PATCHES)
        cells = (shape.size // patch + 1) // 2
        self.layers = nn.Sequential(
            nn.Conv2d(_SEEN_FRAMES, channels, patch, patch, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, 2 * channels, 3, 2, 1, bias=False),
            nn.BatchNorm2d(2 * channels),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(2 * channels * cells**2, self.width),
            nn.LayerNorm(self.width),
        )
        self.to(memory_format=torch.channels_last)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return strided(lengths, self.config.stride)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        frames, stride = values.shape[1], self.config.stride
        grey = F.pad(_standardized(values, lengths), (0, 0, 0, 0, *[_SEEN_FRAMES // 2] * 2))
        # With the neighbours as channels, a 2-D convolution is the 3-D one, and runs faster.
        neighbours = [grey[:, first : first + frames : stride] for first in range(_SEEN_FRAMES)]
        return on_real_steps(
            self._each, torch.stack(neighbours, dim=-1), self.output_lengths(lengths)
        )

    def _each(self, stacks: Tensor) -> Tensor:
        return self.layers(stacks.permute(0, 3, 1, 2))


def _standardized(values: Tensor, lengths: Tensor) -> Tensor:
    """Grey (batch, frames, height, width) without each clip's mean picture, with unit variance."""
    is_real = frame_mask(lengths, values.shape[1])[..., None, None]
    red, green, blue = values.unbind(dim=-1)
    grey = (red.float() + green + blue) * is_real / 3
    counts = lengths[:, None, None, None]
    centred = (grey - grey.sum(dim=1, keepdim=True) / counts) * is_real
    variance = centred.square().mean(dim=(2, 3), keepdim=True).sum(dim=1, keepdim=True) / counts
    return centred * (variance + 1).rsqrt()
