"""Taking frames from a video by their timestamps, upright and with square pixels.

Times count from the start of the file, as in a player, and are the same for its picture and sound.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from mmflow.data.containers import open_container
from mmflow.data.example import BadMedia
from mmflow.data.images import load_image

Source = Path | tuple[Path, ...]  # a video, or the images of a folder of frames
Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the picture

_SAME_TIME = 1e-3  # many containers round timestamps to this
_INDEXED = {"mp4", "matroska"}  # formats in which seeking to a key frame is exact


@dataclass
class Frame:
    """Decoded, and not yet converted, which costs more."""

    number: int  # in the source, from 0
    seconds: float
    picture: Any  # PyAV's frame, or an image's path
    aspect: Fraction | None = None
    scaler: VideoReformatter | None = None

    def image(self) -> Image.Image:
        if self.scaler is None:
            return load_image(self.picture, 1 << 16)
        return Image.fromarray(self._scaled(*self._size()))

    def square(self, size: int, box: Box | None) -> np.ndarray:
        """(size, size, 3): the box stretched to a square, or else the centre square."""
        image = None if self.scaler else load_image(self.picture, size if box is None else 1 << 16)
        width, height = image.size if image else self._size()
        across, down = (1 - min(width, height) / width) / 2, (1 - min(width, height) / height) / 2
        left, top, right, bottom = box or (across, down, 1 - across, 1 - down)
        if image:
            pixels = (left * width, top * height, right * width, bottom * height)
            return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, pixels))
        width, height = round(size / (right - left)), round(size / (bottom - top))
        x, y = min(round(left * width), width - size), min(round(top * height), height - size)
        return self._scaled(width, height)[y : y + size, x : x + size]

    def _size(self) -> tuple[int, int]:
        width, height = round(self.picture.width * (self.aspect or 1)), self.picture.height
        return (height, width) if self._turns() % 2 else (width, height)

    def _turns(self) -> int:
        return round(self.picture.rotation / 90)

    def _scaled(self, width: int, height: int) -> np.ndarray:
        assert self.scaler
        size = (height, width) if self._turns() % 2 else (width, height)
        # Waking threads takes as long as scaling a small frame, and each core has a worker.
        scaled = self.scaler.reformat(
            self.picture, *size, "rgb24", interpolation="BICUBIC", threads=1
        )
        return np.rot90(scaled.to_ndarray(), self._turns())


@contextmanager
def _opened(path: Path, max_seconds: float) -> Iterator[av.container.InputContainer]:
    try:
        with open_container(path) as container:
            if not container.streams.video:
                raise BadMedia("has no picture")
            _refuse_beyond(max_seconds, (container.duration or 0) / av.time_base)
            yield container
    except av.FFmpegError as error:
        raise BadMedia(f"cannot be decoded as video ({error.strerror})") from None


def _refuse_beyond(max_seconds: float, seconds: float) -> None:
    if seconds > max_seconds:
        raise BadMedia(f"lasts over {max_seconds:g} s. Cut it up, or raise `max_seconds`")


def _origin(container: av.container.InputContainer) -> float:
    return (container.start_time or 0) / av.time_base


def sound_start(path: Path) -> float:
    """When the first sample of the file's sound is heard."""
    with _opened(path, math.inf) as container:
        sound = container.streams.audio[0] if container.streams.audio else None
        if not (sound and sound.start_time is not None and sound.time_base):
            return 0
        return float(sound.start_time * sound.time_base) - _origin(container)


