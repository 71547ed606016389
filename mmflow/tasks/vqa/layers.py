"""Small pieces that several models use."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.images import shift_frames
from mmflow.data.shards import Dataset, Rows
from mmflow.training.collator import Batch


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution with batch norm and a ReLU, which divides a map's size by `stride`."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Stem(nn.Sequential):
    """Uint8 (images, height, width, 3) to (images, channels, height / stride, width / stride)."""

    def __init__(self, channels: int, stride: int, layers: int = 0) -> None:
        sizes = [channels // 2, *[channels] * (stride.bit_length() - 3)]
        super().__init__(
            convolution(3, sizes[0], 4, 4),
            # Pooling, unlike a stride, gives the same for an object wherever in a cell it lies.
            *(
                convolution(a, b).insert(1, nn.MaxPool2d(2, ceil_mode=True))
                for a, b in itertools.pairwise(sizes)
            ),
            *(convolution(channels if n else sizes[-1], channels) for n in range(layers)),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        device = pixels.device.type  # straight to the type of the convolution: one pass less
        kind = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float
        )
        return super().forward(pixels.to(kind).div_(64).permute(0, 3, 1, 2))


class EncoderStem(nn.Module):
    """The encoder that a model's settings name, in the place of a `Stem`."""

    def __init__(self, config: Any, picture_width: int, stride: int) -> None:
        super().__init__()
        self.maps = config.new_image_encoder(picture_width, stride)
        self.channels: int = self.maps.output_shape[-1]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.maps(pixels).permute(0, 3, 1, 2)


def mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0) -> nn.Sequential:
    """Return two dense layers with a ReLU and dropout between them."""
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs)
    )


def masked_softmax(logits: Tensor, mask: Tensor, dim: int = 1) -> Tensor:
    """Return float32 weights along `dim`, which are zero where `mask` is false."""
    return logits.float().masked_fill(~mask, -1e9).softmax(dim)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """(batch, places) and (batch, places, width) to (batch, width)."""
    return torch.bmm(weights[:, None].to(values.dtype), values)[:, 0]


def picture_size(data: Dataset) -> list[int]:
    """Width and height, for a model that works on pixels."""
    if "images" not in data.sides:
        raise MmflowError("This model needs images, and the corpus has none. Add them.")
    return list(data.features["image"]["size"])


def pictures(images: Dataset, rows: Rows) -> np.ndarray:
    """(rows, height, width, 3)."""
    pixels = images.arrays("picture").padded(rows)
    return pixels.reshape(*pixels.shape[:2], -1, 3)


class AdditiveAttention(nn.Module):
    """p = softmax(wᵀ tanh(W_x x + W_g g)), and the sum of x weighted by p."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_values, self.of_guide = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)
        # While tanh is linear the guide adds the same to every place, and so has no gradient.
        for layer in self.of_values, self.of_guide, self.score:
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, values: Tensor, mask: Tensor, guide: Tensor | None) -> tuple[Tensor, Tensor]:
        hidden = self.of_values(values)
        hidden = hidden if guide is None else hidden + self.of_guide(guide)[:, None]
        weights = masked_softmax(self.score(hidden.tanh())[..., 0], mask)
        return weighted_sum(weights, values), weights


def shifted(batch: Batch, reach: int, random: np.random.Generator) -> Batch:
    """Moves each of the batch's pictures, in place."""
    for picture in batch["pixels"].numpy() if "pixels" in batch and reach else ():
        picture[:] = shift_frames(picture[None], *random.integers(-reach, reach + 1, 2))[0]
    return batch
