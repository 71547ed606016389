"""What all speech models share: their units, and batches of features with their augmentation."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.core.settings import UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.sequences import frame_mask
from mmflow.encoders.spec_augment import Augment
from mmflow.tasks.speech.text import SPACE, Units, comparable, survey_units
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Measures, Prediction
from mmflow.training.neural import Neural

# Kernels are compiled for each input shape, so batches come in few lengths.
FRAME_MULTIPLE = 32
LONGEST_SECONDS = 30  # that `predict` gives a model at once


class SpeechSettings(Neural.Config):
    """The keys that every speech model has."""

    units: Literal["char", "word", "phone"] = "char"
    lexicon: UserPath | None = None
    augment: Augment = Augment()

    @pydantic.model_validator(mode="after")
    def _phones_need_a_lexicon(self) -> Self:
        if (self.units == "phone") != (self.lexicon is not None):
            raise ValueError("`units: phone` and `lexicon: FILE` go together. Set both or none.")
        return self


def survey_frames(data: Dataset) -> Facts:
    """Return what a model keeps of the audio's features. A waveform counts as one band."""
    shape = data.arrays("audio").item_shape or (1,)
    # Neighbouring cepstral coefficients are unrelated, so stretching across them is harmful.
    is_cepstral = data.features["audio"]["kind"] == "mfcc"
    return {"bands": shape[0], "cepstral": is_cepstral, "modalities": ["audio"]}


def survey_speech(config: Any, data: Dataset, rows: Rows) -> Facts:
    """Return the same as `survey_frames`, with the units of the training transcripts."""
    units = survey_units(data.values("text", rows), config.units, config.lexicon, data.language)
    return survey_frames(data) | {"units": units}


def units_in(facts: Facts, config: Any) -> Units:
    """Return the units in a model's facts, which must be of the kind in its settings."""
    units = Units(**facts["units"])
    if units.kind != config.units:
        raise MmflowError(f"The `init_from` model has `units: {units.kind}`. Use the same.")
    return units


def frames_needed(units: list[int]) -> int:
    """A frame for each unit, and a blank between equal neighbours."""
    return len(units) + sum(first == second for first, second in itertools.pairwise(units))


class SpeechCollator(Collator):
    """Gives `features` (batch, frames, bands) and their `lengths`.

    The targets are all transcripts' `units` end to end, with each one's `unit_counts` and
    `frames_needed`.
    """

    def __init__(self, units: Units) -> None:
        self.units = units

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        return data.arrays("audio").lengths[rows]

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        features = torch.from_numpy(data.arrays("audio").padded(rows))
        return {"features": features, "lengths": torch.from_numpy(self.lengths(data, rows))}

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        spelt = [self.units.encode(text) for text in data.values("text", rows)]
        return {
            "units": torch.tensor(list(itertools.chain(*spelt)), dtype=torch.long),
            "unit_counts": torch.tensor([len(units) for units in spelt]),
            "frames_needed": torch.tensor([frames_needed(units) for units in spelt]),
        }


def plain_features(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return a batch's standardised features, (batch, frames, bands), and their lengths."""
    features, lengths = batch["features"].float(), batch["lengths"]
    features = F.pad(features, (0, 0, 0, -features.shape[1] % FRAME_MULTIPLE))
    return standardize(features, lengths), lengths


def augmented_features(
    batch: Batch, augment: Augment, cepstral: bool, long_enough: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the same as `plain_features` after random changes, with each utterance's tempo.

    Args:
        batch: From a `SpeechCollator`.
        augment: The changes.
        cepstral: Whether the features are cepstral coefficients.
        long_enough: Says which of some new lengths will do. The other utterances keep their tempo.
    """
    if cepstral:
        augment = augment.model_copy(update={"warp": 0})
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


def phone_errors(
    units: Units, data: Dataset, rows: Rows, predictions: list[Prediction]
) -> Measures:
    """Return the terms of `per` for a model of phones, by the transcripts in its own lexicon."""
    if units.kind != "phone":
        return {}
    terms = []
    for text, prediction in zip(data.values("text", rows), predictions, strict=True):
        symbols = units.spell(comparable(text or "", data.language))
        said = [units.number_of(symbol) for symbol in symbols if symbol != SPACE]
        heard = [units.number_of(symbol) for symbol in prediction["phones"].split()]
        terms.append((Levenshtein.distance(said, heard), len(said)))
    return {"per": np.array(terms)}
