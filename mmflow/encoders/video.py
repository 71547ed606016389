"""An encoder of motion, as lip readers have since LipNet (Assael et al., 2016)."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, on_real_steps

_SEEN_FRAMES = 5
_LAST_MAP = 4  # cells across, at most


class Cnn3d(Encoder):
    """A convolution across five grey frames, then convolutions within each, and a dense layer."""

    class Config(EncoderSettings):
        width: PositiveInt = 128
        channels: PositiveInt = 16  # of the first layer. They double with each halving, twice
        dropout: Fraction = 0.1

    forms = ("video",)

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width, self.layers = config.width, nn.Sequential()
        side, before, kernel = shape.size, _SEEN_FRAMES, 5
        while side > _LAST_MAP or not self.layers:
            after = min(2 * before, 4 * config.channels) if self.layers else config.channels
            convolution = nn.Conv2d(before, after, kernel, 2, kernel // 2, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
            side, before, kernel = (side + 1) // 2, after, 3
        dense = nn.Linear(before * side**2, self.width)
        self.layers.extend([nn.Flatten(), nn.Dropout(config.dropout), dense])
        self.to(memory_format=torch.channels_last)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        frames = values.shape[1]
        grey = F.pad(_standardized(values, lengths), (0, 0, 0, 0, *[_SEEN_FRAMES // 2] * 2))
        # With the neighbours as channels, a 2-D convolution is the 3-D one, and runs faster.
        stacked = torch.stack([grey[:, n : n + frames] for n in range(_SEEN_FRAMES)], dim=-1)
        return on_real_steps(lambda each: self.layers(each.permute(0, 3, 1, 2)), stacked, lengths)


def _standardized(values: Tensor, lengths: Tensor) -> Tensor:
    """Grey (batch, frames, height, width) without each clip's mean picture, with unit variance."""
    is_real = frame_mask(lengths, values.shape[1])[..., None, None]
    red, green, blue = values.unbind(dim=-1)
    grey = (red.float() + green + blue) * is_real / 3
    counts = lengths[:, None, None, None]
    centred = (grey - grey.sum(dim=1, keepdim=True) / counts) * is_real
    variance = centred.square().mean(dim=(2, 3), keepdim=True).sum(dim=1, keepdim=True) / counts
    return centred * (variance + 1).rsqrt()
