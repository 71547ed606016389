"""Aligning a sound track with a picture: the models and their score."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmflow.data.features import VIDEO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import Metric, Records, measured, with_measures
from mmflow.tasks.alignment.clips import clips_of, scored_warp
from mmflow.tasks.alignment.matching import mapping
from mmflow.training.model import Predict, Prediction
from mmflow.training.task import Task

_WARPS = 3  # of each clip


class SoundAlignment(Task):
    """Following a retimed sound through its video. A record's `measures` hold the errors."""

    models = {
        "cross_modal_tcc": "mmflow.tasks.alignment.cross_modal:CrossModalTcc",
        "frame_index": "mmflow.tasks.alignment.baselines:LinearStretch",
        "untrained": "mmflow.tasks.alignment.baselines:MotionAndLoudness",
    }
    baselines = ("untrained", "frame_index")
    needs = {"video": VIDEO_FRAMES, "audio": ("log_mel", "spectrogram", "mfcc")}
    illustrator = "mmflow.tasks.alignment.figures:SoundFigures"
    presenter = "mmflow.tasks.alignment.presenter:SoundPresenter"

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """Each clip's sound is warped at random, so that the true alignment is known."""
        counts = []
        for clip in clips_of(data, rows):
            picture = model.embed(clip.video(), "video")
            warps = [scored_warp(clip, draw, crop=0) for draw in range(_WARPS)]
            found = [mapping(model.embed(clip.audio(warp), "audio"), picture) for warp in warps]
            errors = np.abs(np.concatenate(found) - np.concatenate(warps))
            counts.append((errors.sum(), len(errors)))
        return with_measures(predict(rows), {"alignment_error": np.array(counts)})

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        return {"alignment_error": measured("alignment_error", "frames", lower_is_better=True)}
