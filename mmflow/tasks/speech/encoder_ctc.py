"""CTC on any encoder, with one dense layer on top."""

from typing import Any, Self

import pydantic
import torch
from torch import nn

from mmflow.encoders import EncoderSettings, InputShape
from mmflow.encoders.pretrained import Pretrained
from mmflow.encoders.sequences import stride_of
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.encoder_kinds import SpeechEncoderSpec
from mmflow.tasks.speech.fine_tuning import NEW_LAYERS_LR, PUBLISHED_LR
from mmflow.tasks.speech.settings import takes_waveform
from mmflow.training.model import Facts

_LEAST_MULTIPLE = 8  # of the steps of a batch


class EncoderCtc(Ctc):
    """Its encoder reads the joined inputs, or else the waveform if that is what it takes."""

    class Config(Ctc.Config):
        encoder: SpeechEncoderSpec = pydantic.Field({"kind": "lstm"}, validate_default=True)

        @pydantic.model_validator(mode="after")
        def _published_weights_learn_slowly(self) -> Self:
            encoders = [self.encoder, *self.encoders.values()]
            is_published = any(isinstance(each, Pretrained.Config) for each in encoders)
            if not is_published or self.train.model_fields_set & {"lr", "backbone_lr"}:
                return self
            rates = {"lr": NEW_LAYERS_LR, "backbone_lr": PUBLISHED_LR}
            return self.model_copy(update={"train": self.train.model_copy(update=rates)})

        def input_encoders(self) -> dict[str, EncoderSettings]:
            return self.encoders | ({"audio": self.encoder} if takes_waveform(self.encoder) else {})

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder: Any = None
        if takes_waveform(config.encoder):
            self.moved_weights = {"encoder": "speech_inputs.encoded.0.encoder"}  # type: ignore[misc]
            self.speech_inputs.multiple = 1
        else:
            self.encoder = config.encoder.build(InputShape("sequence", self.bands))
            self.speech_inputs.multiple = max(_LEAST_MULTIPLE, stride_of(self.encoder))
        self.head = nn.Linear(self.encoder.width if self.encoder else self.bands, len(self.units))

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder.output_lengths(lengths) if self.encoder else lengths

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(features, lengths) if self.encoder else features)
