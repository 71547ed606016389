"""What `mmflow predict` makes of a clip and a reference."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pydantic
from PIL import Image, ImageOps

from mmflow.core.errors import MmflowError
from mmflow.core.files import save_array
from mmflow.data.audio import load_audio
from mmflow.data.video import Source, all_frames
from mmflow.data.video_writer import write_video
from mmflow.tasks.alignment.clips import Clip, sound_track
from mmflow.tasks.alignment.matching import mapping, nearest, transfer
from mmflow.tasks.alignment.synchronizer import follow
from mmflow.tasks.alignment.typical import moment, timed
from mmflow.training.model import Prediction
from mmflow.training.presentation import Case, Presenter

_TEMPLATES = 5  # typical clips of each action, which an untrimmed clip is searched for
_HEIGHT = 360
_SAMPLE_RATE = 44_100


class AlignmentPresenter(Presenter):
    """Maps a clip's frames to a reference's, and can write the two side by side."""

    takes = refers_to = ("video",)

    class Options(Presenter.Options):
        untrimmed: bool = pydantic.Field(
            False, description="true first finds the stretch of the clip that shows the action."
        )
        at: pydantic.NonNegativeFloat | None = pydantic.Field(
            None, description="For `retrieve`: the second of the query whose frame is looked for."
        )

    @cached_property
    def _reference_points(self) -> np.ndarray:
        """The reference's embeddings, which are the same for every input."""
        assert self.reference
        return self.model.typical.points(_clip(self.reference))

    def compare(self, case: Case) -> Prediction:
        """The nearest frame of a candidate to each frame of the query, or to the one `at`."""
        assert self.reference
        clip, query = _clip(case), _clip(self.reference)
        asked = np.arange(len(query))
        if (at := self.options.at) is not None:
            if at > query.times[-1] + query.period:
                raise MmflowError(f"The query ends at {query.times[-1]:.2f} s. Lower --at.")
            asked = np.abs(query.times - at).argmin(keepdims=True)
        steps, squares = nearest(self._reference_points[asked], self.model.typical.points(clip))
        matches = [
            {"query_frame": int(query.numbers[own])}
            | moment(clip, step)
            | {"distance": round(float(square) ** 0.5, 4)}
            for own, step, square in zip(asked, steps, squares, strict=True)
        ]
        return {"similarity": -round(float(np.sqrt(squares).mean()), 4), "matches": matches}

    def _trimmed(self, clip: Clip) -> tuple[Clip, Prediction]:
        """The stretch that shows the action, and its own prediction."""
        typical = self.model.typical
        by_action = typical.by_action()
        templates = [each.embeddings for own in by_action.values() for each in own[:_TEMPLATES]]
        if self.reference:
            templates = [self._reference_points]
        clip = typical.trimmed(clip, templates)
        stretch = timed(clip, {"start": 0, "end": len(clip) - 1})
        return clip, typical.describe_clip(clip, by_action) | {"stretch": stretch}

    def present(self, case: Case) -> Prediction:
        if self.options.at is not None:
            raise MmflowError("--at goes with `mmflow retrieve`. Leave it out.")
        clip, found = _clip(case), dict[str, Any]()
        if self.options.untrimmed:
            clip, found = self._trimmed(clip)
        if not (self.out or self.reference):
            return found
        embeddings = self.model.embed(clip.video())
        if self.out:
            save_array(file := self.file_for(case.example, ".embeddings.npy"), embeddings)
            found["embeddings"] = str(file)
        if not self.reference:
            return found
        other = _clip(self.reference)
        known, query = self._reference_points, self.model.typical.narrowed(embeddings)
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
