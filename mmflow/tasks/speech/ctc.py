"""Connectionist temporal classification (Graves et al., 2006), around any network."""

import itertools
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F

from mmflow.core.errors import MmflowError
from mmflow.core.settings import UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.augment import Augment
from mmflow.tasks.speech.text import Units, survey_units
from mmflow.training.model import Facts, Prediction
from mmflow.training.neural import Batch, Neural

BLANK = 0
# Kernels are compiled for each input shape, so batches come in few lengths.
_FRAME_MULTIPLE = 32


def frame_mask(lengths: torch.Tensor, frames: int) -> torch.Tensor:
    """(batch, frames): true where a frame is no padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def frames_needed(units: list[int]) -> int:
    """A frame for each unit, and a blank between equal neighbours."""
    return len(units) + sum(first == second for first, second in itertools.pairwise(units))


class Ctc(Neural):
    """A subclass builds its layers from `bands` and `len(units)`, and defines `forward`."""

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

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.bands: int = facts["bands"]
        self.units = Units(**facts["units"])
        if self.units.kind != config.units:
            raise MmflowError(
                f"The `init_from` model has `units: {self.units.kind}`. Use the same."
            )

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(batch, frames, bands), zero beyond `lengths`, to logits (batch, outputs, units).

        `frames` is a multiple of 32.
        """
        raise NotImplementedError

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        """How many outputs `forward` gives for so many frames. Override it if the model strides."""
        return lengths

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        if not (shape := data.arrays("audio").item_shape):
            raise MmflowError("CTC models need frames, not a waveform. Use `kind: log_mel`.")
        units = survey_units(data.values("text", rows), config.units, config.lexicon)
        # Neighbouring cepstral coefficients are unrelated, so stretching across them is harmful.
        cepstral = data.manifest["features"]["audio"]["kind"] == "mfcc"
        return {"bands": shape[0], "cepstral": cepstral, "units": units}

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        return data.arrays("audio").lengths[rows]

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        needed = [frames_needed(self.units.encode(text)) for text in data.values("text", rows)]
        return self.output_lengths(torch.from_numpy(self.lengths(data, rows))).numpy() >= needed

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

    def loss(self, batch: Batch) -> torch.Tensor:
        augment: Augment = self.config.augment
        if self.facts["cepstral"]:
            augment = augment.model_copy(update={"warp": 0})
        features, original = batch["features"].float(), batch["lengths"]
        tempo, lengths = augment.change_speed(features, original)
        # An utterance that speeding up would leave too short for its transcript keeps its tempo.
        fits = self.output_lengths(lengths) >= batch["frames_needed"]
        tempo, lengths = torch.where(fits, tempo, 1), torch.where(fits, lengths, original)
        features = augment.stretch(features, original, tempo, _padded_size(int(lengths.max())))
        logits = self(augment.mask(_standardize(features, lengths), lengths), lengths)
        log_probs = logits.float().log_softmax(dim=-1).transpose(0, 1)
        outputs = self.output_lengths(lengths)
        if int(outputs.max()) > len(log_probs):
            raise MmflowError(
                f"{type(self).__name__} gives {len(log_probs)} outputs where `output_lengths` "
                f"promises {int(outputs.max())}. Override `output_lengths` to match its stride."
            )
        losses = F.ctc_loss(log_probs, batch["units"], outputs, batch["unit_counts"], BLANK, "none")
        return losses.mean()

    def logits(self, batch: Batch) -> torch.Tensor:
        features, lengths = batch["features"].float(), batch["lengths"]
        features = F.pad(features, (0, 0, 0, _padded_size(features.shape[1]) - features.shape[1]))
        return self(_standardize(features, lengths), lengths)

    def infer(self, batch: Batch) -> list[Prediction]:
        """Greedy decoding: the best unit of each frame; merge repeats, then drop blanks."""
        paths = self.logits(batch).argmax(dim=-1).tolist()
        outputs = self.output_lengths(batch["lengths"]).tolist()
        return [
            self.units.decode(unit for unit, _ in itertools.groupby(path[:count]) if unit != BLANK)
            for path, count in zip(paths, outputs, strict=True)
        ]


def _padded_size(frames: int) -> int:
    return -(-frames // _FRAME_MULTIPLE) * _FRAME_MULTIPLE


def _standardize(features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """Per utterance: zero mean in each band, which removes the channel, and unit variance."""
    mask, count = frame_mask(lengths, features.shape[1])[..., None].float(), lengths[:, None, None]
    centred = (features - (features * mask).sum(dim=1, keepdim=True) / count) * mask
    variance = centred.square().sum(dim=(1, 2), keepdim=True) / (count * features.shape[2])
    return centred * (variance + 1e-5).rsqrt()
