"""Writing H.264 video, with or without sound, a frame at a time."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from mmflow.core.files import replacing


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    fps: float,
    sound: np.ndarray | None = None,
    sample_rate: int = 16_000,
) -> None:
    """Frames are (height, width, 3) uint8 with even sides, and the sound is mono float32."""
    first = next(frames := iter(frames))
    with replacing(path) as scratch, av.open(f"file:{scratch}", "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1_001)
        # With more threads, or with x264's macroblock tree, the bytes differ between runs.
        options = {"crf": "20", "preset": "veryfast", "threads": "1", "mbtree": "0"}
        picture = container.add_stream("h264", rate, options)
        picture.height, picture.width = first.shape[:2]
        if sound is not None:
            track = container.add_stream("aac", sample_rate, layout="mono")
            whole = av.AudioFrame.from_ndarray(sound.astype(np.float32)[None], "fltp", "mono")
            whole.sample_rate, whole.pts = sample_rate, 0
            container.mux([*track.encode(whole), *track.encode()])
        for frame in itertools.chain([first], frames):
            container.mux(picture.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(picture.encode())
