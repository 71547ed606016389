"""Taking frames from a video by their timestamps, upright and with square pixels.

Times count from the start of the file, as in a player, and are the same for its picture and sound.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from mmflow.core.hashing import stamp_of
from mmflow.data.containers import open_container, origin_of, sound_delay
from mmflow.data.example import BadMedia, Span
from mmflow.data.images import load_image
from mmflow.data.segments import require_covered

Source = Path | tuple[Path, ...]  # a video, or the images of a folder of frames
Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the picture

_SAME_TIME = 1e-3  # many containers round timestamps to this
_INDEXED = {"mp4", "matroska"}  # formats in which seeking to a key frame is exact


@dataclass
class Frame:
    """A frame that has not been converted to RGB yet, because that costs more than decoding it."""

    number: int  # in the source, from 0
    seconds: float
    picture: Any  # PyAV's frame, or an image's path
    aspect: float = 1  # a pixel's width over its height
    scaler: VideoReformatter | None = None

    def image(self) -> Image.Image:
        """Convert the whole frame to an upright RGB image."""
        if self.scaler is None:
            return load_image(self.picture, 1 << 16)
        return Image.fromarray(self._scaled(*self._size()))

    def square(self, size: int, box: Box | None) -> np.ndarray:
        """Crop and resize the frame to uint8 RGB of shape (size, size, 3).

        Args:
            size: The side of the result, in pixels.
            box: The left, top, right and bottom of the crop, as fractions of the frame. It is
                stretched to a square. None takes the centre square.
        """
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
        width, height = round(self.picture.width * self.aspect), self.picture.height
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


def sound_start(path: Path) -> float:
    """Return the seconds from a video's start to its first audio sample."""
    with _opened(path, math.inf) as container:
        return sound_delay(container)


def all_frames(source: Source, max_seconds: float, folder_fps: float = 30) -> Iterator[Frame]:
    """Yield every frame in order, or raise `BadMedia`.

    Args:
        source: A video file, or the images of a folder of frames.
        max_seconds: A longer video is rejected.
        folder_fps: The frame rate of a folder of frames, which has no timestamps.
    """
    if isinstance(source, tuple):
        _refuse_beyond(max_seconds, len(source) / folder_fps)
        yield from (Frame(n, n / folder_fps, file) for n, file in enumerate(source))
        return
    with _opened(source, max_seconds) as container:
        for frame in _with_times(container, container.decode(video=0)):
            _refuse_beyond(max_seconds, frame.seconds)
            yield frame


def _with_times(container: Any, pictures: Iterator[Any], first_number: int = 0) -> Iterator[Frame]:
    stream, scaler, origin = container.streams.video[0], VideoReformatter(), origin_of(container)
    period, last = 1 / float(stream.guessed_rate or 25), -math.inf
    for number, picture in enumerate(pictures, first_number):
        # A raw stream has no timestamps, and a joined one can start them again.
        if picture.time is not None and picture.time - origin > last:
            last = picture.time - origin
        elif number:
            last += period
        else:
            last = 0
        yield Frame(number, last, picture, _pixel_aspect(stream), scaler)


def segment_frames(
    source: Source, max_seconds: float, span: Span, folder_fps: float = 30
) -> Iterator[Frame]:
    """Yield the frames that a segment shows, with their numbers and times in the whole video.

    The arguments are as for `all_frames`, except that `max_seconds` limits the segment.
    """
    start, duration = span
    end = math.inf if duration is None else start + duration
    _refuse_beyond(max_seconds, duration or 0)
    if isinstance(source, tuple):
        frames = all_frames(source, math.inf, folder_fps)
    else:
        frames = _frames_from(source, start)
    last, period, count = None, 0.0, 0
    for frame in frames:
        if frame.seconds >= end - _SAME_TIME:
            if last and not count:  # one frame stays on screen throughout
                yield last
            return
        if frame.seconds >= start - _SAME_TIME:
            _refuse_beyond(max_seconds, frame.seconds - start)
            count += 1
            yield frame
        period = frame.seconds - last.seconds if last else 0
        last = frame
    require_covered(span, last.seconds + period - start if last and count else 0)


def _frames_from(path: Path, seconds: float) -> Iterator[Frame]:
    """Yield frames from the last key frame before a time, or from the start if seeking fails."""
    index = _index_of(path)
    with _opened(path, math.inf) as container:
        keys = index.keys[index.keys <= (seconds + origin_of(container)) / index.unit]
        if len(keys) > 1:
            pictures, first = container.decode(video=0), None
            with suppress(av.FFmpegError):
                container.seek(int(keys[-1]), stream=container.streams.video[0])
                first = next(pictures, None)
            if first and first.pts == keys[-1]:
                number = int(np.searchsorted(index.stamps, keys[-1]))
                yield from _with_times(container, itertools.chain([first], pictures), number)
                return
    yield from all_frames(path, math.inf)