def all_frames(source: Source, max_seconds: float, folder_fps: float = 30) -> Iterator[Frame]:
    if isinstance(source, tuple):
        _refuse_beyond(max_seconds, len(source) / folder_fps)
        yield from (Frame(n, n / folder_fps, file) for n, file in enumerate(source))
        return
    with _opened(source, max_seconds) as container:
        stream, scaler, origin = container.streams.video[0], VideoReformatter(), _origin(container)
        period, last = 1 / float(stream.guessed_rate or 25), -math.inf
        for number, picture in enumerate(container.decode(stream)):
            # A raw stream has no timestamps, and a joined one can start them again.
            stated = picture.time is not None and picture.time - origin > last
            last = picture.time - origin if stated else last + period if number else 0
            _refuse_beyond(max_seconds, last)
            yield Frame(number, last, picture, stream.sample_aspect_ratio, scaler)


def on_screen(frames: Iterator[Frame], times: Iterator[float]) -> Iterator[tuple[float, Frame]]:
    """Each time with the frame that is shown then, until the last frame has been."""
    if (shown := next(frames, None)) is None:
        return
    coming, period = next(frames, None), 0.0
    for time in times:
        while coming and coming.seconds <= time + _SAME_TIME:
            period, shown, coming = coming.seconds - shown.seconds, coming, next(frames, None)
        if not coming and time > shown.seconds + max(period - _SAME_TIME, _SAME_TIME):
            return
        yield time, shown


def at_rate(frames: Iterator[Frame], fps: float | None) -> Iterator[tuple[float, Frame]]:
    """Evenly in time from the first frame, or else every frame at its own time."""
    if not fps:
        return ((frame.seconds, frame) for frame in frames)
    if (first := next(frames, None)) is None:
        return iter(())
    times = (first.seconds + tick / fps for tick in itertools.count())
    return on_screen(itertools.chain([first], frames), times)


def sample_frames(source: Source, count: int, max_seconds: float) -> list[Image.Image]:
    """The frames on screen at the middles of `count` equal stretches of the video."""
    middles = (np.arange(count) + 0.5) / count
    if isinstance(source, tuple):
        return [Frame(0, 0, source[int(share * len(source))]).image() for share in middles]
    with _opened(source, max_seconds) as container:
        # Headers misstate durations and frame counts. Packets are cheap to read, and do not.
        shown = sorted(
            (packet.pts, packet.duration or 0, packet.is_keyframe)
            for packet in container.demux(video=0)
            if packet.pts is not None and not packet.is_discard
        )
        if not shown:
            raise BadMedia("has no frames with timestamps")
        stamps, lengths, is_key = map(np.array, zip(*shown, strict=True))
        unit = float(container.streams.video[0].time_base or 0)
        ticks = np.minimum(stamps[0] + middles * ((stamps + lengths).max() - stamps[0]), stamps[-1])
        times = ticks * unit - _origin(container)
        _refuse_beyond(max_seconds, times[-1])  # a live recording states no duration
        if _INDEXED.intersection(container.format.name.split(",")):
            wanted = stamps[np.searchsorted(stamps, ticks + _SAME_TIME / unit, "right") - 1]
            with suppress(av.FFmpegError):  # a damaged index does not stop decoding in order
                if len(images := list(_sought(container, wanted, stamps[is_key]))) == count:
                    return images
    images = [frame.image() for _, frame in on_screen(all_frames(source, max_seconds), iter(times))]
    if not images:
        raise BadMedia("has no frames that can be decoded")
    return images + images[-1:] * (count - len(images))


def _sought(
    container: av.container.InputContainer, wanted: np.ndarray, keys: np.ndarray
) -> Iterator[Image.Image]:
    """Decodes from the key frame before each timestamp, and stops where that does not find it."""
    stream, scaler, picture = container.streams.video[0], VideoReformatter(), None
    for stamp in wanted:
        key = max(keys[keys <= stamp], default=stamp)
        if picture is None or key > picture.pts:
            container.seek(int(key), stream=stream)
            pictures = container.decode(stream)
        if picture is None or picture.pts < stamp:
            picture = next((p for p in pictures if p.pts is None or p.pts >= stamp), None)
        if picture is None or picture.pts != stamp:
            return
        yield Frame(0, 0, picture, stream.sample_aspect_ratio, scaler).image()
