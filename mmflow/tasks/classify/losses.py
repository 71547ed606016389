"""The data terms of linear classifiers.

Each takes scores f of shape (problems, classes, items) and 0/1 targets of shape (classes, items).
It gives each item's loss, the loss's gradient in f, and each item's typical second derivative.
"""

import torch.nn.functional as F
from torch import Tensor

Terms = tuple[Tensor, Tensor, Tensor]


def softmax(scores: Tensor, targets: Tensor) -> Terms:
    """-log softmax(f)_y"""
    log_chances = scores.log_softmax(dim=1)
    chances = log_chances.exp()
    curvature = (1 - chances.square().sum(dim=1)) / len(targets)
    return -(log_chances * targets).sum(dim=1), chances.sub_(targets), curvature


def logistic(scores: Tensor, targets: Tensor) -> Terms:
    """Σ_j log(1 + exp(∓f_j)), each class on its own."""
    chances = scores.sigmoid()
    losses = F.softplus(scores * (1 - 2 * targets)).sum(dim=1)
    return losses, chances - targets, (chances * (1 - chances)).mean(dim=1)


def hinge(scores: Tensor, targets: Tensor, margin: float, rounding: float = 0) -> Terms:
    """Σ_{j≠y} max(0, f_j - f_y + Δ), its corner replaced by a parabola within ±`rounding`."""
    rounding = max(rounding, 1e-12)
    excess = scores - (scores * targets).sum(dim=1, keepdim=True) + margin
    slopes = ((excess + rounding) / (2 * rounding)).clamp_(0, 1).mul_(1 - targets)
    losses = (slopes * (excess + rounding * (1 - slopes))).sum(dim=1)
    curvature = (slopes * (1 - slopes)).mean(dim=1) * (6 / rounding)
    return losses, slopes - targets * slopes.sum(dim=1, keepdim=True), curvature
