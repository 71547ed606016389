"""The data terms of linear classifiers.

Each takes scores f of shape (problems, classes, items) and 0/1 targets of shape (classes, items).
It gives each item's loss, the loss's gradient in f, and each item's typical second derivative.
"""

import torch.nn.functional as F
from torch import Tensor

Terms = tuple[Tensor, Tensor, Tensor]


def softmax(scores: Tensor, targets: Tensor) -> Terms:
    """Compute the cross-entropy loss, -log softmax(f)_y, with its gradient and curvature."""
    log_probs = scores.log_softmax(dim=1)
    probabilities = log_probs.exp()
    curvature = (1 - probabilities.square().sum(dim=1)) / len(targets)
    return -(log_probs * targets).sum(dim=1), probabilities.sub_(targets), curvature


def logistic(scores: Tensor, targets: Tensor) -> Terms:
    """Compute the one-vs-rest loss, Σ_j log(1 + exp(∓f_j)), with its gradient and curvature."""
    probabilities = scores.sigmoid()
    losses = F.softplus(scores * (1 - 2 * targets)).sum(dim=1)
    return losses, probabilities - targets, (probabilities * (1 - probabilities)).mean(dim=1)


def hinge(scores: Tensor, targets: Tensor, margin: float, rounding: float = 0) -> Terms:
    """Compute the hinge loss, Σ_{j≠y} max(0, f_j - f_y + Δ), with its gradient and curvature.

    Δ is `margin`. Within ±`rounding` of its corner, the hinge is replaced by a parabola.
    """
    rounding = max(rounding, 1e-12)
    excess = scores - (scores * targets).sum(dim=1, keepdim=True) + margin
    slopes = ((excess + rounding) / (2 * rounding)).clamp_(0, 1).mul_(1 - targets)
    losses = (slopes * (excess + rounding * (1 - slopes))).sum(dim=1)
    curvature = (slopes * (1 - slopes)).mean(dim=1) * (6 / rounding)
    return losses, slopes - targets * slopes.sum(dim=1, keepdim=True), curvature
