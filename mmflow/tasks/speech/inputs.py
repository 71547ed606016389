"""From a speech model's inputs to one sequence of frames, for its own layers to read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.data.features import VIDEO_FRAMES
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders import EncoderSettings, InputShape
from mmflow.encoders.sequences import frame_mask
from mmflow.encoders.spec_augment import Augment
from mmflow.models.encoded_input import EncodedInput, survey_input
from mmflow.models.fusion import drop_modalities
from mmflow.tasks.speech.settings import (
    SpeechAugment,
    all_encoders,
    default_encoders,
    front_end_of,
    input_names,
    is_own_audio,
    takes_waveform,
)
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Run

# Kernels are compiled for each input shape, so batches come in few lengths.
FRAME_MULTIPLE = 32
LONGEST_SECONDS = 30  # that `predict` gives a model at once

Steps = tuple[Tensor, Tensor]  # (batch, steps, size), which is zero beyond the (batch,) lengths


def survey_inputs(config: Any, data: Dataset, rows: Rows, raw: bool = False) -> Facts:
    """Return what `SpeechInputs` needs. A `raw` model takes a waveform as frames of one band."""
    names, defaults = input_names(config, data.features), default_encoders(config, data.features)
    encoders = all_encoders(config, defaults)
    facts: Facts = {"modalities": names, "default_encoders": defaults}
    for name in names:
        if not is_own_audio(name, data.features):
            facts |= survey_input(name, encoders[name], data, rows)
    if optional := [name for name in names[1:] if data.lacks(name).any()]:
        facts["optional"] = optional
    if not is_own_audio(names[0], data.features):
        return facts | {"step_seconds": _step_seconds(data, names[0], rows)}
    audio = data.features["audio"]
    facts["sample_rate"] = audio.get("sample_rate")
    kind, (bands, *_) = audio["kind"], data.arrays("audio").item_shape or (1,)
    if kind == "waveform" and not (raw or takes_waveform(encoders.get("audio"))):
        front_end = front_end_of(config.front_end, audio["sample_rate"])
        kind, bands, facts["front_end"] = front_end.kind, front_end.width, front_end.model_dump()
    # Neighbouring cepstral coefficients are unrelated, so stretching across them is harmful.
    return facts | {"bands": bands, "cepstral": kind == "mfcc"}


def _step_seconds(data: Dataset, name: str, rows: Rows) -> float | None:
    """The usual time between a video's frames. Other sequences have no clock."""
    if data.features[name]["kind"] not in VIDEO_FRAMES:
        return None
    times = data.input(name).arrays("frame_times")
    gaps = np.concatenate([np.diff(times[row]) for row in rows[evenly_spaced(len(rows), 100)]])
    return round(float(np.median(gaps)), 6) if len(gaps) else None


