"""The base of speech models: units, batches of features, and their augmentation."""

import itertools
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F

from mmflow.core.errors import MmflowError
from mmflow.core.settings import UserPath
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.augment import Augment
from mmflow.tasks.speech.text import Units, survey_units
from mmflow.training.model import Facts
from mmflow.training.neural import Batch, Neural

# Kernels are compiled for each input shape, so batches come in few lengths.
FRAME_MULTIPLE = 32


def frame_mask(lengths: torch.Tensor, frames: int) -> torch.Tensor:
    """(batch, frames): true where a frame is no padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def strided(lengths: torch.Tensor, stride: int) -> torch.Tensor:
    """Rounds up, without negative numbers, which ONNX divides differently."""
    return (lengths + stride - 1) // stride


def frames_needed(units: list[int]) -> int:
    """A frame for each unit, and a blank between equal neighbours."""
    return len(units) + sum(first == second for first, second in itertools.pairwise(units))


def survey_frames(data: Dataset) -> Facts:
    shape = data.arrays("audio").item_shape
    # Neighbouring cepstral coefficients are unrelated, so stretching across them is harmful.
    return {"bands": shape[0], "cepstral": data.manifest["features"]["audio"]["kind"] == "mfcc"}


class Listener(Neural):
    class Config(Neural.Config):
        units: Literal["char", "word", "phone"] = "char"
        lexicon: UserPath | None = None
        augment: Augment = Augment()

        @pydantic.model_validator(mode="after")
        def _phones_need_a_lexicon(self) -> Self:
            if (self.units == "phone") != (self.lexicon is not None):
                raise ValueError(
                    "`units: phone` and `lexicon: FILE` go together. Set both or none."
                )
            return self

    needs = {"audio": AUDIO_FRAMES}
    longest_seconds: float = 30  # that `predict` gives it at once

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.bands: int = facts["bands"]
        self.units = Units(**facts["units"])
        if self.units.kind != config.units:
            raise MmflowError(
                f"The `init_from` model has `units: {self.units.kind}`. Use the same."
            )

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_frames(data) | {"modalities": ["audio"]}
        texts = data.values("text", rows)
        return facts | {"units": survey_units(texts, config.units, config.lexicon, data.language)}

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

    def plain(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Standardised features, (batch, frames, bands), and their lengths."""
        features, lengths = batch["features"].float(), batch["lengths"]
        features = F.pad(features, (0, 0, 0, -features.shape[1] % FRAME_MULTIPLE))
        return standardize(features, lengths), lengths

    def augmented(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """As `plain`, with each utterance's tempo."""
        augment: Augment = self.config.augment
        if self.facts["cepstral"]:
            augment = augment.model_copy(update={"warp": 0})
        features, original = batch["features"].float(), batch["lengths"]
        tempo, lengths = augment.change_speed(features, original)
        fits = self.long_enough(batch, lengths)  # or it keeps its tempo
        tempo, lengths = torch.where(fits, tempo, 1), torch.where(fits, lengths, original)
        frames = -(-int(lengths.max()) // FRAME_MULTIPLE) * FRAME_MULTIPLE
        features = standardize(augment.stretch(features, original, tempo, frames), lengths)
        return augment.mask(features, lengths), lengths, tempo

    def long_enough(self, batch: Batch, lengths: torch.Tensor) -> torch.Tensor:
        """Which utterances would still have room for their transcripts at these lengths."""
        return lengths > 0


def standardize(features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Per utterance: zero mean in each band, which removes the channel, and unit variance."""
    mask, count = frame_mask(lengths, features.shape[1])[..., None].float(), lengths[:, None, None]
    centred = (features - (features * mask).sum(dim=1, keepdim=True) / count) * mask
    variance = centred.square().sum(dim=(1, 2), keepdim=True) / (count * features.shape[2])
    return centred * (variance + 1e-5).rsqrt()