class _Index(NamedTuple):
    """A video's timestamps, read from its packets because headers misstate lengths and counts."""

    stamps: np.ndarray  # of the frames, in order
    keys: np.ndarray  # those of the key frames
    end: float
    unit: float  # the seconds in a timestamp's 1


def _index_of(path: Path) -> _Index:
    return _read_index(path, stamp_of(path.stat()))


@functools.lru_cache(4)  # a long video's segments come one after another
def _read_index(path: Path, stamp: str) -> _Index:
    with _opened(path, math.inf) as container:
        shown = sorted(
            (packet.pts, packet.duration or 0, packet.is_keyframe)
            for packet in container.demux(video=0)
            if packet.pts is not None and not packet.is_discard
        )
        unit = float(container.streams.video[0].time_base or 1)
    stamps, lengths, is_key = np.array(shown, np.int64).reshape(-1, 3).T
    return _Index(stamps, stamps[is_key > 0], int((stamps + lengths).max(initial=0)), unit)


def on_screen(frames: Iterator[Frame], times: Iterator[float]) -> Iterator[tuple[float, Frame]]:
    """Pair each of the ascending `times` with the frame shown then, until the video ends."""
    if (shown := next(frames, None)) is None:
        return
    coming, period = next(frames, None), 0.0
    for time in times:
        while coming and coming.seconds <= time + _SAME_TIME:
            period = coming.seconds - shown.seconds
            shown, coming = coming, next(frames, None)
        if not coming and time > shown.seconds + max(period - _SAME_TIME, _SAME_TIME):
            return
        yield time, shown


def at_rate(frames: Iterator[Frame], fps: float | None) -> Iterator[tuple[float, Frame]]:
    """Yield (time, frame) pairs at `fps` from the first frame on, dropping or repeating frames.

    If `fps` is None, every frame comes once, with its own time.
    """
    if not fps:
        return ((frame.seconds, frame) for frame in frames)
    if (first := next(frames, None)) is None:
        return iter(())
    times = (first.seconds + tick / fps for tick in itertools.count())
    return on_screen(itertools.chain([first], frames), times)


def sample_frame_range(
    source: Source, count: int, max_seconds: float, first: int, last: int
) -> list[Image.Image]:
    """The middles of `count` equal stretches of the frames `first` to `last`, counted from 0."""
    wanted = first + ((np.arange(count) + 0.5) / count * (last + 1 - first)).astype(int)
    frames = enumerate(itertools.islice(all_frames(source, max_seconds), wanted[-1] + 1))
    images = {number: frame.image() for number, frame in frames if number in wanted}
    if wanted[-1] not in images:
        raise BadMedia(f"ends before its frame {last}. Correct the frame numbers")
    return [images[number] for number in wanted]


def sample_frames(
    source: Source, count: int, max_seconds: float, span: Span | None = None
) -> list[Image.Image]:
    """Return the frames shown at the middles of `count` equal parts of a video or a segment."""
    middles = (np.arange(count) + 0.5) / count
    if isinstance(source, tuple):
        frames = segment_frames(source, math.inf, span) if span else all_frames(source, math.inf)
        listed = list(frames)
        return [listed[int(fraction * len(listed))].image() for fraction in middles]
    with _opened(source, math.inf if span else max_seconds) as container:
        stamps, keys, end, unit = _index_of(source)
        if not len(stamps):
            raise BadMedia("has no frames with timestamps")
        first: float = stamps[0]
        origin = origin_of(container)
        if span:
            first = max(first, (span[0] + origin) / unit)
            require_covered(span, end * unit - origin - span[0])
            end = end if span[1] is None else min(end, (span[0] + span[1] + origin) / unit)
        ticks = np.minimum(first + middles * (end - first), stamps[-1])
        times = ticks * unit - origin
        _refuse_beyond(max_seconds, (ticks[-1] - first) * unit)  # a live recording states none
        if _INDEXED.intersection(container.format.name.split(",")):
            wanted = stamps[np.searchsorted(stamps, ticks + _SAME_TIME / unit, "right") - 1]
            with suppress(av.FFmpegError):  # a damaged index does not stop decoding in order
                images = list(_seek_frames(container, wanted, keys))
                if len(images) == count:
                    return images
    frames = _frames_from(source, span[0]) if span else all_frames(source, max_seconds)
    images = [frame.image() for _, frame in on_screen(frames, iter(times))]
    if not images:
        raise BadMedia("has no frames that can be decoded")
    return images + images[-1:] * (count - len(images))


def _seek_frames(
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
        yield Frame(0, 0, picture, _pixel_aspect(stream), scaler).image()


def _pixel_aspect(stream: av.VideoStream) -> float:
    return float(stream.sample_aspect_ratio or 1)  # it is 0 where the file does not say
