"""What an alignment model has to beat: its input as it is, and the mere order of the frames."""

from typing import Any

import numpy as np
from PIL import Image

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.alignment.aligner import Aligner
from mmflow.tasks.alignment.clips import Track
from mmflow.tasks.alignment.synchronizer import Synchronizer
from mmflow.training.model import Facts

_SIDE = 32  # pixels


class Untrained(Aligner):
    """Embeds each frame as its own features. Large pictures are first reduced."""

    instant, seeded = True, False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = super().survey(config, data, rows)
        has_pixels = data.features["video"]["kind"] == "frames"
        return facts | {"reduction": max(facts["shape"][0] // _SIDE, 1) if has_pixels else 1}

    def embed(self, video: Track) -> np.ndarray:
        if (factor := self.facts.get("reduction", 1)) > 1:
            frames = (Image.fromarray(video[step : step + 1][0]) for step in range(len(video)))
            small = np.array([np.asarray(frame.reduce(factor)) for frame in frames], np.float32)
            return small.reshape(len(video), -1)
        return video[:].reshape(len(video), -1).astype(np.float32)


class FrameIndex(Aligner):
    """Never looks at the picture. Aligning by it is a linear stretch."""

    instant, seeded = True, False

    def embed(self, video: Track) -> np.ndarray:
        return _progress(video)


class MotionAndLoudness(Synchronizer):
    """The untrained features have no space in common, but for how much happens in each."""

    instant, seeded = True, False

    def embed(self, track: Track, modality: str) -> np.ndarray:
        steps = track[:].reshape(len(track), -1).astype(np.float32)
        if modality == "video":
            steps = np.abs(np.diff(steps, axis=0, prepend=steps[:1]))
        amount = steps.mean(axis=1, keepdims=True)
        return (amount - amount.mean()) / (amount.std() or 1)


class LinearStretch(Synchronizer):
    """Stretches the sound evenly over the picture."""

    instant, seeded = True, False

    def embed(self, track: Track, modality: str) -> np.ndarray:
        return _progress(track)


def _progress(track: Track) -> np.ndarray:
    return np.linspace(0, 1, len(track), dtype=np.float32)[:, None]
