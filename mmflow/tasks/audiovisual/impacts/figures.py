"""A test video's real and predicted sound, to see and to hear."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mmflow.core.figures import new_figure
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.audiovisual.footage import Footage
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator, Recording

_SECONDS, _FPS = 8, 30


class ImpactFigures(Illustrator):
    """One video's cochleagrams, and the video with each of its sounds."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Any]]:
        if model.instant:
            return
        video, ear = Footage(data, fold.test[0]), model.foley.ear
        real = video.sound[: _SECONDS * ear.rate]
        track, seconds = model.track(video.frames, video.times, len(real)), len(real) / ear.rate
        figure, panels = new_figure(rows=2, height=1.6)
        style = {
            "origin": "lower",
            "aspect": "auto",
            "cmap": "magma",
            "vmin": 0,
            "vmax": real.max(),
        }
        for panel, title, values in zip(panels, ["real", "predicted"], [real, track], strict=True):
            panel.imshow(values.T, extent=(0, seconds, 0, real.shape[1]), **style)
            panel.set(title=f"{title} cochleagram", xlabel="seconds", ylabel="band")
        yield "cochleagrams", figure
        sounds = {
            "real_sound": data.arrays("waveform")[video.row][: _SECONDS * ear.sample_rate],
            "predicted,_by_inversion": model.foley.sound(track, "parametric"),
            "predicted,_from_examples": model.foley.sound(track, "example"),
        }
        frames = video.at(np.arange(0, seconds, 1 / _FPS))
        for name, samples in sounds.items():
            yield name, Recording(samples, ear.sample_rate, frames)
