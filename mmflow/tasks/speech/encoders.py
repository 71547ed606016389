"""The encoders that the recurrent models share, with a bidirectional LSTM on top of each."""

from typing import Annotated, Any, Literal

import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn

from mmflow.core.settings import Settings
from mmflow.tasks.speech.conv_ctc import ConvLayers
from mmflow.tasks.speech.deep_speech2 import DeepSpeechLayers, Recurrent
from mmflow.tasks.speech.listener import frame_mask, strided


class PyramidLayers(nn.Module):
    """The listener of Chan et al. (2016): each layer but the first joins neighbouring frames."""

    class Shape(Settings):
        width: PositiveInt = 256
        halvings: int = pydantic.Field(default=3, ge=0, le=5)

    def add_layers(self, shape: Any, bands: int) -> None:
        self.stride, sizes = 2**shape.halvings, [bands, *[2 * shape.width] * shape.halvings]
        self.layers = nn.ModuleList(Recurrent(size, shape.width, "lstm", True) for size in sizes)

    def encode(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        x = self.layers[0](features, lengths)
        for layer in self.layers[1:]:
            x = x * frame_mask(lengths, x.shape[1])[..., None]
            x = layer(x.unflatten(1, (-1, 2)).flatten(2), lengths := strided(lengths, 2))
        return x


class Conv(ConvLayers.Shape):
    kind: Literal["conv"] = "conv"


class DeepSpeech(DeepSpeechLayers.Shape):
    kind: Literal["deep_speech2"] = "deep_speech2"


class Pyramid(PyramidLayers.Shape):
    kind: Literal["pyramid"] = "pyramid"


EncoderShape = Annotated[Conv | DeepSpeech | Pyramid, pydantic.Field(discriminator="kind")]
_LAYERS: Any = {"conv": ConvLayers, "deep_speech2": DeepSpeechLayers, "pyramid": PyramidLayers}


class Encoder(nn.Module):
    def __init__(self, shape: Any, bands: int, dropout: float) -> None:
        super().__init__()
        self.below: Any = _LAYERS[shape.kind]()
        self.below.add_layers(shape, bands)
        self.stride: int = self.below.stride
        self.width, self.dropout = shape.width, dropout
        self.norm = nn.LayerNorm(self.width)
        self.top = Recurrent(self.width, self.width, "lstm", True)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[Any, torch.Tensor]:
        """States, (batch, outputs, width), and their counts."""
        x, counts = self.norm(self.below.encode(features, lengths)), strided(lengths, self.stride)
        return x + self.top(F.dropout(x, self.dropout, self.training), counts), counts
