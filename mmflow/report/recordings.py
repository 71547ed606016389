"""Sound and video, small enough to go inside the report."""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from PIL import Image

from mmflow.core.files import replacing
from mmflow.training.presentation import Recording

_RATE = 22_050  # one that MP3 has
_HEIGHT = 128


def save_recording(recording: Recording, stem: Path) -> None:
    """Write a sound as an MP3 file, or with its picture as an MP4 file, named after `stem`."""
    samples = soxr.resample(recording.samples.astype(np.float32), recording.sample_rate, _RATE)
    samples /= max(1, np.abs(samples).max())
    if (frames := recording.frames) is None:
        with replacing(stem.with_suffix(".mp3")) as scratch, scratch.open("wb") as file:
            soundfile.write(file, samples, _RATE, format="MP3")
        return
    from mmflow.data.video_writer import write_video

    size = (2 * round(_HEIGHT * frames.shape[2] / frames.shape[1] / 2), _HEIGHT)
    scaled = (np.asarray(Image.fromarray(frame).resize(size)) for frame in frames)
    write_video(
        stem.with_suffix(".mp4"), scaled, len(frames) * _RATE / len(samples), samples, _RATE
    )
