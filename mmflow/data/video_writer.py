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
    """Write an MP4 file with H.264 video and, optionally, AAC audio.

    Args:
        path: The file to write or replace.
        frames: At least one uint8 RGB frame of shape (height, width, 3). Both sides must be even.
        fps: The frame rate.
        sound: Mono samples of shape (samples,), or consecutive blocks of them.
        sample_rate: The rate of `sound`.
    """
    first = next(frames := iter(frames))
    with replacing(path) as scratch, av.open(f"file:{scratch}", "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1_001)
        # With more threads, or with x264's macroblock tree, the bytes differ between runs.
        options = {"crf": "20", "preset": "veryfast", "threads": "1", "mbtree": "0"}
        picture = container.add_stream("h264", rate, options)
        picture.cctx.height, picture.cctx.width = first.shape[:2]
        audio_progress = (
            _write_sound(container, sound, sample_rate) if sound is not None else iter(())
        )
        seconds = 0.0
        for number, frame in enumerate(itertools.chain([first], frames)):
            while seconds <= number / fps:  # in step, so that the muxer holds little
                seconds = next(audio_progress, math.inf)
            container.mux(picture.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        list(audio_progress)
        container.mux(picture.encode())


def _write_sound(container: Any, sound: Iterable[Any], sample_rate: int) -> Iterator[float]:
    """Write one block of audio at each step, and yield the seconds written so far."""
    rates = sorted(av.Codec("aac", "w").audio_rates or ())  # the encoder resamples to one of them
    rate = next((supported for supported in rates if supported >= sample_rate), rates[-1])
    # The default coder, nmr, can loop for ever on hits with silence between them.
    track = container.add_stream("aac", rate, {"aac_coder": "twoloop"}, layout="mono")
    written = 0
    for block in filter(len, [sound] if isinstance(sound, np.ndarray) else sound):
        frame = av.AudioFrame.from_ndarray(block.astype(np.float32)[None], "fltp", "mono")
        frame.sample_rate, frame.pts = sample_rate, written
        container.mux(track.encode(frame))
        written += len(block)
        yield written / sample_rate
    container.mux(track.encode())
