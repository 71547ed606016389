"""What `mmflow predict` makes of a clip and a reference."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mmflow.core.errors import MmflowError
from mmflow.core.files import save_array
from mmflow.data.audio import load_audio
from mmflow.data.video import Source, all_frames
from mmflow.data.video_writer import write_video
from mmflow.tasks.alignment.clips import Clip, sound_track
from mmflow.tasks.alignment.matching import mapping, transfer
from mmflow.tasks.alignment.synchronizer import follow
from mmflow.tasks.alignment.typical import timed
from mmflow.training.model import Prediction
from mmflow.training.presentation import Case, Presenter

_HEIGHT = 360
_SAMPLE_RATE = 44_100


class AlignmentPresenter(Presenter):
    """Maps a clip's frames to a reference's, and can write the two side by side."""

    takes = refers_to = ("video",)

    def present(self, case: Case) -> Prediction:
        if not (self.out or self.reference):
            return {}
        clip, found = _clip(case), dict[str, Any]()
        embeddings = self.model.embed(clip.video())
        if self.out:
            save_array(file := self.file_for(case.example, ".embeddings.npy"), embeddings)
            found["embeddings"] = str(file)
        if not self.reference:
            return found
        other = _clip(self.reference)
        known, query = map(
            self.model.typical.narrowed, (self.model.embed(other.video()), embeddings)
        )
        steps = mapping(query, known).round().astype(int)
        found["mapping"] = np.stack([clip.numbers, other.numbers[steps]], axis=1).tolist()
        if other.events:
            found["events"] = timed(clip, transfer(other.events, known, query))
        if self.out:  # at the reference's pace
            ticks = np.arange(other.times[0], other.times[-1] + other.period / 2, other.period)
            shown = np.searchsorted(other.times, ticks + other.period / 2).clip(min=1) - 1
            followed = mapping(known, query).round().astype(int)[shown]
            left = _pictures(self.reference.example.media["video"], other.numbers[shown])
            right = _pictures(case.example.media["video"], clip.numbers[followed])
            frames = map(np.hstack, zip(left, right, strict=True))
            write_video(
                file := self.file_for(case.example, ".aligned.mp4"), frames, 1 / other.period
            )
            found["video"] = str(file)
        return found


class SoundPresenter(Presenter):
    """Maps a sound's moments to a video's frames, and can retime the video to it."""

    takes, refers_to = ("audio",), ("video",)

    def present(self, case: Case) -> Prediction:
        if not self.reference:
            raise MmflowError("This model aligns a sound with a video. Name that with --reference.")
        clip, data = _clip(self.reference), case.data
        times = np.arange(0, data.table["seconds"][case.row].as_py(), clip.period)
        steps = follow(self.model, sound_track(data, case.row, times, clip.period), clip)
        numbers = clip.numbers[steps.round().astype(int)]
        found: Prediction = {
            "mapping": list(zip(times.round(3).tolist(), numbers.tolist(), strict=True))
        }
        if self.out:  # the picture gives way, since retimed sound is distorted
            sound = load_audio(case.example.media["audio"], _SAMPLE_RATE, np.inf)[0]
            frames = _pictures(self.reference.example.media["video"], numbers)
            found["video"] = str(file := self.file_for(case.example, ".aligned.mp4"))
            write_video(file, frames, 1 / clip.period, sound, _SAMPLE_RATE)
        return found


def _clip(case: Case) -> Clip:
    return Clip(case.data, case.row)


def _pictures(source: Source, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """The source's frames with these numbers, which never fall, at one size."""
    frames, size = all_frames(source, np.inf), None
    frame = next(frames)
    for number in numbers:
        while frame.number < number:
            frame = next(frames)
        image = frame.image()
        size = size or (2 * max(1, round(image.width * _HEIGHT / image.height / 2)), _HEIGHT)
        yield np.asarray(ImageOps.pad(image, size, Image.Resampling.BILINEAR))
