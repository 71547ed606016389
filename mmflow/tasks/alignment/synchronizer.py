"""What the models that align a sound track with a picture share.

Each has the method `embed(track, modality)`, which gives (steps, size) in one space for both.
"""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.alignment.clips import Clip, Track, clips_of
from mmflow.tasks.alignment.matching import mapping
from mmflow.training.model import Facts, Model, Prediction


def survey_tracks(data: Dataset, rows: Rows) -> Facts:
    """Return the shape of one step of the video, and of the sound."""
    clip = clips_of(data, rows[:1])[0]
    shapes = {"video": list(clip.video().shape), "audio": list(clip.audio().shape)}
    return {"modalities": ["audio", "video"], "shapes": shapes}


def follow(model: Any, sound: Track, clip: Clip) -> np.ndarray:
    """Return, for each step of a sound, the step of the clip's picture that goes with it."""
    return mapping(model.embed(sound, "audio"), model.embed(clip.video(), "video"))


def sound_lags(model: Any, data: Dataset, rows: Rows) -> list[Prediction]:
    """Return how late each clip's own sound seems to be. A sound alone has nothing to say."""
    if "video" not in data.features:
        return [{} for _ in rows]
    predictions = []
    for clip in clips_of(data, rows):
        steps = np.median(np.arange(len(clip)) - follow(model, clip.audio(), clip))
        predictions.append({"sound_lag_seconds": round(float(steps * clip.period), 3)})
    return predictions


class Synchronizer(Model):
    """The base of those that learn nothing. A subclass defines `embed`."""

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_tracks(data, rows)

    def embed(self, track: Track, modality: str) -> np.ndarray:
        """Return (steps, size) embeddings of an `audio` or a `video` track."""
        raise NotImplementedError

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return sound_lags(self, data, rows)
