"""The keys that speech models share, and what they ask of a dataset's features."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Fraction, UserPath
from mmflow.data.features import AUDIO_FRAMES, modality_of, parse_features
from mmflow.encoders import EncoderSettings, parse_encoder
from mmflow.encoders.spec_augment import Augment
from mmflow.models.augmentation import VideoAugmentation
from mmflow.models.encoded_input import form_of, forms_of
from mmflow.tasks.speech.encoder_kinds import SpeechEncoderSpec
from mmflow.tasks.speech.noise import Reverberation, TrainingNoise, recordings_in
from mmflow.training.model import Features, require_features
from mmflow.training.neural import Neural

_DEFAULT_ENCODERS: dict[str, dict[str, Any]] = {
    "video": {"kind": "cnn3d"},
    "sequence": {"kind": "mlp", "layers": 1},
}
_FRONT_ENDS = ("log_mel", "mfcc", "spectrogram")


class SpeechAugment(Augment):
    """The block `augment`."""

    noise: TrainingNoise | None = None
    reverb: Reverberation | None = None
    video: VideoAugmentation = VideoAugmentation()
    modality_dropout: Fraction = 0.15  # how often an utterance goes without each of several inputs

    @property
    def changes_samples(self) -> bool:
        """Whether it works on the waveform."""
        return bool(self.noise or self.reverb)

    def check_features(self, features: Features) -> None:
        """Refuse to add sounds to anything but a waveform, or from a folder that has none."""
        if self.changes_samples:
            require_features({"audio": ("waveform",)}, features, "Adding noise or reverberation")
        for block in self.noise, self.reverb:
            if block and block.folder and block.folder.exists():
                recordings_in(block.folder)


class SpeechSettings(Neural.Config):
    """The keys that every speech model has."""

    units: Literal["char", "bpe", "word", "phone"] = "char"
    lexicon: UserPath | None = None
    bpe_size: int = pydantic.Field(256, ge=2, le=100_000)  # the most units that `bpe` makes
    modalities: list[str] | None = pydantic.Field(None, min_length=1)  # by default, `audio`
    encoders: dict[str, SpeechEncoderSpec] = {}  # by input, in front of the model's own layers
    front_end: dict[str, Any] = {}  # the features that it makes of a dataset's waveforms
    augment: SpeechAugment = SpeechAugment()

    @pydantic.model_validator(mode="after")
    def _phones_need_a_lexicon(self) -> Self:
        if (self.units == "phone") != (self.lexicon is not None):
            raise ValueError("`units: phone` and `lexicon: FILE` go together. Set both or none.")
        return self

    def input_encoders(self) -> dict[str, EncoderSettings]:
        """By input, the encoders that come before the model's own layers."""
        return self.encoders


def input_names(config: SpeechSettings, features: Features) -> list[str]:
    """Return a model's inputs. The first sets its clock, and is `audio` if it has that."""
    usable = [name for name in features if _has_steps(name, features[name])]
    for name in config.modalities or ():
        if name not in usable:
            raise MmflowError(
                f"`modalities`: the dataset has no sequence {name!r}. {suggest(name, usable)}"
            )
    if not usable:
        raise MmflowError(
            "A speech model needs sound or another sequence. Put `audio: {kind: log_mel}` or "
            "`video: {kind: frames}` under the dataset's `features`."
        )
    names = config.modalities or (["audio"] if "audio" in usable else usable)
    return sorted(set(names), key=lambda name: (name != "audio", name))


def _has_steps(name: str, settings: Mapping[str, Any]) -> bool:
    is_pooled = settings["kind"] == "pretrained" and settings["pooling"] != "none"
    is_flat = modality_of(name, settings) in ("text", "numbers", "image")
    return bool(forms_of(name, settings)) and not (is_pooled or is_flat)


def takes_waveform(encoder: EncoderSettings | None) -> bool:
    """Return whether an encoder reads samples, and not frames."""
    return encoder is not None and "waveform" in encoder.forms and "sequence" not in encoder.forms


def is_own_audio(name: str, features: Features) -> bool:
    """Return whether an input is the waveform or the frames that get speech's own augmentation."""
    return name == "audio" and features[name]["kind"] != "pretrained"


def default_encoders(config: SpeechSettings, features: Features) -> dict[str, dict[str, Any]]:
    """Return the block of an encoder for each input that needs one and has none."""
    blocks = {}
    for name in input_names(config, features):
        if name not in config.input_encoders() and not is_own_audio(name, features):
            if (form := forms_of(name, features[name])[0]) not in _DEFAULT_ENCODERS:
                raise MmflowError(f"The waveform {name} needs an encoder. Name it `audio`.")
            blocks[name] = _DEFAULT_ENCODERS[form]
    return blocks


def all_encoders(config: SpeechSettings, defaults: Mapping[str, Any]) -> dict[str, EncoderSettings]:
    """Return each input's encoder, given what `default_encoders` gave."""
    parsed = {name: parse_encoder(block) for name, block in defaults.items()}
    return parsed | config.input_encoders()


def front_end_of(block: Mapping[str, Any], sample_rate: int) -> Any:
    """Return the feature that a block `front_end` names."""
    feature = parse_features({"audio": {**block, "sample_rate": sample_rate}}, "front_end")["audio"]
    if feature.kind not in _FRONT_ENDS:
        raise MmflowError(f"`front_end.kind` must be one of {', '.join(_FRONT_ENDS)}. Change it.")
    return feature


def check_inputs(config: SpeechSettings, features: Features) -> None:
    """Raise `MmflowError` if a model with these settings cannot read a dataset's features."""
    names = input_names(config, features)
    encoders = all_encoders(config, default_encoders(config, features))
    for name, encoder in encoders.items():
        if name not in names:
            raise MmflowError(
                f"`encoders`: the model has no input {name!r}. Add it to `modalities`."
            )
        if not is_own_audio(name, features):
            form_of(name, features[name], encoder)
        elif takes_waveform(encoder):
            require_features({"audio": ("waveform",)}, features, "This encoder")
        else:
            form_of(name, {"kind": AUDIO_FRAMES[0]}, encoder)
    if "audio" in names:
        config.augment.check_features(features)
    if config.front_end:
        require_features({"audio": ("waveform",)}, features, "`front_end`")
        front_end_of(config.front_end, features["audio"]["sample_rate"])
