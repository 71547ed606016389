"""Which steps of a padded batch are real."""

import torch
from torch import Tensor


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """(batch, frames): true where a frame is no padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]
