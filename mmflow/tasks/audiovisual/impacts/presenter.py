"""What `mmflow predict` makes of a silent video."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pydantic
from PIL import ImageOps

from mmflow.data.example import BadMedia, Example
from mmflow.data.video import all_frames, at_rate
from mmflow.data.video_writer import write_video
from mmflow.data.windows import overlapping
from mmflow.training.model import Prediction
from mmflow.training.presentation import Presenter

_SECONDS, _MARGIN = 12, 1  # of a window; whole seconds hold whole steps and samples


class ImpactPresenter(Presenter):
    """Lists a video's hits, and can write it again with their sound."""

    takes = ("video",)
    streams = True

    class Options(Presenter.Options):
        synthesis: Literal["example", "parametric"] = pydantic.Field(
            "example",
            description="example pastes real hits, and parametric inverts the cochleagram.",
        )

    def read(self, example: Example) -> Prediction:
        source, feature = example.media["video"], self.features["video"]
        first = list(itertools.islice(all_frames(source, math.inf, feature.folder_fps), 9))
        if not first:
            raise BadMedia("has no frames that can be decoded")
        fps = (len(first) - 1) / (first[-1].seconds - first[0].seconds) if first[1:] else 25
        width, height = first[0].image().size
        found: Prediction = {"hits": []}
        blocks = self._sound(example, 1 / fps, found["hits"])
        if not self.out:
            for _ in blocks:
                pass
            return found
        size = (width + width % 2, height + height % 2)
        frames = at_rate(all_frames(source, math.inf, feature.folder_fps), fps)
        pictures = (np.asarray(ImageOps.fit(frame.image(), size)) for _, frame in frames)
        file = self.file_for(example, ".sound.mp4")
        write_video(file, pictures, fps, blocks, self.model.foley.ear.sample_rate)
        return found | {"video": str(file)}

    def _sound(self, example: Example, period: float, hits: list[Any]) -> Iterator[np.ndarray]:
        """Blocks of samples. What they hold is added to `hits`."""
        model, ear = self.model, self.model.foley.ear
        for window in overlapping(self._seconds(example), _SECONDS, _MARGIN):
            if not (shown := [pair for second in window.values for pair in second]):
                shown = [(window.start, np.zeros((model.facts["size"],) * 2 + (3,), np.uint8))]
            times, frames = (np.array(column) for column in zip(*shown, strict=True))
            seconds = len(window.values)
            if window.kept.stop == seconds:  # the last window
                seconds = times[-1] + period - window.start
            track = model.track(frames, times - window.start, max(1, round(seconds * ear.rate)))
            start, stop = window.start + window.kept.start, window.start + window.kept.stop
            hits += [
                h for h in model.foley.listed(track, window.start) if start <= h["seconds"] < stop
            ]
            if self.out:
                kept = slice(
                    window.kept.start * ear.sample_rate, window.kept.stop * ear.sample_rate
                )
                yield model.foley.sound(track, self.options.synthesis)[kept].clip(-1, 1)

    def _seconds(self, example: Example) -> Iterator[np.ndarray]:
        """For each second from the first frame on, an array that holds its times and frames."""
        feature = self.features["video"].model_copy(update={"max_seconds": math.inf})
        held: list[Any] = []
        origin, passed = None, 0
        for (time, _), square in feature.squares(example):
            origin = time if origin is None else origin
            while time - origin >= passed + 1:
                yield np.fromiter([held], object)
                held, passed = [], passed + 1
            held.append((time - origin, square))
        yield np.fromiter([held], object)
