"""The network that looks at frames: a small new one, or a pretrained backbone."""

import torch
from pydantic import Field, PositiveInt
from torch import nn

from mmflow.encoders import freeze
from mmflow.encoders.images import ImageEncoderSettings

_MOTION_GAIN = 8


class Vision(ImageEncoderSettings):
    """An `encoder` or a `backbone` takes the place of the layers that `channels` lists."""

    channels: list[PositiveInt] = Field(default=[16, 32, 64], min_length=1)  # a layer each
    tune: bool = True  # whether the backbone learns


def convolution(size: int, width: int, kernel: int, stride: int, padding: int) -> nn.Sequential:
    """Return a convolution from `size` channels to `width`, with batch norm and a ReLU."""
    layer = nn.Conv2d(size, width, kernel, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


class FrameNetwork(nn.Module):
    """Uint8 (frames, height, width, 3) to (frames, `self.width`, rows, columns)."""

    def __init__(self, vision: Vision, size: int, maps: bool = False, motion: bool = False) -> None:
        """A backbone pools, unless `maps` are wanted. With `motion`, channels are grey frames."""
        super().__init__()
        self.has_encoder, self.motion = vision.image_encoder is not None, motion
        if self.has_encoder:
            self.backbone = vision.new_image_encoder(size, 16 if maps else None, dilated=maps)
            if not vision.tune:
                freeze(self.backbone)
            self.width: int = self.backbone.output_shape[-1]
        else:
            pairs = zip([3, *vision.channels], vision.channels, strict=False)
            self.layers = nn.Sequential(*(convolution(*pair, 3, 2, 1) for pair in pairs))
            self.width = vision.channels[-1]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.has_encoder:
            return self.backbone(pixels).permute(0, 3, 1, 2)
        x = pixels.float() / 127.5 - 1
        if self.motion:  # neighbours differ so little that a new network would be slow to notice
            before, now, after = x.unbind(-1)
            x = torch.stack([_MOTION_GAIN * (before - now), now, _MOTION_GAIN * (after - now)], -1)
        return self.layers(x.permute(0, 3, 1, 2))
