"""Encoders of sound with their published preprocessing: Whisper, and wav2vec2 and its kin."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.core.hub import read_config
from mmflow.core.private_apis import waveform_output_lengths
from mmflow.data.networks.hub_network import HubNetwork

_SHORTEST = 800  # samples; the convolutions need a few frames


class AudioNetwork(HubNetwork):
    """Takes float32 (batch, samples), at `sample_rate`."""

    takes = "sounds"

    def __init__(self, name: str, revision: str | None, pretrained: bool = True) -> None:
        super().__init__(name, revision, pretrained)
        self.extractor = self.load("AutoFeatureExtractor")
        self.sample_rate: int = self.extractor.sampling_rate


def audio_network(name: str, revision: str | None, pretrained: bool = True) -> AudioNetwork:
    """Return the network of a model on the hub, with the arguments of `HubNetwork`."""
    is_whisper = (read_config(name, revision) or {}).get("model_type") == "whisper"
    return (Whisper if is_whisper else Wav2Vec2)(name, revision, pretrained)


def _clips(values: Tensor, lengths: Tensor) -> list[Tensor]:
    """Each recording without the batch's padding, which these models would hear."""
    pairs = zip(values, lengths.tolist(), strict=True)
    return [F.pad(samples[:length], (0, max(_SHORTEST - length, 0))) for samples, length in pairs]


def _is_real(state: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(state.shape[1], device=state.device) < lengths[:, None]


class Wav2Vec2(AudioNetwork):
    """A model that reads the samples themselves, such as wav2vec2, HuBERT or WavLM."""

    main_inputs = ("input_values",)

    def forward(self, values: Tensor) -> Tensor:
        """Encode one recording, from (samples,) to (1, steps, width)."""
        if self.extractor.do_normalize:
            values = (values - values.mean()) / (values.var(correction=0) + 1e-7).sqrt()
        return self.model(input_values=values[None].to(self.model.dtype)).last_hidden_state

    def states(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        by_clip = [
            self.stack.states(lambda clip=clip: self(clip), numbers)  # type: ignore[misc]
            for clip in _clips(values, lengths)
        ]
        return [
            nn.utils.rnn.pad_sequence([state[0] for state in states], batch_first=True)
            for states in zip(*by_clip, strict=True)
        ]

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        def run() -> Tensor:
            mask = _is_real(state, lengths)
            return self.model.encoder(torch.zeros_like(state), attention_mask=mask)[0]

        return self.stack.states(run, numbers, (start, state))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return waveform_output_lengths(self.model, lengths.clamp(min=_SHORTEST))


class Whisper(AudioNetwork):
    """Whisper's encoder. A recording is cut into its windows of 30 s, and the last is not padded.

    transformers' own call fills every window with silence, which is most of the work on a clip.
    """

    main_inputs = ("input_features",)

    def states(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        first = [self._first_state(clip) for clip in _clips(values, lengths)]
        state = nn.utils.rnn.pad_sequence(first, batch_first=True)
        return self.resume(0, state, self.output_lengths(lengths), numbers)

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        steps, is_real = self.model.config.max_source_positions, _is_real(state, lengths)
        windows = zip(state.split(steps, dim=1), is_real.split(steps, dim=1), strict=True)
        by_window = [self._attend(start, *window, numbers) for window in windows]
        return [torch.cat(states, dim=1) for states in zip(*by_window, strict=True)]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        frames = lengths.clamp(min=_SHORTEST) // self.extractor.hop_length
        return (frames + 1) // 2

    def _first_state(self, samples: Tensor) -> Tensor:
        """From (samples,) to (steps, width)."""
        model, states = self.model, []
        options = {"padding": "longest", "truncation": False, "return_tensors": "pt"}
        with torch.autocast("cpu", enabled=False):
            features = self.extractor(
                samples.cpu().numpy(), sampling_rate=self.sample_rate, **options
            )
        bands = features["input_features"].to(samples.device, model.dtype)
        for window in bands.split(self.extractor.nb_max_frames, dim=2):
            state = F.gelu(model.conv2(F.gelu(model.conv1(window))))[0].T
            states.append(state + model.embed_positions.weight[: len(state)])
        return torch.cat(states)

    def _attend(
        self, start: int, state: Tensor, is_real: Tensor, numbers: Sequence[int]
    ) -> list[Tensor]:
        """Run the layers on one window of each recording."""
        mask = None
        if len(state) > 1:  # finite, because a short recording's later windows are all padding
            mask = (~is_real[:, None, None] * -1e4).to(state.dtype)
        found = {start: state}
        for number in range(start, numbers[-1]):
            found[number + 1] = state = self.stack.layers[number](state, mask)
        if numbers[-1] == len(self.stack):
            found[numbers[-1]] = self.model.layer_norm(state)
        return [found[number] for number in numbers]
