"""How unusual a frame is, for its moment in the action.

An embedding is trained to keep that moment and to forget all else, anomalies included. So it only
finds the matching frames of typical clips. What is compared with them is where things move.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from mmflow.tasks.alignment.clips import Track

_GRID = 8
_STEPS_AT_ONCE = 256
_LEAST_DEVIATION = 0.1  # or a cell in which nothing ever moves would magnify noise


def activity(video: Track) -> np.ndarray:
    """(steps, cells): how far each part of a frame is from its mean over time, about 1 overall."""

    def blocks() -> Iterator[torch.Tensor]:
        for start in range(0, len(video), _STEPS_AT_ONCE):
            yield torch.from_numpy(video[start : start + _STEPS_AT_ONCE]).float()

    def by_cell(squares: torch.Tensor) -> torch.Tensor:
        if video.shape[0] == 1:  # pooled features have no places, so runs of channels stand in
            return F.adaptive_avg_pool1d(squares.flatten(1), min(_GRID**2, video.shape[2]))
        return F.adaptive_avg_pool2d(squares.mean(dim=3), min(_GRID, video.shape[0])).flatten(1)

    mean = sum(block.sum(dim=0) for block in blocks()) / len(video)
    energy = torch.cat([by_cell((block - mean).square()) for block in blocks()])
    return (energy / energy.mean().clamp(min=1e-12)).sqrt().numpy()


def anomaly_score(activity: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """Root mean square z-score of (steps, cells) among (typical clips, steps, cells).

    Around the median, so that a few odd clips among the typical do not vouch for a frame.
    """
    scores = (activity - np.median(matched, axis=0)) / (matched.std(axis=0) + _LEAST_DEVIATION)
    return np.sqrt(np.square(scores).mean(axis=1, dtype=np.float64))
