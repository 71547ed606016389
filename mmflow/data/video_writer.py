"""Writing H.264 video, with or without sound, a frame at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from mmflow.core.files import replacing


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    fps: float,
    sound: np.ndarray | Iterable[np.ndarray] | None = None,
    sample_rate: int = 16_000,
) -> None:
    """Frames are (height, width, 3) uint8 with even sides, and the sound is mono, or its blocks."""
    first = next(frames := iter(frames))
    with replacing(path) as scratch, av.open(f"file:{scratch}", "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1_001)
        # With more threads, or with x264's macroblock tree, the bytes differ between runs.
        options = {"crf": "20", "preset": "veryfast", "threads": "1", "mbtree": "0"}
        picture = container.add_stream("h264", rate, options)
        picture.height, picture.width = first.shape[:2]
        heard = _write_sound(container, sound, sample_rate) if sound is not None else iter(())
        seconds = 0.0
        for number, frame in enumerate(itertools.chain([first], frames)):
            while seconds <= number / fps:  # in step, so that the muxer holds little
                seconds = next(heard, math.inf)
            container.mux(picture.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        list(heard)
        container.mux(picture.encode())


def _write_sound(container: Any, sound: Iterable[Any], sample_rate: int) -> Iterator[float]:
    """A block at each step, which gives the seconds written so far."""
    rates = sorted(av.Codec("aac", "w").audio_rates or ())  # the encoder resamples to one of them
    rate = next((own for own in rates if own >= sample_rate), rates[-1])
    track, written = container.add_stream("aac", rate, layout="mono"), 0
    for block in filter(len, [sound] if isinstance(sound, np.ndarray) else sound):
        frame = av.AudioFrame.from_ndarray(block.astype(np.float32)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = sample_rate, written
        container.mux(track.encode(frame))
        written += len(block)
        yield written / sample_rate
    container.mux(track.encode())
