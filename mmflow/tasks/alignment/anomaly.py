"""Two scores of how unusual a frame is.

The paper's is its distance from typical trajectories in embedding space. An embedding is trained to
keep the moment of the action and to forget all else, so that score can miss what else goes on in
the picture. The second compares where things move, in the frames that the embedding matches.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F

from mmflow.ops.warping import dtw_path
from mmflow.tasks.alignment.clips import Track

_NEAREST = 5  # trajectories; several, so that one odd training clip cannot vouch for a frame
_COMPARED = 30  # trajectories
_REACH = 0.04  # of a clip, to either side of a step, over which its direction is taken
_STANDSTILL = 0.3  # of the mean speed
_PLACE_WEIGHT = 1 / 3  # beside the direction, as places differ more from one person to another
_GRID = 8
_STEPS_AT_ONCE = 256
_LEAST_DEVIATION = 0.1  # or a cell in which nothing ever moves would magnify noise


def embedding_anomaly(embeddings: np.ndarray, typical: Sequence[np.ndarray]) -> np.ndarray:
    """Return (steps,): each step's mean distance from the trajectories that are nearest to it.

    A step is compared with those that DTW pairs it with, in where it is and where it is going. Its
    nearest neighbour would not do, since a frame that comes out of its turn is still typical.

    Args:
        embeddings: (steps, size), of one clip.
        typical: Those of typical clips, with the most central first.
    """
    typical, by_clip = typical[:_COMPARED], []
    spread = float(np.linalg.norm(np.concatenate(typical).std(axis=0)))
    states = _with_directions(embeddings, spread)
    for trajectory in (_with_directions(each, spread) for each in typical):
        steps, others = dtw_path(states, trajectory)[0].T
        distances = np.linalg.norm(states[steps] - trajectory[others], axis=1)
        by_clip.append(np.minimum.reduceat(distances, np.flatnonzero(np.diff(steps, prepend=-1))))
    return np.sort(by_clip, axis=0)[:_NEAREST].mean(axis=0, dtype=np.float64)


def _with_directions(embeddings: np.ndarray, spread: float) -> np.ndarray:
    """(steps, 2 * size). A direction has about unit length at any pace, and less at rest."""
    steps, reach = np.arange(len(embeddings)), max(1, round(_REACH * len(embeddings)))
    after, before = (embeddings.take(steps + n, axis=0, mode="clip") for n in (reach, -reach))
    speeds = np.linalg.norm(after - before, axis=1, keepdims=True)
    directions = (after - before) / (speeds + _STANDSTILL * speeds.mean() + 1e-12)
    return np.hstack([_PLACE_WEIGHT * embeddings / (spread or 1), directions])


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


def motion_anomaly(activity: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """Root mean square z-score of (steps, cells) among (typical clips, steps, cells).

    Around the median, so that a few odd clips among the typical do not vouch for a frame.
    """
    scores = (activity - np.median(matched, axis=0)) / (matched.std(axis=0) + _LEAST_DEVIATION)
    return np.sqrt(np.square(scores).mean(axis=1, dtype=np.float64))
