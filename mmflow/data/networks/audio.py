"""Encoders of sound with their published preprocessing: Whisper, and wav2vec2 and its kin."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.core.hub import from_hub, read_config
from mmflow.core.private_apis import waveform_output_lengths
from mmflow.data.networks.hub_network import Description, HubNetwork, describe
from mmflow.data.networks.padding import frame_mask
from mmflow.data.networks.spectra import PowerSpectra

SHORTEST = 800  # samples; the convolutions need a few frames
_LONGEST_IN_BATCHES = 600_000  # samples; a batch's mask grows with the square of its length
_WHISPER_WINDOW, WHISPER_HOP = 400, 160  # samples
_WHISPER_RANGE = 8  # powers of ten below the loudest band, at which its log-mel is cut off


class AudioNetwork(HubNetwork):
    """Takes float32 (batch, samples), at `sample_rate`. Its `description` is `describe_audio`'s.

    Attributes:
        can_resume: Whether `resume` works, which needs layers that keep the number of steps.
        can_lose_channels: Whether it still learns if SpecAugment zeroes some of a state's channels.
    """

    takes = "sounds"
    can_resume = True
    can_lose_channels = True

    def __init__(
        self,
        name: str,
        revision: str | None,
        pretrained: bool = True,
        description: Description | None = None,
    ) -> None:
        super().__init__(name, revision, pretrained, description and description["network"])
        preprocessing = description or _preprocessing(name, revision)
        self.sample_rate: int = preprocessing["sample_rate"]
        self._is_normalized: bool = preprocessing["normalized"]


def describe_audio(name: str, revision: str | None) -> dict[str, Any]:
    """Return all but the weights of a model on the hub: `network`, `sample_rate`, `normalized`."""
    return {"network": describe(name, revision)} | _preprocessing(name, revision)


def _preprocessing(name: str, revision: str | None) -> dict[str, Any]:
    extractor = from_hub("AutoFeatureExtractor", name, revision)
    is_normalized = getattr(extractor, "do_normalize", False)
    return {"sample_rate": extractor.sampling_rate, "normalized": is_normalized}


def audio_network(
    name: str, revision: str | None, pretrained: bool = True, description: Description | None = None
) -> AudioNetwork:
    """Return the network of a model on the hub, with the arguments of `AudioNetwork`."""
    config = description["network"] if description else read_config(name, revision) or {}
    kind = Whisper if config.get("model_type") == "whisper" else Wav2Vec2
    return kind(name, revision, pretrained, description)


def unpadded(values: Tensor, lengths: Tensor) -> list[Tensor]:
    """Return each recording without the batch's padding, which these models would hear."""
    if torch.compiler.is_exporting():  # with one recording, whose length must stay open
        lacking: Any = torch.sym_max(SHORTEST - values.shape[1], 0)
        return [F.pad(values[0], (0, lacking))]
    pairs = zip(values, lengths.tolist(), strict=True)
    return [F.pad(samples[:length], (0, max(SHORTEST - length, 0))) for samples, length in pairs]


def as_batch(states: list[Tensor]) -> Tensor:
    """Pad states of shape (steps, width) to (batch, steps, width)."""
    if len(states) == 1:
        return states[0][None]
    return nn.utils.rnn.pad_sequence(states, batch_first=True)


