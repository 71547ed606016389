"""The type of a setting that names a shared encoder, or one of those that only speech has."""

from typing import Annotated

import pydantic

from mmflow.encoders import EncoderSettings, encoder_validator

_ENCODERS = {
    "conv": "mmflow.tasks.speech.conv_ctc:ConvEncoder",
    "deep_speech2": "mmflow.tasks.speech.deep_speech2:DeepSpeechEncoder",
    "pyramid": "mmflow.tasks.speech.encoders:Pyramid",
}
SpeechEncoderSpec = Annotated[
    pydantic.SerializeAsAny[EncoderSettings], encoder_validator(_ENCODERS)
]
