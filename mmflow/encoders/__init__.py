"""Encoders: networks that turn an input into features. One block of settings names any of them.

Subclass `Encoder` for one of your own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from torch import Tensor, nn

from mmflow.core.code import load_class, resolve, user_file
from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.encoders.sequences import on_real_steps

ENCODERS = {
    "cnn": "mmflow.encoders.untrained:Cnn",
    "cnn3d": "mmflow.encoders.video:Cnn3d",
    "conformer": "mmflow.encoders.conformer:Conformer",
    "lstm": "mmflow.encoders.untrained:Lstm",
    "mlp": "mmflow.encoders.untrained:Mlp",
    "transformer": "mmflow.encoders.untrained:Transformer",
    "timm": "mmflow.encoders.pretrained:Timm",
    "huggingface": "mmflow.encoders.pretrained:HuggingFace",
}

Form = Literal["image", "sequence", "text", "video", "waveform"]


@dataclass(frozen=True)
class InputShape:
    """What an encoder is given.

    Attributes:
        form: An `image` is uint8 (batch, height, width, 3). A `sequence` is float32 (batch, steps,
            size). A `waveform` is float32 (batch, samples). A `text` is (batch, tokens), from the
            encoder's own `tokenize`. A `video` is uint8 (batch, steps, height, width, 3).
        size: A picture's width, the number of values in a step, or a waveform's sample rate.
        map_stride: The pixels to a cell of an image's feature map, or None if it will be pooled.
        dilated: Whether a pretrained CNN should reach that stride by dilating its later stages.
        description: A published network's own settings, with which it is built without the hub.
    """

    form: Form
    size: int
    map_stride: int | None = None
    dilated: bool = False
    description: Mapping[str, Any] | None = None


class EncoderSettings(Settings):
    """The block that names an encoder. Each encoder's `Config` adds its own keys."""

    kind: str = ""  # a name in ENCODERS, or my_file.py:Name
    tune: bool = True  # if not, its weights stay as they start
    reference: str = pydantic.Field("", exclude=True, repr=False)

    @property
    def forms(self) -> tuple[Form, ...]:
        """The forms of input that it takes. An encoder of images takes a video frame by frame."""
        forms = load_class(self.reference, Encoder).forms
        return (*forms, "video") if "image" in forms and "video" not in forms else forms

    def build(self, shape: InputShape) -> "Encoder":
        """Return a new encoder. A pretrained one gets its weights when training starts."""
        if shape.form not in self.forms:
            raise MmflowError(
                f"The encoder {self.kind} takes {' or '.join(self.forms)} inputs, and this input's "
                f"form is {shape.form}. Choose another encoder, or other features."
            )
        kind = load_class(self.reference, Encoder)
        if shape.form not in kind.forms:
            return _EachFrame(self, shape)
        encoder = kind(self, shape)
        if not self.tune:
            encoder.freeze()
        return encoder

    def references(self) -> list[str]:
        return [self.reference]

    def identity(self) -> dict[str, Any]:
        """Without the place of a user's file, whose code is hashed apart."""
        return super().identity() | {"kind": self.kind.rpartition(":")[2], "reference": None}


class Encoder(nn.Module):
    """A subclass sets `forms` and `self.width`, and defines `forward`.

    Args:
        config: An instance of `Config`, whose fields are the encoder's keys in params.yaml.
        shape: Its input.
    """

    class Config(EncoderSettings):
        """The encoder's settings."""

    forms: ClassVar[tuple[Form, ...]] = ("sequence",)
    width: int  # of its outputs

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__()
        self.config, self.shape = config, shape

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        """Encode a batch.

        Args:
            values: As `InputShape` describes them. Padding is zero.
            lengths: (batch,), each example's number of steps. None for images.

        Returns:
            (batch, rows, columns, width) for images, and otherwise (batch, outputs, width).
        """
        raise NotImplementedError

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """How many outputs it gives for so many steps. Override it if the encoder strides."""
        return lengths

    def freeze(self) -> None:
        """Stop it from learning, as `tune: false` asks."""
        freeze(self)


class _EachFrame(Encoder):
    """An encoder of images on the frames of a video. Each frame's map is averaged."""

    def __init__(self, config: EncoderSettings, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.frames = config.build(replace(shape, form="image"))
        self.width = self.frames.width

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        return on_real_steps(lambda pixels: self.frames(pixels).mean(dim=(1, 2)), values, lengths)


def parse_encoder(block: Any, kinds: Mapping[str, str] = ENCODERS) -> EncoderSettings:
    """Return the settings of the encoder that a block names, or that a lone `kind` does."""
    if isinstance(block, EncoderSettings):
        return block
    block = {"kind": block} if isinstance(block, str) else block
    if not (isinstance(block, dict) and "kind" in block):
        raise ValueError(f"give its `kind`, which is one of {', '.join(kinds)}.")
    try:
        reference = resolve(kind := str(block["kind"]), kinds, "kind")
        settings = load_class(reference, Encoder).Config
    except MmflowError as error:
        raise ValueError(str(error)) from None
    kind = reference if user_file(reference) else kind
    return settings.model_validate(block | {"kind": kind, "reference": reference})


def encoder_validator(further_kinds: Mapping[str, str]) -> Any:
    """Return what `EncoderSpec` is annotated with, for a task that has further encoders."""
    return pydantic.BeforeValidator(partial(parse_encoder, kinds={**further_kinds, **ENCODERS}))


# The type of a setting that names an encoder.
EncoderSpec = Annotated[pydantic.SerializeAsAny[EncoderSettings], encoder_validator({})]


def freeze(module: Any) -> Any:
    """Stop a module from learning, and keep it in evaluation mode inside any `Neural`."""
    module.stays_frozen = True
    return module.requires_grad_(False).eval()


def keep_frozen(model: nn.Module) -> None:
    """Put back into evaluation mode those of a model's modules that `freeze` has been given."""
    for module in model.modules():
        if module is not model and getattr(module, "stays_frozen", False):
            module.eval()