class Wav2Vec2(AudioNetwork):
    """A model that reads the samples themselves, such as wav2vec2, HuBERT or WavLM."""

    main_inputs = ("input_values",)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.can_resume = keeps_steps(self.model.config.to_dict())

    def forward(self, values: Tensor) -> Tensor:
        """Encode one recording, from (samples,) to (1, steps, width)."""
        if self._is_normalized:
            values = (values - values.mean()) / (values.var(correction=0) + 1e-7).sqrt()
        return self.model(input_values=values[None].to(self.model.dtype)).last_hidden_state

    def states(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        """Each recording passes the convolutions alone, as their normalisation hears padding."""
        if len(values) == 1 or not self.can_resume or values.shape[1] > _LONGEST_IN_BATCHES:
            return self._states_alone(values, lengths, numbers)
        (first,) = self._states_alone(values, lengths, [0])
        return self.resume(0, first, self.output_lengths(lengths), numbers)

    def _states_alone(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        by_clip = [
            self.stack.states(lambda clip=clip: self(clip), numbers)  # type: ignore[misc]
            for clip in unpadded(values, lengths)
        ]
        return [as_batch([state[0] for state in states]) for states in zip(*by_clip, strict=True)]

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        encoder = self.model.encoder

        def run() -> Tensor:
            mask = frame_mask(lengths, state.shape[1])
            return encoder(torch.zeros_like(state), attention_mask=mask)[0]

        # This convolution costs almost as much as a layer, and `state` has passed it already.
        encoder.pos_conv_embed.forward = torch.zeros_like
        try:
            return self.stack.states(run, numbers, (start, state))
        finally:
            del encoder.pos_conv_embed.forward

    def state_width(self, number: int) -> int:
        config = self.model.config
        has_adapter = number == len(self.stack) and getattr(config, "add_adapter", False)
        return config.output_hidden_size if has_adapter else config.hidden_size

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return waveform_output_lengths(self.model, lengths.clamp(min=SHORTEST))


def keeps_steps(config: Description) -> bool:
    """Return whether a model with these settings has as many steps in all of its states."""
    return not (config.get("add_adapter") or config.get("squeeze_factor"))


class Whisper(AudioNetwork):
    """Whisper's encoder. A recording is cut into its windows of 30 s, and the last is not padded.

    transformers' own call fills every window with silence, which is most of the work on a clip.

    Attributes:
        window_steps: How many steps a whole window has.
    """

    main_inputs = ("input_features",)
    can_lose_channels = False
    mel_filters: Tensor

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        from transformers import WhisperFeatureExtractor

        self.window_steps: int = self.model.config.max_source_positions
        self.spectra = PowerSpectra(_WHISPER_WINDOW, WHISPER_HOP, "reflect")
        filters = WhisperFeatureExtractor(self.model.config.num_mel_bins).mel_filters
        self.register_buffer("mel_filters", torch.tensor(filters).float(), persistent=False)

    def states(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        state = as_batch([self.first_state(clip) for clip in unpadded(values, lengths)])
        return self.resume(0, state, self.output_lengths(lengths), numbers)

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        # Finite, because a short recording's later windows are all padding.
        biases = ~frame_mask(lengths, state.shape[1]) * -1e4
        windows = zip(*(_windows(each, self.window_steps) for each in (state, biases)), strict=True)
        by_window = [
            self.attend(start, window, bias if len(state) > 1 else None, numbers)
            for window, bias in windows
        ]
        return [torch.cat(states, dim=1) for states in zip(*by_window, strict=True)]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths.clamp(min=SHORTEST) // WHISPER_HOP + 1) // 2

    def first_state(self, samples: Tensor) -> Tensor:
        """Return the input of the first layer, from (samples,) to (steps, width)."""
        windows = _windows(self.log_mel(samples), 2 * self.window_steps)
        positions = self.model.embed_positions.weight
        states = map(self.convolve, windows)
        return torch.cat([state + positions[: state.shape[0]] for state in states])

    def log_mel(self, samples: Tensor) -> Tensor:
        """Return Whisper's own features, from (samples,) to (1, frames, bands)."""
        with torch.autocast(samples.device.type, enabled=False):
            bands = (
                (self.spectra(samples[None])[:, :-1] @ self.mel_filters).clamp(min=1e-10).log10()
            )
        return (torch.maximum(bands, bands.max() - _WHISPER_RANGE) + 4) / 4

    def convolve(self, bands: Tensor) -> Tensor:
        """From the (1, frames, bands) of one window to (steps, width), without positions."""
        model = self.model
        return F.gelu(model.conv2(F.gelu(model.conv1(bands.mT.to(model.dtype)))))[0].T

    def attend(
        self, start: int, state: Tensor, bias: Tensor | None, numbers: Sequence[int]
    ) -> list[Tensor]:
        """Run the layers on one window of each recording.

        Args:
            start, state, numbers: As for `resume`.
            bias: (batch, steps), which is added to the attention scores of each step.
        """
        mask = None if bias is None else bias[:, None, None].to(state.dtype)
        found = {start: state}
        for number in range(start, numbers[-1]):
            found[number + 1] = state = self.stack.layers[number](state, mask)
        if numbers[-1] == len(self.stack):
            found[numbers[-1]] = self.model.layer_norm(state)
        return [found[number] for number in numbers]


def _windows(values: Tensor, steps: int) -> Sequence[Tensor]:
    """Cut (batch, steps, ...) along its steps. An ONNX file takes only one window."""
    return [values] if torch.compiler.is_exporting() else values.split(steps, dim=1)
