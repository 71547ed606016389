"""Whisper's encoder, with less work on the silence that fills its window of 30 s.

The decoder has learned to expect that silence, and repeats itself without it. But its steps are
nearly alike, so an evenly spaced sample of them is computed. Attention then counts each of those
as often as the steps that it stands for.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.data.networks.audio import WHISPER_HOP, Whisper
from mmflow.data.networks.padding import frame_mask
from mmflow.encoders.pretrained import HuggingFace

STEP_SAMPLES = 2 * WHISPER_HOP
_MARGIN = 25  # steps of silence after the sound, all of which are computed
_EDGE = 4  # steps; the convolutions reach less far from a window's end


class WindowedWhisper(Whisper):
    """Encodes one window. Its states hold the sampled silence first, and then the sound.

    Attributes:
        silence: How many steps are sampled. With 0, every step of the window is computed.
    """

    silence = 0

    def output_lengths(self, lengths: Tensor) -> Tensor:
        if not self.silence:
            return torch.full_like(lengths, self.window_steps)
        return (lengths // STEP_SAMPLES + _MARGIN + self.silence).clamp(max=self.window_steps)

    def first_state(self, samples: Tensor) -> Tensor:
        window = self.window_steps
        steps = int(self.output_lengths(torch.tensor(len(samples))))
        dense = steps - self.silence
        # The convolutions give the same at every silent step, apart from the window's last few.
        convolved_steps = window if steps == window else min(dense + 2 * _EDGE, window)
        filled = F.pad(samples, (0, convolved_steps * STEP_SAMPLES - len(samples)))
        convolved = self.convolve(self.log_mel(filled))
        sampled = torch.linspace(dense, window - 1, self.silence).round().long()
        places = torch.cat([sampled, torch.arange(dense)]).to(samples.device)
        sources = places.clamp(max=convolved_steps - _EDGE)
        sources = torch.maximum(sources, places - (window - convolved_steps))
        return convolved[sources] + self.model.embed_positions.weight[places]

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        bias = self.attention_bias(lengths, state.shape[1]) if self.silence else None
        return self.attend(start, state, bias, numbers)

    def attention_bias(self, lengths: Tensor, steps: int) -> Tensor:
        """Return (batch, steps): the log of how many steps each stands for, given their numbers."""
        bias = ~frame_mask(lengths, steps) * -1e4
        if self.silence:
            silent_steps = self.window_steps - lengths + self.silence
            bias[:, : self.silence] = (silent_steps / self.silence).log()[:, None]
        return bias

    def sound_steps(self, samples: int) -> Tensor:
        """Return the places among one recording's states at which its sound lies, in order."""
        steps = int(self.output_lengths(torch.tensor(samples)))
        in_order = torch.arange(steps).roll(-self.silence)
        return in_order[: max(1, samples // STEP_SAMPLES)]


class WhisperEncoder(HuggingFace):
    """The shared encoder around a `WindowedWhisper`."""

    class Config(HuggingFace.Config):
        silence: int = 0

    def new_network(self) -> Any:
        config = self.config
        network = WindowedWhisper(config.source, config.revision, False, self.shape.description)
        network.silence = config.silence
        return network
