"""Decoding compressed audio, and the sound of videos, with FFmpeg."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from mmflow.core.hashing import stamp_of
from mmflow.data.audio_blocks import Blocks, frame_range, refuse_beyond
from mmflow.data.containers import open_container, sound_delay
from mmflow.data.example import BadMedia, NoSoundTrack, Span

_BLOCK_FRAMES = 1 << 16  # a codec's frames are too small to convert one by one
# Bare streams, which people join end to end. The tags between the parts look like bad packets.
_BARE_STREAMS = ("mp3", "aac")
_MOST_BAD_PACKETS = 0.01  # as a fraction, beyond the first two
_MP3_LENGTH_MARKS = (b"Xing", b"Info", b"VBRI")
_LONGEST_MP3_FRAME = 1_441  # bytes
_MOST_MISSING = 0.2  # seconds by which a file may fall short of the length that it states


def decode_file(path: Path, max_seconds: float) -> Blocks:
    """Decode a file's first audio track, or raise `BadMedia`.

    Yields:
        Float32 samples of shape (frames, channels), and their rate. All blocks have the rate and
        the channels that the track begins with.
    """
    try:
        with open_container(path) as container:
            if not container.streams.audio:
                raise NoSoundTrack("has no sound track")
            stream = container.streams.audio[0]
            if not getattr(stream.codec_context, "sample_rate", 0):
                raise BadMedia("is not audio in a format that can be decoded")
            seconds = 0.0
            for frame in _as_floats(_frames(path, container, max_seconds)):
                seconds += frame.samples / frame.sample_rate
                refuse_beyond(max_seconds, seconds)
                yield frame.to_ndarray().reshape(frame.samples, -1), frame.sample_rate
    except av.FFmpegError as error:
        raise BadMedia(f"cannot be decoded as audio ({error.strerror})") from None


def _frames(path: Path, container: Any, max_seconds: float) -> Iterator[av.AudioFrame]:
    """Yield the codec's frames, and raise if the file turns out to be damaged or cut off."""
    stream = container.streams.audio[0]
    is_bare = container.format.name in _BARE_STREAMS
    stated_end, last, bad, count = None, None, 0, 0
    for count, packet in enumerate(container.demux(stream)):
        if not count and _states_length(path, container, packet):
            refuse_beyond(max_seconds, float(stream.duration * stream.time_base))
            stated_end = (stream.start_time or 0) + stream.duration
        if packet.pts is not None:
            last = packet
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if not is_bare:
                raise
            bad += 1
    if bad > 2 + _MOST_BAD_PACKETS * count:
        raise BadMedia(f"is damaged: {bad} of its {count} packets cannot be decoded. Copy it again")
    if stated_end and last:
        missing = float((stated_end - last.pts - (last.duration or 0)) * stream.time_base)
        if missing > _MOST_MISSING:
            raise BadMedia(f"is cut off: its last {missing:.1f} s are missing. Copy it again")


def _states_length(path: Path, container: Any, first_packet: Any) -> bool:
    """Whether the stream's duration was written down. FFmpeg guesses others from the bit rate."""
    if not container.streams.audio[0].duration:
        return False
    if container.format.name != "mp3":
        return not {"mp4", "flac"}.isdisjoint(container.format.name.split(","))
    end = first_packet.pos or 0  # an MP3 states it in a silent frame before the first
    with path.open("rb") as file:
        start = file.seek(max(0, end - _LONGEST_MP3_FRAME))
        header = file.read(end - start)
    return any(mark in header for mark in _MP3_LENGTH_MARKS)


def _as_floats(frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """Regroup frames into large float32 ones, all with the first frame's rate and channels."""
    rate, layout = None, None
    for _, run in itertools.groupby(frames, _format_of):
        fifo, resampler = av.AudioFifo(), None
        for frame in run:
            rate, layout = rate or frame.sample_rate, layout or frame.layout
            resampler = resampler or av.AudioResampler("flt", layout, rate)
            frame.pts = None  # or the queue would refuse a gap in the timestamps
            fifo.write(frame)
            if fifo.samples >= _BLOCK_FRAMES:
                yield from resampler.resample(fifo.read())
        assert resampler
        if fifo.samples:
            yield from resampler.resample(fifo.read())
        yield from resampler.resample(None)


def _format_of(frame: av.AudioFrame) -> tuple[int, str, int]:
    return frame.sample_rate, frame.format.name, frame.layout.nb_channels


def decode_segment(path: Path, max_seconds: float, span: Span) -> Blocks:
    """Decode one segment as `decode_file` would. The span's times are those that a player shows.

    The decoder stays open between calls, so segments are quickest in the order of their starts.
    """
    return _cursor(path, stamp_of(path.stat())).read(max_seconds, span)


@functools.lru_cache(4)  # one for each of an example's inputs
def _cursor(path: Path, stamp: str) -> "_Cursor":
    return _Cursor(path)


class _Cursor:
    """Decodes a file from its start, and goes on from there for each later segment.

    Seeking would not do: it is inexact in an MP3, and a lossy decoder needs what came before.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._restart()
        with open_container(path) as container:
            self._delay = sound_delay(container)

    def _restart(self) -> None:
        self._blocks = decode_file(self._path, math.inf)
        self._held: deque[np.ndarray] = deque()
        self._first = self._end = 0  # the positions of what is held
        self._rate = 0
        self._fault: BadMedia | None = None
        self._decode_more()

    def _decode_more(self) -> bool:
        """Buffer one more block, or return False at the end. A fault is raised at every call."""
        try:
            block, self._rate = next(self._blocks)
        except BadMedia as fault:
            self._fault = fault
        except StopIteration:
            pass
        else:
            self._held.append(block)
            self._end += len(block)
            return True
        if self._fault:
            raise BadMedia(str(self._fault))
        return False

    def read(self, max_seconds: float, span: Span) -> Blocks:
        """Yield the segment's samples as one block, or nothing if it lies past the file's end."""
        if not self._rate:
            return
        start, stop = frame_range((span[0] - self._delay, span[1]), self._rate)
        if max(start, 0) < self._first:
            self._restart()
        while True:
            while self._held and self._first + len(self._held[0]) <= start:
                self._first += len(self._held.popleft())
            refuse_beyond(max_seconds, (min(self._end, stop) - start) / self._rate)
            if self._end >= stop or not self._decode_more():
                break
        position, parts = self._first, []
        for block in self._held:
            if position < stop:
                parts.append(
                    block[max(start - position, 0) : int(min(stop - position, len(block)))]
                )
            position += len(block)
        if parts:
            samples = np.concatenate(parts)
            silence = max(-start, 0)  # before a video's sound begins
            if silence:
                samples = np.pad(samples, ((silence, 0), (0, 0)))
            yield samples, self._rate