class SpeechInputs(nn.Module):
    """Standardises and augments the audio's frames, encodes any other inputs, and joins them all.

    The first input sets the clock. Each other one is stretched to as many steps.

    Args:
        facts: The model's, with those of `survey_inputs`.
        encoders: By input. The audio's frames can do without.
        augment: The changes that training makes.

    Attributes:
        has_frames: Whether the audio comes as frames, and passes no encoder of waveforms.
        front_end: The feature that makes those frames, if the dataset holds waveforms.
        size: The number of values in each step that it gives.
        multiple: The steps of an encoded batch are padded to a multiple of this.
    """

    def __init__(
        self, facts: Facts, encoders: Mapping[str, EncoderSettings], augment: SpeechAugment
    ) -> None:
        super().__init__()
        self.names: list[str] = facts.get("modalities", ["audio"])
        if takes_waveform(encoders.get("audio")):
            facts = facts | {"audio.shape": ["waveform", facts["sample_rate"]]}
        self._facts, self.augment, self.multiple = facts, augment, FRAME_MULTIPLE
        self.has_frames = "audio" in self.names and "audio.shape" not in facts
        block = facts.get("front_end")
        self.front_end = block and front_end_of(block, block["sample_rate"])
        self.frame_encoder: Any = None
        self.size: int = facts["bands"] if self.has_frames else 0
        if self.has_frames and "audio" in encoders:
            self.frame_encoder = encoders["audio"].build(InputShape("sequence", self.size))
            self.size = self.frame_encoder.width
        others = self.names[1:] if self.has_frames else self.names
        encoded = [self._encoded(name, encoders[name]) for name in others]
        self.encoded: Any = nn.ModuleList(encoded)
        self.size += sum(each.encoder.width for each in encoded)

    def _encoded(self, name: str, encoder: EncoderSettings) -> EncodedInput:
        is_video = self._facts[f"{name}.shape"][0] == "video"
        augment = self.augment.video.model_dump() if is_video else None
        return EncodedInput(name, encoder, self._facts, False, augment, masks=self.augment)

    def cache_frozen_work(self, data: Dataset, run: Run, mixed_precision: bool) -> None:
        """As for a model. Sound that gets new noise at every step cannot be cached."""
        for encoded in self.encoded:
            if not (encoded.name == "audio" and self.augment.changes_samples):
                encoded.cache_frozen_work(data, run, mixed_precision)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """How many steps it gives for so many steps of the first input."""
        encoder = self.frame_encoder if self.has_frames else self.encoded[0].encoder
        return lengths if encoder is None else encoder.output_lengths(lengths)

    def step_seconds(self, features: Features) -> float | None:
        """The time from one step of the first input to the next, if it has a clock."""
        if "step_seconds" in self._facts:
            return self._facts["step_seconds"]
        audio = self._facts.get("front_end") or features["audio"]
        hop = round(audio["sample_rate"] * audio["hop_ms"] / 1000) if "hop_ms" in audio else 1
        return hop / audio["sample_rate"]

    def plain(self, batch: Batch) -> Steps:
        """Return the joined inputs of a `SpeechCollator`'s batch."""
        return self._joined(batch, [plain_features(batch)] if self.has_frames else [])

    def augmented(
        self, batch: Batch, long_enough: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the same after random changes, with each utterance's tempo if that has changed.

        `long_enough` says which of some new lengths will do. The other utterances keep their tempo.
        """
        if not self.has_frames:
            return *self._joined(batch, []), None
        augment = self.augment
        if self._facts["cepstral"]:
            augment = augment.model_copy(update={"warp": 0})
        features, lengths, tempo = augmented_features(batch, augment, long_enough)
        return *self._joined(batch, [(features, lengths)]), tempo

    def _joined(self, batch: Batch, inputs: list[Steps]) -> Steps:
        """`inputs` holds the audio's frames, if it has any."""
        if self.frame_encoder is not None:
            inputs = [(self.frame_encoder(*inputs[0]), self.output_lengths(inputs[0][1]))]
        elif not self.encoded:
            return inputs[0]
        inputs += [encoded(batch) for encoded in self.encoded]
        states, lengths = inputs[0]
        if len(inputs) > 1:
            is_kept = torch.stack([own_lengths > 0 for _, own_lengths in inputs], dim=1)
            if self.training and self.augment.modality_dropout:
                is_kept = drop_modalities(is_kept, self.augment.modality_dropout)
            parts = []
            for number, (own, own_lengths) in enumerate(inputs):
                part = _stretched(own.float(), own_lengths, lengths, states.shape[1])
                parts.append(F.layer_norm(part, part.shape[2:]) * is_kept[:, number, None, None])
            states = torch.cat(parts, dim=2)
        states = states * frame_mask(lengths, states.shape[1])[..., None]
        return padded_to_multiple(states, self.multiple), lengths


def _stretched(states: Tensor, lengths: Tensor, new_lengths: Tensor, steps: int) -> Tensor:
    """(batch, steps, size), in which each new step has the old one that its middle falls into."""
    middles = 2 * torch.arange(steps, device=states.device) + 1
    places = (middles * lengths[:, None] // (2 * new_lengths[:, None])).clamp(
        max=states.shape[1] - 1
    )
    return states.gather(1, places[..., None].expand(-1, -1, states.shape[2]))


def padded_to_multiple(features: Tensor, multiple: int) -> Tensor:
    """Append zeros to the steps of (batch, steps, size)."""
    steps = features.shape[1]
    return F.pad(features, (0, 0, 0, (steps + multiple - 1) // multiple * multiple - steps))


def plain_features(batch: Batch) -> Steps:
    """Return the audio's standardised features, (batch, frames, bands), and their lengths."""
    features, lengths = batch["features"].float(), batch["lengths"]
    return standardize(padded_to_multiple(features, FRAME_MULTIPLE), lengths), lengths


def augmented_features(
    batch: Batch, augment: Augment, long_enough: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the same as `plain_features` after random changes, with each utterance's tempo."""
    features, original = batch["features"].float(), batch["lengths"]
    tempo, lengths = augment.change_speed(features, original)
    fits = long_enough(lengths)
    tempo, lengths = torch.where(fits, tempo, 1), torch.where(fits, lengths, original)
    frames = -(-int(lengths.max()) // FRAME_MULTIPLE) * FRAME_MULTIPLE
    features = standardize(augment.stretch(features, original, tempo, frames), lengths)
    return augment.mask(features, lengths), lengths, tempo


def standardize(features: Tensor, lengths: Tensor) -> Tensor:
    """Per utterance: zero mean in each band, which removes the channel, and unit variance."""
    mask, count = frame_mask(lengths, features.shape[1])[..., None].float(), lengths[:, None, None]
    centred = (features - (features * mask).sum(dim=1, keepdim=True) / count) * mask
    variance = centred.square().sum(dim=(1, 2), keepdim=True) / (count * features.shape[2])
    return centred * (variance + 1e-5).rsqrt()
