"""What a model must do to be a member of `stacking`."""

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Estimator


class Estimating(Estimator):
    """A model whose predictions come from numbers. Its fact `modalities` lists its inputs."""

    def estimate(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Return (rows, outputs): the probability of each class, or the value of each target."""
        raise NotImplementedError
