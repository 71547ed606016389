"""Any encoder as the part of a model that turns pictures into feature maps."""

import math
from typing import Any, Self

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.core.hub import FromHub, timm_repository
from mmflow.core.settings import UserPath
from mmflow.encoders import Encoder, EncoderSettings, EncoderSpec, InputShape, parse_encoder
from mmflow.encoders.pretrained import Timm


class ImageEncoderSettings(FromHub):
    """The settings of a model whose own small CNN can give way to any encoder.

    `backbone: NAME` is short for a timm encoder that is tuned as far as the model's paper tunes it.
    """

    encoder: EncoderSpec | None = None
    backbone: str | None = None
    weights: UserPath | None = None  # the backbone's, in place of the hub's

    @pydantic.model_validator(mode="after")
    def _one_encoder(self) -> Self:
        if self.weights and not self.backbone:
            raise ValueError("`weights` goes with `backbone`. Name that too.")
        if self.encoder and self.backbone:
            raise ValueError("`encoder` and `backbone` both name the encoder. Take one out.")
        if self.encoder and "image" not in self.encoder.forms:
            raise ValueError(f"the encoder {self.encoder.kind} takes no pictures. Name another.")
        return self

    @property
    def image_encoder(self) -> EncoderSettings | None:
        """The settings of the encoder that is named, in either way."""
        if not self.backbone:
            return self.encoder
        block = {"name": self.backbone, "weights": self.weights, "revision": self.revision}
        return parse_encoder(block | {"kind": "timm", "tune": True})

    def repository(self) -> str | None:
        return timm_repository(self.backbone) if self.backbone and not self.weights else None

    def new_image_encoder(self, size: int, map_stride: int | None, dilated: bool = False) -> Any:
        """Build the named encoder, as a module with the methods of `FeatureMaps`.

        Args:
            size: The width of its pictures, in pixels.
            map_stride: The pixels to a cell of its feature map, or None for pooled features.
            dilated: Whether a pretrained CNN reaches that stride by dilating its later stages,
                instead of dropping them.
        """
        settings = self.image_encoder
        assert settings
        encoder = settings.build(InputShape("image", size, map_stride, dilated))
        # A timm model has real maps at several strides.
        if isinstance(encoder, Timm) and not encoder.config.layers:
            return encoder.backbone
        return FeatureMaps(encoder)


class FeatureMaps(nn.Module):
    """An encoder's output, at the stride that a model asks for.

    Attributes:
        output_shape: The rows, columns and channels that a square picture gives.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self.stride = encoder, encoder.shape.map_stride
        side = math.ceil(encoder.shape.size / self.stride) if self.stride else 1
        self.output_shape = (side, side, encoder.width)

    def forward(self, pixels: Tensor) -> Tensor:
        """Uint8 (images, height, width, 3) to (images, rows, columns, channels), or 1 by 1."""
        if not self.stride:
            return self.encoder(pixels).mean(dim=(1, 2), keepdim=True)
        return self.pyramid(pixels, 1)[0].permute(0, 2, 3, 1)

    def pyramid(self, pixels: Tensor, levels: int = 2) -> list[Tensor]:
        """The map at several strides, the finest first, each (images, channels, rows, columns)."""
        assert self.stride
        maps, pyramid = self.encoder(pixels).permute(0, 3, 1, 2), []
        for level in reversed(range(levels)):
            size = [math.ceil(side * 2**level / self.stride) for side in pixels.shape[1:3]]
            pyramid.append(F.interpolate(maps, size, mode="bilinear"))
        return pyramid

    def blank(self) -> Tensor:
        """One black picture of the size that it takes."""
        side = self.encoder.shape.size
        return torch.zeros(1, side, side, 3, dtype=torch.uint8)
