"""A few frames of a video, evenly spaced in time, treated as images."""

from typing import ClassVar

import pydantic
from PIL import Image

from mmflow.data.example import Example
from mmflow.data.features.backbone import Backbone
from mmflow.data.features.image import Pictures, Pixels


class Frames(Pictures):
    """The base of features that treat a few evenly spaced frames of a video as images."""

    frames: int = pydantic.Field(default=4, ge=1, le=64)
    max_seconds: pydantic.PositiveFloat = 600

    column: ClassVar[str] = "video"
    least_work = 512 << 10
    libraries: ClassVar[tuple[str, ...]] = ("av", "pillow")

    def pictures(self, example: Example, least_side: int) -> list[Image.Image]:
        from mmflow.data.video import sample_frame_range, sample_frames

        video = example.media["video"]
        if example.frames:
            return sample_frame_range(video, self.frames, self.max_seconds, *example.frames)
        return sample_frames(video, self.frames, self.max_seconds, example.span)


class VideoPixels(Frames, Pixels):
    """The frames' centre squares as uint8 RGB, stacked to shape (frames * size, size * 3)."""


class VideoBackbone(Frames, Backbone):
    """A timm backbone's pooled output, averaged over the frames, of shape (features,)."""

    libraries = ("av", *Backbone.libraries)
