"""Counting objects from attention and boxes (Zhang, Hare and Prügel-Bennett, 2018).

Attention gives a graph with an edge between every two attended boxes, which has n² edges for n
objects. Edges between boxes that overlap are taken out, and those of duplicates are scaled down, so
that an object which is proposed twice counts once.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MOST_COUNTED = 10
_PIECES = 16


class Monotone(nn.Module):
    """A learned, rising, piecewise linear function from [0, 1] onto itself."""

    def __init__(self) -> None:
        super().__init__()
        self.slopes = nn.Parameter(torch.ones(_PIECES))

    def forward(self, x: Tensor) -> Tensor:
        rises = F.normalize(self.slopes.abs(), p=1, dim=0)
        starts, scaled = rises.cumsum(0) - rises, _PIECES * x
        piece = scaled.detach().long().clamp(0, _PIECES - 1)
        return starts[piece] + (scaled - piece) * rises[piece]


class Counter(nn.Module):
    """Gives (batch, MOST_COUNTED + 1): the count as an interpolated one-hot, times a confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.f = nn.ModuleList(Monotone() for _ in range(8))  # numbered from 0, the paper's from 1

    def forward(self, attention: Tensor, boxes: Tensor) -> Tensor:
        """Count among (batch, regions) weights from 0 to 1, with (batch, regions, 4) boxes."""
        f, lacking = self.f, max(MOST_COUNTED - attention.shape[1], 0)
        attention, kept = F.pad(attention, (0, lacking)).topk(MOST_COUNTED)
        boxes = F.pad(boxes, (0, 0, 0, lacking)).take_along_dim(kept[..., None], 1)
        edges, distances = _outer(attention), 1 - overlaps(boxes)

        # Two proposals are duplicates if they have the same attention and the same edges.
        rows = f[3](edges) * f[4](distances)
        same_edges = f[2](1 - (rows[:, :, None] - rows[:, None]).abs()).prod(dim=3)
        same_attention = f[2](1 - (attention[:, :, None] - attention[:, None]).abs())
        shares = 1 / (same_edges * same_attention).sum(dim=2)

        between = f[0](edges) * f[1](distances) * _outer(shares)
        loops = f[0](attention.square()) * shares
        count = (between.sum(dim=(1, 2)) + loops.sum(dim=1) + 1e-12).sqrt()
        numbers = torch.arange(MOST_COUNTED + 1, device=count.device)
        one_hot = (1 - (count[:, None] - numbers).abs()).relu()
        sure_of_attention = (f[5](attention) - 0.5).abs().mean(dim=1)
        sure_of_boxes = (f[6](distances) - 0.5).abs().mean(dim=(1, 2))
        return one_hot * f[7](sure_of_attention + sure_of_boxes)[:, None]


def overlaps(boxes: Tensor) -> Tensor:
    """Return the intersection over union of every two of (batch, boxes, 4)."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    sides = ends[:, :, None].minimum(ends[:, None]) - starts[:, :, None].maximum(starts[:, None])
    shared, areas = sides.relu().prod(dim=3), (ends - starts).relu().prod(dim=2)
    return shared / (areas[:, :, None] + areas[:, None] - shared + 1e-12)


def _outer(values: Tensor) -> Tensor:
    return values[:, :, None] * values[:, None]
