"""One video of a dataset: its frames and its sound, on the sound's clock."""

import numpy as np

from mmflow.data.shards import Dataset
from mmflow.training.model import Facts


def survey_footage(data: Dataset) -> Facts:
    """Return the facts that a model keeps of its data: the audio settings and the frame size."""
    features = data.manifest["features"]
    return {"audio": features["audio"], "size": features["video"]["size"]}


class Footage:
    """One video of a dataset, with its sound.

    Attributes:
        sound: The audio features, with time on the first axis.
        frames: (frames, height, width, channels).
        times: (frames,), when each frame appears, in seconds from the start of the sound.
    """

    def __init__(self, data: Dataset, row: int) -> None:
        self.data, self.row = data, row
        self.sound = data.arrays("audio")[row]
        self.frames = data.arrays("video")[row].reshape(-1, *data.arrays("frame_shape")[row])
        self.times = data.arrays("frame_times")[row] - data.table["sound_start"][row].as_py()

    def at(self, seconds: np.ndarray) -> np.ndarray:
        """Return the frame that is on screen at each of these times, on the sound's clock."""
        return self.frames[shown_at(self.times, seconds)]


def shown_at(times: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the index of the frame that is on screen at each of `seconds`.

    `times` says when each frame appears. A moment before the first frame gets that frame.
    """
    return (np.searchsorted(times, seconds + 1e-3) - 1).clip(min=0)
