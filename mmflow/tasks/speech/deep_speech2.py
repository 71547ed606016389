"""Deep Speech 2 (Amodei et al., 2016): 2-D convolutions, then recurrent layers with batch norm."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn

from mmflow.core.settings import Settings
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.listener import frame_mask, strided
from mmflow.training.model import Facts

_RELU_CEILING = 20


class DeepSpeechLayers(nn.Module):
    class Shape(Settings):
        channels: PositiveInt = 32
        width: PositiveInt = 1024
        layers: PositiveInt = 5
        cell: Literal["lstm", "gru"] = "lstm"
        lookahead: PositiveInt | None = None  # when set, one direction only, seeing so far ahead

    stride = 2

    def add_layers(self, config: Any, bands: int) -> None:
        self.ahead: int | None = config.lookahead
        channels, width = config.channels, config.width
        self.convolutions = nn.ModuleList(  # kernels and strides are (time, frequency)
            [
                nn.Conv2d(1, channels, (11, 41), (2, 2), (5, 20), bias=False),
                nn.Conv2d(channels, channels, (11, 21), (1, 2), (5, 10), bias=False),
            ]
        )
        self.convolution_norms = nn.ModuleList(SequenceNorm(channels) for _ in range(2))
        sizes = [channels * -(-bands // 4)] + [width] * (config.layers - 1)
        self.recurrent = nn.ModuleList(
            Recurrent(size, width, config.cell, both_ways=not config.lookahead) for size in sizes
        )
        self.recurrent_norms = nn.ModuleList(SequenceNorm(width) for _ in sizes)
        if config.lookahead:
            self.lookahead = nn.Conv1d(width, width, config.lookahead + 1, groups=width, bias=False)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return strided(lengths, 2)

    def encode(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        lengths = self.output_lengths(lengths)
        mask = frame_mask(lengths, features.shape[1] // 2)
        x = features[..., None]  # (batch, frames, bands, channels)
        for convolution, norm in zip(self.convolutions, self.convolution_norms, strict=True):
            x = convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            x = norm(x, mask).clamp(0, _RELU_CEILING)
        x = x.flatten(2)
        for layer, norm in zip(self.recurrent, self.recurrent_norms, strict=True):
            x = norm(layer(x, lengths), mask)
        if self.ahead:
            with torch.autocast(x.device.type, enabled=False):
                future = F.pad(x.float().transpose(1, 2), (0, self.ahead))
                x = self.lookahead(future).transpose(1, 2).clamp(0, _RELU_CEILING)
        return x


class DeepSpeech2(DeepSpeechLayers, Ctc):
    class Config(DeepSpeechLayers.Shape, Ctc.Config):
        pass

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        self.add_layers(config, self.bands)
        self.head = nn.Linear(config.width, len(self.units))

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(self.encode(features, lengths))


class SequenceNorm(nn.Module):
    """Batch norm over all real frames of (batch, frames, ..., channels). Padding comes out zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if not self.training:  # the same, without gathering
            return self.norm(x.flatten(end_dim=-2)).view_as(x) * mask[(..., *[None] * (x.ndim - 2))]
        real = x[mask]
        normed = self.norm(real.flatten(end_dim=-2)).view_as(real)
        return normed.new_zeros(x.shape).index_put_((mask,), normed)


class Recurrent(nn.Module):
    """A recurrent layer whose two directions are summed.

    The backward one reads each utterance reversed within its own length. That equals packing the
    batch, and keeps the fused CPU kernel, which packed sequences lose.
    """

    def __init__(self, size: int, width: int, cell: str, both_ways: bool) -> None:
        super().__init__()
        kind = nn.LSTM if cell == "lstm" else nn.GRU
        self.forwards = kind(size, width, batch_first=True)
        self.backwards = kind(size, width, batch_first=True) if both_ways else None

    def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        # On a CPU, an LSTM this wide takes up to four times as long in bfloat16 on a small batch.
        wide = isinstance(self.forwards, nn.LSTM) and self.forwards.hidden_size >= 1024
        if wide and x.is_cpu and torch.is_autocast_enabled("cpu") and len(x) < 32:
            with torch.autocast("cpu", enabled=False):
                return self.forward(x.float(), lengths)
        y = self.forwards(x)[0]
        if self.backwards is None:
            return y
        example = torch.arange(len(x), device=x.device)[:, None]
        mirrored = (lengths[:, None] - 1 - torch.arange(x.shape[1], device=x.device)) % x.shape[1]
        return y + self.backwards(x[example, mirrored])[0][example, mirrored]
