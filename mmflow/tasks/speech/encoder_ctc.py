"""CTC on any encoder, with one dense layer on top."""

from typing import Any

import pydantic
import torch
from torch import nn

from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import InputShape
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.encoders import SpeechEncoderSpec
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, require_features


class EncoderCtc(Ctc):
    """It takes frames of features, or the waveform if that is what its encoder takes."""

    class Config(Ctc.Config):
        encoder: SpeechEncoderSpec = pydantic.Field({"kind": "lstm"}, validate_default=True)

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        shape = InputShape("sequence", self.bands)
        if "sequence" not in config.encoder.forms:
            shape = InputShape("waveform", facts["sample_rate"])
        self.takes_waveform = shape.form == "waveform"
        self.encoder = config.encoder.build(shape)
        self.head = nn.Linear(self.encoder.width, len(self.units))

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        kinds = AUDIO_FRAMES if "sequence" in config.encoder.forms else ("waveform",)
        require_features({"audio": kinds}, features, "This encoder")

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        sample_rate = data.features["audio"].get("sample_rate")
        return super().survey(config, data, rows) | {"sample_rate": sample_rate}

    def plain(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        if self.takes_waveform:
            return batch["features"], batch["lengths"]
        return super().plain(batch)

    def augmented(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, Any]:
        return (*self.plain(batch), None) if self.takes_waveform else super().augmented(batch)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder.output_lengths(lengths)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(features, lengths))
