"""An encoder trained with soft-DTW, after Learning by Aligning Videos (Haresh et al., 2021).

Soft-DTW alone is least when all frames embed alike. So a second term, within each clip, pulls steps
that are near in time together, and pushes the others at least a margin apart.
"""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from mmflow.core.settings import Fraction
from mmflow.ops.soft_warping import soft_dtw_divergence, squared_distances
from mmflow.tasks.alignment.clips import Track
from mmflow.tasks.alignment.learned import Learned
from mmflow.training.trainer import Loss


class SoftDtw(Learned):
    """Its embeddings have unit length."""

    class Config(Learned.Config):
        gamma: PositiveFloat = 0.1
        near: Fraction = 0.1  # of the clip's length
        margin: PositiveFloat = 1  # a squared distance between embeddings of unit length
        contrast_weight: NonNegativeFloat = 10

    def pair_loss(self, embeddings: Tensor, times: Tensor, a: Tensor, b: Tensor) -> Loss:
        config, points = self.config, F.normalize(embeddings, dim=2)
        once = a < b  # the divergence is the same both ways
        alignment = soft_dtw_divergence(points[a[once]], points[b[once]], config.gamma)
        distances = squared_distances(points, points)
        apart = (times[:, :, None] - times[:, None]).abs()
        weights = 1 + (apart * times.shape[1]).square()  # by the steps between them
        contrast = torch.where(
            apart > config.near, weights * (config.margin - distances).relu(), distances / weights
        )
        contrast = contrast.sum() / weights.sum()
        return {
            "alignment": alignment.mean() / times.shape[1],
            "contrast": config.contrast_weight * contrast,
        }

    def embed(self, video: Track) -> np.ndarray:
        return F.normalize(torch.from_numpy(super().embed(video)), dim=1).numpy()
