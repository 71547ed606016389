"""Fitting many linear models on one matrix of inputs, as one batch.

Problems differ in which items they learn from and in how hard each weight is penalised. So every
round of the optimiser costs two large matrix products, whatever the number of problems.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from mmflow.core.settings import Settings
from mmflow.models import losses
from mmflow.models.vectors import spread
from mmflow.ops.lbfgs import minimize
from mmflow.ops.neighbours import Vectors

_RANK = 512  # the directions of most variance that the preconditioner knows exactly
_SCORES_AT_ONCE = 1 << 24  # a loss holds a few copies of them


class SolverSettings(Settings):
    """When the optimiser of a linear model stops."""

    tolerance: PositiveFloat = 1e-5  # of the objective, as a fraction of it
    max_iterations: PositiveInt = 1_000


class Problem(NamedTuple):
    """One model to fit: the weights of its training items, and its penalties."""

    members: np.ndarray  # (items,): how much each counts, or 0 for those that it does not see
    units: np.ndarray  # (dense size,): what each input counts as being divided by, for the penalty
    l1: float
    l2: float


class Targets(NamedTuple):
    """What the items should give, and the loss that compares their scores with that."""

    encoded: Tensor  # (items,) class numbers, or (items, outputs) booleans or values
    outputs: int
    stages: Sequence[losses.Loss]  # each is minimised from where the one before it has ended

    def matrix(self, items: slice) -> Tensor:
        """Return the targets of some items as a matrix, (outputs, items)."""
        if self.encoded.ndim == 2:
            return self.encoded[items].T.float().contiguous()
        return (torch.arange(self.outputs)[:, None] == self.encoded[items]).float()


class Block:
    """Some items of a `Design`, few enough to hold their scores for every output."""

    def __init__(self, design: "Design", items: slice) -> None:
        self.items, self.size = items, design.size
        self.dense, self.sparse = design.dense[items], design.sparse[items]
        self.sparse_transposed = self.sparse.T.tocsr()

    def scores(self, weights: Tensor) -> Tensor:
        """Apply weights, (outputs, inputs + 1) with the bias last. Return (outputs, items)."""
        scores = torch.addmm(weights[:, -1:], weights[:, : self.size], self.dense.T)
        if self.sparse.shape[1]:
            scores += torch.from_numpy(self.sparse @ weights[:, self.size : -1].T.numpy()).T
        return scores

    def gradient(self, slopes: Tensor) -> Tensor:
        """Turn the gradient in the scores, (outputs, items), into that in the weights.

        Returns:
            (outputs, inputs + 1), with the bias last.
        """
        parts = [slopes @ self.dense, slopes.sum(dim=1, keepdim=True)]
        if self.sparse.shape[1]:
            parts.insert(1, torch.from_numpy(self.sparse_transposed @ slopes.T.numpy()).T)
        return torch.cat(parts, dim=1)


class Design:
    """The design matrix that all problems share, and its statistics for the preconditioner.

    The dense inputs are standardised. That is only a change of variables, which `solve` undoes.
    """

    def __init__(self, vectors: Vectors) -> None:
        dense = torch.tensor(vectors.dense, dtype=torch.float32)
        self.mean = dense.mean(dim=0)
        self.scale = torch.from_numpy(spread(vectors.dense))
        self.dense = dense.sub_(self.mean).div_(self.scale)  # (items, dense size)
        self.sparse, self.items, self.size = vectors.sparse, len(vectors), dense.shape[1]
        self.directions, self.variances, rest = _principal_axes(self.dense)
        second_moments = torch.from_numpy((vectors.sparse * vectors.sparse).mean(axis=0))
        # For each weight, outside those directions. The last is the bias, whose input is 1.
        self.moments = torch.cat(
            [torch.full([self.size], rest), second_moments, torch.ones(1)]
        ).float()


def _principal_axes(dense: Tensor) -> tuple[Tensor, Tensor, float]:
    """Return principal axes, (size, rank), their variances, and a bound on all other variances.

    With more than `_RANK` inputs, the axes are approximate.
    """
    items, size = dense.shape
    if size <= _RANK:
        variances, directions = torch.linalg.eigh(dense.T @ dense / items)
        return directions, variances.clamp(min=1e-6), 1.0
    # A randomised range finder (Halko et al., 2011).
    probe = torch.randn(items, min(_RANK, items), generator=torch.Generator().manual_seed(0))
    basis = torch.linalg.qr(dense.T @ probe).Q
    basis = torch.linalg.qr(dense.T @ (dense @ basis)).Q
    projected = dense @ basis
    variances, rotation = torch.linalg.eigh(projected.T @ projected / items)
    variances = variances.clamp(min=1e-6)
    return basis @ rotation, variances, float(variances[0])


def solve(
    design: Design, targets: Targets, batch: list[Problem], config: SolverSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise mean loss + l1 Σ|w| + l2/2 Σw² for each problem. The bias is not penalised.

    Args:
        design: The inputs of all items.
        targets: Those of all items, with the loss.
        batch: The problems, which are solved together.
        config: The stopping rule.

    Returns:
        The weights for unscaled inputs, (problems, outputs, inputs + 1), with the bias last; and
        whether each problem converged, (problems,).
    """
    members, units, l1, l2 = (torch.tensor(np.array(x)).float() for x in zip(*batch, strict=True))
    problems, outputs, inputs = len(batch), targets.outputs, len(design.moments)
    item_weights = members / members.sum(dim=1, keepdim=True)
    penalised = torch.ones(problems, 1, inputs)  # a weight of ours, in the problem's own units
    penalised[:, 0, : design.size], penalised[:, 0, -1] = units / design.scale, 0
    ridge = l2[:, None, None] * penalised.square()
    lasso = (l1[:, None, None] * penalised).expand(-1, outputs, -1).flatten(1) if l1.any() else None
    curvature = torch.ones(problems)
    step = max(1, _SCORES_AT_ONCE // (problems * outputs))
    blocks = [Block(design, slice(at, at + step)) for at in range(0, design.items, step)]
    first_targets = targets.matrix(blocks[0].items)  # kept, as there is seldom another block

    def objective(loss: losses.Loss, points: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        weights = points.view(len(active), outputs, inputs)
        gradient = ridge[active] * weights
        value = (gradient * weights).sum(dim=(1, 2)).double() / 2
        mean_curvature = torch.zeros(len(active))
        for block in blocks:
            block_weights = item_weights[active, block.items]
            scores = block.scores(weights.flatten(0, 1)).view(len(active), outputs, -1)
            truth = first_targets if block is blocks[0] else targets.matrix(block.items)
            values, slopes, curvatures = loss(scores, truth)
            value += (values * block_weights).sum(dim=1, dtype=torch.float64)
            mean_curvature += (curvatures * block_weights).sum(dim=1)
            slopes.mul_(block_weights[:, None])
            gradient += block.gradient(slopes.flatten(0, 1)).view_as(weights)
        curvature[active] = mean_curvature.clamp(min=1e-5)
        return value, gradient.flatten(1)

    def precondition(gradients: Tensor, active: Tensor) -> Tensor:
        """The Hessian is roughly the loss's curvature times the inputs' covariance, plus l2."""
        gradients = gradients.view(len(active), outputs, inputs)
        mean_curvature = curvature[active, None, None]
        if lasso is not None:  # mixing weights would push those that rest at zero off it
            moments = torch.cat([torch.ones(design.size), design.moments[design.size :]])
            return (gradients / (mean_curvature * moments + ridge[active] + 1e-9)).flatten(1)
        typical = ridge[active].clone()
        typical[..., : design.size] = level = typical[..., : design.size].mean(dim=2, keepdim=True)
        inverse = 1 / (mean_curvature * design.moments + typical + 1e-9)
        result = gradients * inverse
        if design.size:
            change = 1 / (mean_curvature * design.variances + level + 1e-9) - inverse[..., :1]
            along = gradients[..., : design.size] @ design.directions
            result[..., : design.size] += (along * change) @ design.directions.T
        return result.flatten(1)

    points = torch.zeros(problems, outputs * inputs)
    for loss in targets.stages:
        points, converged = minimize(
            partial(objective, loss),
            precondition,
            points,
            lasso,
            config.tolerance,
            config.max_iterations,
        )
    weights = points.view(problems, outputs, inputs)
    weights[..., : design.size] /= design.scale
    weights[..., -1] -= weights[..., : design.size] @ design.mean
    return weights.numpy(), converged.numpy()
