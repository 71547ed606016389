"""Aligning a sound track with a picture: the task, and the base of its models."""

from typing import Any

import numpy as np

from mmflow.data.features import VIDEO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.tasks.alignment.clips import Clip, Track, clips_of, scored_warp
from mmflow.tasks.alignment.matching import mapping
from mmflow.training.model import Facts, Model, Prediction, Task

_WARPS = 3  # of each clip


class Synchronizer(Model):
    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        clip = clips_of(data, rows[:1])[0]
        shapes = {"video": list(clip.video().shape), "audio": list(clip.audio().shape)}
        return {"modalities": ["audio", "video"], "shapes": shapes}

    def embed(self, track: Track, modality: str) -> np.ndarray:
        """(steps, size), in one space for both modalities."""
        raise NotImplementedError

    def follow(self, sound: Track, clip: Clip) -> np.ndarray:
        """For each step of the sound, the step of the clip's picture that goes with it."""
        return mapping(self.embed(sound, "audio"), self.embed(clip.video(), "video"))

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """How late each clip's own sound seems to be. A sound alone has nothing to say."""
        if "video" not in data.manifest["features"]:
            return [{} for _ in rows]
        clips = clips_of(data, rows)
        lags = [np.median(np.arange(len(c)) - self.follow(c.audio(), c)) * c.period for c in clips]
        return [{"sound_lag_seconds": round(float(lag), 3)} for lag in lags]


class SoundAlignment(Task):
    models = {
        "cross_modal_tcc": "mmflow.tasks.alignment.cross_modal:CrossModalTcc",
        "frame_index": "mmflow.tasks.alignment.baselines:LinearStretch",
        "untrained": "mmflow.tasks.alignment.baselines:MotionAndLoudness",
    }
    baselines = ("untrained", "frame_index")
    needs = {"video": VIDEO_FRAMES, "audio": ("log_mel", "spectrogram", "mfcc")}
    lower_is_better = True
    units = {"alignment_error": "frames"}
    illustrator = "mmflow.tasks.alignment.figures:SoundFigures"
    presenter = "mmflow.tasks.alignment.presenter:SoundPresenter"

    def target(self, data: Dataset) -> str:
        return "id"

    def score(self, model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        """Each clip's sound is warped at random, so that the true alignment is known."""
        counts = []
        for clip in clips_of(data, rows):
            picture = model.embed(clip.video(), "video")
            warps = [scored_warp(clip, draw, crop=0) for draw in range(_WARPS)]
            found = [mapping(model.embed(clip.audio(warp), "audio"), picture) for warp in warps]
            errors = np.abs(np.concatenate(found) - np.concatenate(warps))
            counts.append((errors.sum(), len(errors)))
        return {"alignment_error": np.array(counts)}
