"""A recurrent network that names the phone of each frame (Graves and Schmidhuber, 2005).

Silence takes the place of CTC's blank, so that the same decoder and aligner serve it.
"""

import itertools
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from torch import nn

from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError
from mmflow.core.settings import Share, UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks import TASKS
from mmflow.tasks.speech.ctc import BLANK, Ctc
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.encoders import Encoder, EncoderShape, Pyramid
from mmflow.tasks.speech.listener import frame_mask, survey_frames
from mmflow.tasks.speech.phones import Boundaries, at_frames, given_boundaries
from mmflow.tasks.speech.text import SPACE, plain_phone, survey_units
from mmflow.training.model import Facts, Prediction, Run, Task
from mmflow.training.model_dir import load_model
from mmflow.training.neural import Batch

_BETWEEN_EQUALS = np.log(1e-3)  # the least chance of a blank, without which no phone could double


class Framewise(Ctc):
    class Config(Ctc.Config):
        units: Literal["phone"] = "phone"
        encoder: EncoderShape = Pyramid(width=128, halvings=1)
        dropout: Share = 0.2
        aligner: str | None = None  # the label of a CTC model of phones, which finds the boundaries

        @pydantic.model_validator(mode="after")
        def _phones_need_a_lexicon(self) -> Self:
            if (self.aligner or self.decoder) and not self.lexicon:
                raise ValueError("`aligner` and `decoder` need `lexicon: FILE`. Add that.")
            return self

    reach = 0

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = Encoder(config.encoder, self.bands, config.dropout)
        self.head = nn.Sequential(
            nn.Dropout(config.dropout),
            nn.Linear(self.encoder.width, self.encoder.stride * len(self.units)),
        )
        self._aligners: list[Any] = []  # in a list, so that it is not saved
        self._labels: dict[int, np.ndarray] = {}

    @classmethod
    def uses(cls, config: Any) -> dict[str, str]:
        return super().uses(config) | ({"aligner": config.aligner} if config.aligner else {})

    @classmethod
    def check_used(cls, other: Any) -> None:
        if not isinstance(other, Ctc.Config) or other.units != "phone":
            raise ValueError("that model must be a CTC model with `units: phone`.")

    def take(self, key: str, folder: Path) -> None:
        if key != "aligner":
            return super().take(key, folder)
        self.facts.pop(key, None)
        models = load_class(TASKS["speech"], Task).models
        self._aligners.append(load_model(folder, models, trust_code=True))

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
        return survey_frames(data) | {
            "modalities": ["audio"],
            "units": units | {"symbols": symbols},
        }

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """An encoder that strides names several frames with each output."""
        return self.head(self.encoder(features, lengths)[0]).reshape(*features.shape[:2], -1)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        if self._aligners:
            return self._aligners[0].learnable(data, rows)
        return np.array([bool(given_boundaries(data, row)) for row in rows])

    def long_enough(self, batch: Batch, lengths: torch.Tensor) -> torch.Tensor:
        return lengths > 0

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        period = self.period(data.manifest["features"]["audio"])
        for row, frames in zip(rows, self.lengths(data, rows), strict=True):
            if row not in self._labels:
                names = at_frames(self._boundaries(data, row), frames, period).tolist()
                self._labels[row] = np.array(list(map(self.units.number_of, names)), np.int16)
        labels = [torch.from_numpy(self._labels[row]) for row in rows]
        return {"phones": nn.utils.rnn.pad_sequence(labels, batch_first=True).long()}

    def _boundaries(self, data: Dataset, row: int) -> Boundaries:
        if not self._aligners:
            return given_boundaries(data, row)
        from mmflow.tasks.speech.timing import time_words

        model, text = self._aligners[0], data.values("text", np.array([row]))[0]
        heard = [(0.0, model.hear(data, row))]
        words = time_words(model, heard, model.period(data.manifest["features"]["audio"]), text)
        spans = (phone for word in words for phone in word["phones"])
        return [
            own for p in spans for own in [(p["start"], plain_phone(p["phone"])), (p["end"], "")]
        ]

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


class FramewiseWords(Framewise):
    """With a lexicon and a decoder, it is the classic hybrid recogniser."""

    class Config(Framewise.Config):
        lexicon: UserPath
        # It scores each sound on many frames, which the language model must outweigh.
        decoder: DecoderSettings = DecoderSettings(
            order=2, weights=[3, 2, 5, 8], bonuses=[-4, 0, -8, 4]
        )

    def learn(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """With no best path of words, epochs are compared under the decoder's first settings."""
        self.facts["decoding"] = dict(
            zip(["weight", "bonus"], self.config.decoder.grid()[0], strict=True)
        )
        return super().learn(data, fold, run)
