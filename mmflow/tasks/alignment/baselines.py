"""What an alignment model has to beat: its input as it is, and the mere order of the frames."""

import numpy as np

from mmflow.tasks.alignment.aligner import Aligner
from mmflow.tasks.alignment.clips import Track
from mmflow.tasks.alignment.synchronizer import Synchronizer


class Untrained(Aligner):
    """Embeds each frame as its own features."""

    instant, seeded = True, False

    def embed(self, video: Track) -> np.ndarray:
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
