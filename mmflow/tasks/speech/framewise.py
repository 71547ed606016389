"""A recurrent network that names the phone of each frame (Graves and Schmidhuber, 2005).

Silence takes the place of CTC's blank, so that the same decoder and aligner serve it.
"""

import itertools
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Fraction
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.sequences import frame_mask
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.collator import SpeechCollator
from mmflow.tasks.speech.ctc import BLANK, Ctc
from mmflow.tasks.speech.encoder_kinds import SpeechEncoderSpec
from mmflow.tasks.speech.encoders import RecurrentEncoder
from mmflow.tasks.speech.inputs import SpeechInputs, survey_inputs
from mmflow.tasks.speech.phones import Boundaries, at_frames, frame_period, given_boundaries
from mmflow.tasks.speech.text import SPACE, Units, plain_phone, survey_units
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Prediction, Run

# The least probability of a blank, without which no phone could double.
_BETWEEN_EQUALS = np.log(1e-3)


class Framewise(Ctc):
    """With a lexicon and a decoder, it is the classic hybrid recogniser of words."""

    class Config(Ctc.Config):
        units: Literal["phone"] = "phone"
        encoder: SpeechEncoderSpec = pydantic.Field(
            {"kind": "pyramid", "width": 128, "halvings": 1}, validate_default=True
        )
        dropout: Fraction = 0.2
        aligner: str | None = None  # the label of a CTC model of phones, which finds the boundaries

        @pydantic.model_validator(mode="after")
        def _phones_need_a_lexicon(self) -> Self:
            if (self.aligner or self.decoder) and not self.lexicon:
                raise ValueError("`aligner` and `decoder` need `lexicon: FILE`. Add that.")
            return self

        @pydantic.model_validator(mode="after")
        def _reads_only_frames(self) -> Self:
            if self.encoders or self.modalities not in (None, ["audio"]):
                raise ValueError("it reads only audio. Take `encoders` and `modalities` out.")
            return self

    needs = {"audio": AUDIO_FRAMES}
    dependencies = Ctc.dependencies | {"aligner": Dependency(Ctc, {"units": "phone"}, "teacher")}
    reach = 0

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = RecurrentEncoder(config.encoder, self.bands, config.dropout)
        self.head = nn.Sequential(
            nn.Dropout(config.dropout),
            nn.Linear(self.encoder.width, self.encoder.stride * len(self.units)),
        )
        self.collator = PhoneCollator(self.speech_inputs, self.units, self.teachers)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        units: Facts = {"kind": "phone", "symbols": [], "lexicon": {}, "capitals": False}
        if config.lexicon:
            units = survey_units(data.values("text", rows), "phone", config.lexicon, data.language)
        names: Any = (plain_phone(symbol) for symbol in units["symbols"] if symbol != SPACE)
        if not config.aligner:
            names = (name for row in rows for _, name in given_boundaries(data, row) if name)
        if not (symbols := sorted(set(names))):
            raise MmflowError(
                "framewise needs phone boundaries, and this corpus has none. "
                "Name a CTC model of phones that can find them, as `aligner: LABEL`."
            )
        return survey_inputs(config, data, rows) | {"units": units | {"symbols": symbols}}

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """An encoder that strides names several frames with each output."""
        return self.head(self.encoder(features, lengths)[0]).reshape(*features.shape[:2], -1)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        if aligner := self.teachers.get("aligner"):
            return aligner.learnable(data, rows)
        return np.array([bool(given_boundaries(data, row)) for row in rows])

    def long_enough(self, batch: Batch, lengths: torch.Tensor) -> torch.Tensor:
        return lengths > 0

    def learn(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """With no best path of words, epochs are compared under the decoder's first settings."""
        if self.config.decoder:
            weight, bonus = self.config.decoder.grid()[0]
            self.facts["decoding"] = {"weight": weight, "bonus": bonus}
        return super().learn(data, fold, run)

    def loss(self, batch: Batch) -> torch.Tensor:
        features, lengths, tempo = self.augmented(batch)
        frames = (torch.arange(features.shape[1], device=tempo.device) * tempo[:, None]).round()
        phones = batch["phones"].gather(1, frames.long().minimum(batch["lengths"][:, None] - 1))
        errors = F.cross_entropy(self(features, lengths).float().mT, phones, reduction="none")
        return (errors * frame_mask(lengths, features.shape[1])).sum() / (100 * len(lengths))

    def emissions(self, batch: Batch) -> Any:
        for log_probs in super().emissions(batch):
            log_probs[:, BLANK] = np.logaddexp(log_probs[:, BLANK], _BETWEEN_EQUALS)
            yield log_probs

    def transcribe(self, log_probs: np.ndarray) -> Prediction:
        """`frames` holds each run of one phone, with its length. Words need a `decoder`."""
        names = ["", *self.units.symbols]
        runs = itertools.groupby(log_probs.argmax(axis=1).tolist())
        frames = [(names[unit], len(list(run))) for unit, run in runs]
        found: Prediction = {"phones": " ".join(name for name, _ in frames if name)}
        return self.decoded(log_probs, {"text": ""}) | found | {"frames": frames}


class PhoneCollator(SpeechCollator):
    """Its target is `phones`, (batch, frames): the unit of each frame.

    Args:
        inputs: The model's own.
        units: The model's phones.
        teachers: The model's own. An `aligner` among them finds the boundaries.
    """

    def __init__(self, inputs: SpeechInputs, units: Units, teachers: dict[str, Any]) -> None:
        super().__init__(inputs, units)
        self._teachers = teachers
        self._labels: dict[int, np.ndarray] = {}

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        for row, frames in zip(rows, self.lengths(data, rows), strict=True):
            if row not in self._labels:
                names = at_frames(self._boundaries(data, row), frames, frame_period(data)).tolist()
                self._labels[row] = np.array(list(map(self.units.number_of, names)), np.int16)
        labels = [torch.from_numpy(self._labels[row]) for row in rows]
        return {"phones": nn.utils.rnn.pad_sequence(labels, batch_first=True).long()}

    def _boundaries(self, data: Dataset, row: int) -> Boundaries:
        if not (aligner := self._teachers.get("aligner")):
            return given_boundaries(data, row)
        from mmflow.tasks.speech.timing import time_words

        emissions = [(0.0, aligner.emissions_of(data, row))]
        (text,) = data.values("text", np.array([row]))
        boundaries: Boundaries = []
        for word in time_words(aligner, emissions, aligner.period(data.features), text):
            for phone in word["phones"]:
                boundaries += [(phone["start"], plain_phone(phone["phone"])), (phone["end"], "")]
        return boundaries
