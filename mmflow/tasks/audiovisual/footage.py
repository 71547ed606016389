"""One video of a dataset: its frames and its sound, on the sound's clock."""

import numpy as np

from mmflow.data.shards import Dataset
from mmflow.training.model import Facts


def survey_footage(data: Dataset) -> Facts:
    features = data.manifest["features"]
    return {"audio": features["audio"], "size": features["video"]["size"]}


class Footage:
    def __init__(self, data: Dataset, row: int) -> None:
        self.data, self.row = data, row
        self.sound = data.arrays("audio")[row]
        self.frames = data.arrays("video")[row].reshape(-1, *data.arrays("frame_shape")[row])
        self.times = data.arrays("frame_times")[row] - data.table["sound_start"][row].as_py()

    def at(self, seconds: np.ndarray) -> np.ndarray:
        return self.frames[shown_at(self.times, seconds)]


def shown_at(times: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Which frame is on screen at each moment."""
    return (np.searchsorted(times, seconds + 1e-3) - 1).clip(min=0)
