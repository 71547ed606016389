"""Encoders that are trained from scratch: an MLP, a CNN, an LSTM and a transformer."""

import math
from typing import Any, Literal, Self

import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, sinusoids, strided

_POOLED_MAP = 4  # cells across, at most, of an image's map that will be pooled


class _Layers(EncoderSettings):
    width: PositiveInt = 128
    layers: PositiveInt = 2
    dropout: Fraction = 0.1


class Mlp(Encoder):
    """Dense layers, which see one step at a time."""

    class Config(_Layers):
        pass

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = config.width
        self.layers = nn.Sequential()
        for size in [shape.size] + [config.width] * (config.layers - 1):
            self.layers.extend([nn.Linear(size, self.width), nn.ReLU(), nn.Dropout(config.dropout)])

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        return self.layers(values)


class _StepNorm(nn.LayerNorm):
    """Layer norm over the channels of (batch, channels, steps)."""

    def forward(self, states: Tensor) -> Tensor:
        return super().forward(states.mT).mT


class Cnn(Encoder):
    """Convolutions across a picture, or along time."""

    class Config(_Layers):
        """On pictures, further layers that halve the map come before the `layers`."""

        width: PositiveInt = 64
        stride: Literal[1, 2, 4, 8] = 1  # steps of a sequence for each output

    forms = ("image", "sequence")

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width, is_image = config.width, shape.form == "image"
        halvings = int(math.log2(_map_stride(shape) if is_image else config.stride))
        self.strides = [2] * halvings + [1] * config.layers
        sizes = [3 if is_image else shape.size] + [self.width] * (len(self.strides) - 1)
        self.layers = nn.ModuleList()
        for size, stride in zip(sizes, self.strides, strict=True):
            layer: list[nn.Module]
            if is_image:
                layer = [nn.Conv2d(size, self.width, 3, stride, 1), nn.BatchNorm2d(self.width)]
            else:  # batch norm would count the padding
                layer = [nn.Conv1d(size, self.width, 5, stride, 2), _StepNorm(self.width)]
            self.layers.append(nn.Sequential(*layer, nn.ReLU()))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        if self.shape.form == "image":
            maps = _centred(values)
            for layer in self.layers:
                maps = layer(maps)
            return self.dropout(maps.permute(0, 2, 3, 1))
        states = values.mT  # (batch, channels, steps)
        for layer, stride in zip(self.layers, self.strides, strict=True):
            states = layer(states * frame_mask(lengths, states.shape[2])[:, None])
            lengths = strided(lengths, stride)
        return self.dropout(states.mT)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return strided(lengths, self.config.stride)


class Lstm(Encoder):
    """Bidirectional LSTM layers. Each direction gives half of the `width`."""

    class Config(_Layers):
        width: int = pydantic.Field(128, ge=2, multiple_of=2)
        layers: PositiveInt = 1

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = config.width
        self.lstm = nn.LSTM(
            shape.size, self.width // 2, config.layers, batch_first=True, bidirectional=True
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        if torch.compiler.is_exporting():  # with one example, which has no padding
            return self.lstm(values)[0]
        rnn = nn.utils.rnn
        packed = rnn.pack_padded_sequence(values, lengths.cpu(), True, enforce_sorted=False)
        states = rnn.pad_packed_sequence(self.lstm(packed)[0], True, total_length=values.shape[1])
        return self.dropout(states[0])


class Transformer(Encoder):
    """Self-attention over a sequence's steps, or over a picture's patches."""

    class Config(_Layers):
        width: int = pydantic.Field(128, ge=4, multiple_of=4)
        heads: PositiveInt = 4

        @pydantic.model_validator(mode="after")
        def _heads_divide_the_width(self) -> Self:
            if self.width % self.heads:
                raise ValueError("`width` must be a multiple of `heads`. Change one of them.")
            return self

    forms = ("image", "sequence")

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = width = config.width
        self.project: nn.Module = nn.Linear(shape.size, width)
        if shape.form == "image":
            self.patch = _map_stride(shape)
            self.project = nn.Conv2d(3, width, self.patch, self.patch)
        options: Any = {"batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, config.heads, 4 * width, config.dropout, **options)
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        if self.shape.form == "sequence":
            steps = values.shape[1]
            states = self.project(values) + sinusoids(steps, self.width, values.device)
            return self._attend(states, ~frame_mask(lengths, steps))
        pixels = _centred(values)
        height, width = pixels.shape[2:]
        pixels = F.pad(pixels, (0, -width % self.patch, 0, -height % self.patch))
        patches = self.project(pixels).permute(0, 2, 3, 1)
        rows, columns = patches.shape[1:3]
        down = sinusoids(rows, self.width // 2, values.device)[:, None].expand(-1, columns, -1)
        across = sinusoids(columns, self.width // 2, values.device).expand(rows, -1, -1)
        states = (patches + torch.cat([down, across], dim=2)).flatten(1, 2)
        return self._attend(states, None).unflatten(1, (rows, columns))

    def _attend(self, states: Tensor, is_padding: Tensor | None) -> Tensor:
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=is_padding)
        return self.norm(states)


def _map_stride(shape: InputShape) -> int:
    return shape.map_stride or 2 ** max(0, math.ceil(math.log2(shape.size / _POOLED_MAP)))


def _centred(pixels: Tensor) -> Tensor:
    """Uint8 (images, height, width, 3) to (images, 3, height, width), from -1 to 1."""
    return (pixels.float() / 127.5 - 1).permute(0, 3, 1, 2)
