"""Deep Speech 2 (Amodei et al., 2016): 2-D convolutions, then recurrent layers with batch norm."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import nn

from mmflow.core.settings import Settings
from mmflow.encoders import Encoder, EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask, strided
from mmflow.tasks.speech.ctc import Ctc
from mmflow.training.model import Facts
from mmflow.training.train_settings import TrainSettings

_RELU_CEILING = 20


class DeepSpeechShape(Settings):
    """The sizes of Deep Speech 2's encoder."""

    channels: PositiveInt = 32
    width: PositiveInt = 1024
    layers: PositiveInt = 5
    cell: Literal["lstm", "gru"] = "lstm"
    lookahead: PositiveInt | None = None  # when set, one direction only, seeing so far ahead


class DeepSpeechEncoder(Encoder):
    """Two convolutions, and then recurrent layers. It gives an output for every second frame."""

    class Config(DeepSpeechShape, EncoderSettings):
        pass

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.width = config.width
        self.ahead: int | None = config.lookahead
        channels, width = config.channels, config.width
        self.convolutions = nn.ModuleList(  # kernels and strides are (time, frequency)
            [
                nn.Conv2d(1, channels, (11, 41), (2, 2), (5, 20), bias=False),
                nn.Conv2d(channels, channels, (11, 21), (1, 2), (5, 10), bias=False),
            ]
        )
        self.convolution_norms = nn.ModuleList(SequenceNorm(channels) for _ in range(2))
        sizes = [channels * -(-shape.size // 4)] + [width] * (config.layers - 1)
        self.recurrent = nn.ModuleList(
            Recurrent(size, width, config.cell, both_ways=not config.lookahead) for size in sizes
        )
        self.recurrent_norms = nn.ModuleList(SequenceNorm(width) for _ in sizes)
        if config.lookahead:
            self.lookahead = nn.Conv1d(width, width, config.lookahead + 1, groups=width, bias=False)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return strided(lengths, 2)

    def forward(self, values: torch.Tensor, lengths: Any = None) -> torch.Tensor:
        lengths = self.output_lengths(lengths)
        mask = frame_mask(lengths, values.shape[1] // 2)
        x = values[..., None]  # (batch, frames, bands, channels)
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


class SortedFirstEpoch(TrainSettings):
    """The paper's SortaGrad is on by default."""

    sortagrad: bool = True


class DeepSpeech2(Ctc):
    """Deep Speech 2's encoder, and a dense layer that names the units."""

    class Config(DeepSpeechShape, Ctc.Config):
        train: SortedFirstEpoch = SortedFirstEpoch()

    moved_weights = {
        name: f"encoder.{name}"
        for name in (
            "convolutions",
            "convolution_norms",
            "recurrent",
            "recurrent_norms",
            "lookahead",
        )
    }

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = DeepSpeechEncoder(config, InputShape("sequence", self.bands))
        self.head = nn.Linear(config.width, len(self.units))

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder.output_lengths(lengths)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(features, lengths))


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
        mirrored = lengths[:, None] - 1 - torch.arange(x.shape[1], device=x.device)
        mirrored = torch.where(mirrored < 0, mirrored + x.shape[1], mirrored)  # the padding
        return y + self.backwards(x[example, mirrored])[0][example, mirrored]
