"""The data terms of linear models.

Each takes scores f of shape (problems, outputs, items) and targets of shape (outputs, items),
which are 0 or 1 for classes. It gives each item's loss, the loss's gradient in f, and each item's
typical second derivative.
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

Terms = tuple[Tensor, Tensor, Tensor]
Loss = Callable[[Tensor, Tensor], Terms]

# A loss with a corner is solved with an ever sharper one. The last is within 1/1000 of it.
ROUNDINGS = (0.5, 0.1, 0.02, 0.004)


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


def squared(scores: Tensor, targets: Tensor) -> Terms:
    """Compute Σ_j (f_j - y_j)² / 2, with its gradient and curvature. A NaN target adds nothing."""
    errors = (scores - targets).nan_to_num_()
    losses = errors.square().sum(dim=1) / 2
    return losses, errors, losses.new_ones(losses.shape)


def absolute(scores: Tensor, targets: Tensor, rounding: float) -> Terms:
    """Compute Σ_j |f_j - y_j|, with its gradient and curvature. A NaN target adds nothing.

    Within ±`rounding` of its corner, it is replaced by a parabola, as in Huber's loss.
    """
    errors = (scores - targets).nan_to_num_()
    slopes = (errors / rounding).clamp_(-1, 1)
    losses = (slopes * (errors - rounding * slopes / 2)).sum(dim=1)
    return losses, slopes, (slopes.abs() < 1).float().mean(dim=1) / rounding
