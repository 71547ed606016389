"""The encoders that only speech has, and the LSTM that some models put on top of any encoder."""

from typing import Any

import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn

from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, stride_of, strided
from mmflow.tasks.speech.deep_speech2 import Recurrent


class Pyramid(Encoder):
    """The listener of Chan et al. (2016): each layer but the first joins neighbouring frames."""

    class Config(EncoderSettings):
        width: PositiveInt = 256
        halvings: int = pydantic.Field(default=3, ge=0, le=5)

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = config.width
        sizes = [shape.size] + [2 * config.width] * config.halvings
        self.layers = nn.ModuleList(Recurrent(size, config.width, "lstm", True) for size in sizes)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return strided(lengths, 2**self.config.halvings)

    def forward(self, values: torch.Tensor, lengths: Any = None) -> torch.Tensor:
        states = self.layers[0](values, lengths)
        for layer in self.layers[1:]:
            states = states * frame_mask(lengths, states.shape[1])[..., None]
            lengths = strided(lengths, 2)
            states = layer(states.unflatten(1, (-1, 2)).flatten(2), lengths)
        return states


class RecurrentEncoder(nn.Module):
    """Any encoder of sequences, with a bidirectional LSTM on top."""

    def __init__(self, settings: EncoderSettings, bands: int, dropout: float) -> None:
        super().__init__()
        self.below = settings.build(InputShape("sequence", bands))
        self.stride, self.width, self.dropout = stride_of(self.below), self.below.width, dropout
        self.norm = nn.LayerNorm(self.width)
        self.top = Recurrent(self.width, self.width, "lstm", True)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[Any, torch.Tensor]:
        """States, (batch, outputs, width), and their counts."""
        states = self.norm(self.below(features, lengths))
        counts = self.below.output_lengths(lengths)
        return states + self.top(F.dropout(states, self.dropout, self.training), counts), counts
