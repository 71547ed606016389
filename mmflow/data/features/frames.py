"""A video as a sequence: features of each frame, with its time."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pydantic
from PIL import Image
from pydantic import PositiveFloat

from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record
from mmflow.data.features.pretrained import TimmFeature

_Edge = Annotated[float, pydantic.Field(ge=0, le=1)]
_DECODED_AT_ONCE = 32
_THUMBNAIL = 40  # pixels across, at least
_MOST_BYTES = 2 << 30  # of one video's features, which are held until its shard is written


class FramePixels(Feature):
    """A video's frames as uint8 RGB, of shape (frames, size * size * 3)."""

    size: int = pydantic.Field(default=32, ge=1, le=1_024)
    crop: tuple[_Edge, _Edge, _Edge, _Edge] | None = None  # the centre square if unset
    fps: float | None = pydantic.Field(default=None, gt=0, le=1_000)  # every frame if unset
    folder_fps: PositiveFloat = 30  # of a folder of frames, which has no clock
    max_seconds: PositiveFloat = 600

    least_work = 512 << 10
    libraries: ClassVar[tuple[str, ...]] = ("av", "pillow")

    @pydantic.field_validator("crop")
    @classmethod
    def _has_an_inside(cls, box: Any) -> Any:
        if box and min(box[2] - box[0], box[3] - box[1]) < 0.02:
            raise ValueError("give left, top, right and bottom, as in [0.2, 0.5, 0.8, 1].")
        return box

    def compute(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Compute the features of a batch of frames.

        Args:
            pixels: Uint8 RGB, of shape (frames, size, size, 3).

        Returns:
            An array of shape (frames, height, width, channels) for each column, by its name.
        """
        return {"video": pixels}

    def columns(self) -> dict[str, Any]:
        blank = self.compute(np.zeros((1, self.size, self.size, 3), np.uint8))
        return {
            name: pa.large_list(pa.list_(pa.from_numpy_dtype(values.dtype), values.size))
            for name, values in blank.items()
        } | {
            "frame_shape": pa.large_list(pa.int32()),  # height, width, channels
            "frame_times": pa.large_list(pa.float64()),
            "frame_numbers": pa.large_list(pa.int32()),
            "sound_start": pa.float64(),
        }

    def extract(self, example: Example) -> Record:
        blocks, positions, total_bytes = [], [], 0
        for batch in itertools.batched(self.squares(example), _DECODED_AT_ONCE):
            positions += [position for position, _ in batch]
            blocks.append(self.compute(np.stack([square for _, square in batch])))
            total_bytes += blocks[-1]["video"].nbytes
            if total_bytes > _MOST_BYTES:
                raise BadMedia(f"gives over {_MOST_BYTES >> 30} GB. Lower `fps` or `size`")
        if not blocks:
            raise BadMedia("has no frames that can be decoded")
        times, numbers = zip(*positions, strict=True)
        if example.frames and not self.fps and numbers[-1] < example.frames[1]:
            raise BadMedia(f"ends at frame {numbers[-1]}, before its labels do. Copy it again")
        return {
            name: np.concatenate([block[name] for block in blocks]).reshape(len(times), -1)
            for name in blocks[0]
        } | {
            "frame_shape": np.array(blocks[0]["video"].shape[1:], np.int32),
            "frame_times": np.array(times),
            "frame_numbers": np.array(numbers, np.int32),
            "sound_start": _sound_start(example),
        }

    def squares(self, example: Example) -> Iterator[tuple[tuple[float, int], np.ndarray]]:
        """Yield `((time, number), pixels)` for each frame, with pixels of shape (size, size, 3)."""
        from mmflow.data.video import all_frames, at_rate, segment_frames

        source = example.media["video"]
        if example.span:
            frames = segment_frames(source, self.max_seconds, example.span, self.folder_fps)
        else:
            frames = all_frames(source, self.max_seconds, self.folder_fps)
        if example.frames:
            frames = itertools.islice(frames, example.frames[0], example.frames[1] + 1)
        for time, frame in at_rate(frames, self.fps):
            yield (time, frame.number), frame.square(self.size, self.crop)


def _sound_start(example: Example) -> float:
    """The time on the video's clock at which the example's audio begins."""
    from mmflow.data.video import sound_start

    if example.span:
        return example.span[0]
    source = example.media["video"]
    return sound_start(source) if example.media.get("audio") == source else 0.0


class FrameBackbone(FramePixels, TimmFeature):
    """A timm model's pooled features or spatial maps, float16, shape (frames, values)."""

    size: int = pydantic.Field(default=224, ge=16, le=2_048)
    map_stride: Literal[4, 8, 14, 16, 32] | None = None  # pixels to a cell; pooled if unset

    least_work = 4 << 20
    libraries = (*FramePixels.libraries, "timm", "torch")

    def compute(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Return the backbone's features as `video`, and small RGB frames as `thumbnails`."""
        backbone = self.network(self.size, self.map_stride)
        features = backbone.embed(pixels, np.float16)
        step = max(1, self.size // _THUMBNAIL)
        thumbnails = np.array([Image.fromarray(square).reduce(step) for square in pixels])
        return {"video": features, "thumbnails": thumbnails}  # the second is for figures
