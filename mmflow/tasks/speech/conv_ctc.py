"""A compact convolutional CTC model: a 2-D front end, then ConvNeXt-style blocks along time."""

from typing import Any, Literal

import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn

from mmflow.core.settings import Fraction, Settings
from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, strided
from mmflow.tasks.speech.ctc import Ctc
from mmflow.training.model import Facts


class ConvShape(Settings):
    """The sizes of the convolutional encoder."""

    width: PositiveInt = 144
    blocks: PositiveInt = 6
    kernel: PositiveInt = 9  # outputs that each block looks across
    stride: Literal[1, 2, 4, 8] = 2  # frames for each output. With 1, there is no front end
    channels: PositiveInt = 32  # of the front end
    dropout: Fraction = 0.1

    @pydantic.field_validator("kernel")
    @classmethod
    def _odd(cls, kernel: int) -> int:
        if kernel % 2 == 0:
            raise ValueError(f"must be odd, not {kernel}.")
        return kernel


class ConvEncoder(Encoder):
    """Two convolutions across time and bands, and then blocks along time."""

    class Config(ConvShape, EncoderSettings):
        pass

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = config.width
        self.stride: int = config.stride
        self.front_stride = min(config.stride, 4)  # the rest comes from joining neighbours
        joined = shape.size
        if self.stride > 1:
            channels, bands = config.channels, -(-shape.size // 4)
            self.first = nn.Conv2d(1, channels, 5, stride=2, padding=2)
            self.second = nn.Conv2d(channels, channels, 3, (self.front_stride // 2, 2), padding=1)
            joined = channels * bands * config.stride // self.front_stride
        self.project = nn.Sequential(nn.Linear(joined, config.width), nn.LayerNorm(config.width))
        self.blocks = nn.ModuleList(
            Block(config.width, config.kernel, config.dropout) for _ in range(config.blocks)
        )
        self.to(memory_format=torch.channels_last)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return strided(lengths, self.stride)

    def forward(self, values: torch.Tensor, lengths: Any = None) -> torch.Tensor:
        x = self._front_end(values, lengths) if self.stride > 1 else values
        x = self.project(x)  # (batch, outputs, width)
        mask = frame_mask(self.output_lengths(lengths), x.shape[1])[..., None].float()
        for block in self.blocks:
            x = block(x, mask)
        return x

    def _front_end(self, values: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        x = values[:, None]  # (batch, channels, frames, bands)
        for layer, stride in (self.first, 2), (self.second, self.front_stride):
            x = layer(x)
            x = (x * frame_mask(strided(lengths, stride), x.shape[2])[:, None, :, None]).relu_()
        return x.permute(0, 2, 3, 1).reshape(len(x), values.shape[1] // self.stride, -1)


class ConvCtc(Ctc):
    """The convolutional encoder, and a dense layer that names the units."""

    class Config(ConvShape, Ctc.Config):
        pass

    moved_weights = {name: f"encoder.{name}" for name in ("first", "second", "project", "blocks")}

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = ConvEncoder(config, InputShape("sequence", self.bands))
        self.head = nn.Sequential(
            nn.LayerNorm(config.width), nn.Linear(config.width, len(self.units))
        )

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder.output_lengths(lengths)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(features, lengths))


class Block(nn.Module):
    """Mix along time in each channel, then across channels at each time."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        # As a 2-D convolution it takes (batch, time, width) without a copy, and runs twice as fast.
        self.along_time = nn.Conv2d(width, width, (1, kernel), padding="same", groups=width)
        self.norm = nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, 3 * width), nn.Linear(3 * width, width)
        self.dropout = dropout

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # Float32, because oneDNN can hang while compiling this kernel for bfloat16.
        with torch.autocast(x.device.type, enabled=False):
            y = self.along_time((x * mask).transpose(1, 2)[:, :, None])[:, :, 0].transpose(1, 2)
        return x + self.drop(self.contract(self.drop(F.silu(self.expand(self.norm(y))))))

    def drop(self, x: torch.Tensor) -> torch.Tensor:
        """Drops a channel for a whole utterance, which takes far fewer random draws."""
        if not (self.training and self.dropout):
            return x
        return x * F.dropout(x.new_ones(len(x), 1, x.shape[2]), self.dropout)
