"""Fitting many linear classifiers on one matrix of inputs, as one batch.

Problems differ in which items they learn from and in how hard each weight is penalised. So every
round of the optimiser costs two large matrix products, whatever the number of problems.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from mmflow.core.settings import Settings
from mmflow.ops.lbfgs import minimize
from mmflow.ops.neighbours import Vectors
from mmflow.tasks.classify import losses
from mmflow.tasks.classify.vectors import spread

_RANK = 512  # the directions of most variance that the preconditioner knows exactly
# The hinge is solved with an ever sharper corner. The last is within Δ/1000 of it everywhere.
_ROUNDINGS = (0.5, 0.1, 0.02, 0.004)
_SCORES_AT_ONCE = 1 << 24  # a loss holds a few copies of them


class SolverSettings(Settings):
    loss: Literal["softmax", "logistic", "hinge"] | None = (
        None  # softmax; with several labels, logistic
    )
    margin: PositiveFloat = 1  # the hinge's Δ
    tolerance: PositiveFloat = 1e-5  # of the objective, as a share of it
    max_iterations: PositiveInt = 1_000


class Problem(NamedTuple):
    members: np.ndarray  # (items,): how much each counts, or 0 for those that it does not see
    units: np.ndarray  # (dense size,): what each input counts as being divided by, for the penalty
    l1: float
    l2: float


class Targets(NamedTuple):
    encoded: Tensor  # (items,) class numbers, or (items, outputs) booleans
    outputs: int

    def matrix(self, items: slice) -> Tensor:
        """(outputs, items) of 0 and 1."""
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
        """(outputs, inputs + 1) to (outputs, items)."""
        scores = torch.addmm(weights[:, -1:], weights[:, : self.size], self.dense.T)
        if self.sparse.shape[1]:
            scores += torch.from_numpy(self.sparse @ weights[:, self.size : -1].T.numpy()).T
        return scores

    def gradient(self, slopes: Tensor) -> Tensor:
        """(outputs, items) to (outputs, inputs + 1)."""
        parts = [slopes @ self.dense, slopes.sum(dim=1, keepdim=True)]
        if self.sparse.shape[1]:
            parts.insert(1, torch.from_numpy(self.sparse_transposed @ slopes.T.numpy()).T)
        return torch.cat(parts, dim=1)


class Design:
    """The inputs, with the dense ones standardised: a change of variables, undone at the end."""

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
    """Directions (size, rank), the variance along each, and a bound on it along all others."""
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

    Returns weights for unscaled inputs, of shape (problems, outputs, inputs + 1), and which
    problems converged.
    """
    members, units, l1, l2 = (torch.tensor(np.array(x)).float() for x in zip(*batch, strict=True))
    problems, outputs, inputs = len(batch), targets.outputs, len(design.moments)
    shares = members / members.sum(dim=1, keepdim=True)
    penalised = torch.ones(problems, 1, inputs)  # a weight of ours, in the problem's own units
    penalised[:, 0, : design.size], penalised[:, 0, -1] = units / design.scale, 0
    ridge = l2[:, None, None] * penalised.square()
    lasso = (l1[:, None, None] * penalised).expand(-1, outputs, -1).flatten(1) if l1.any() else None
    curvature = torch.ones(problems)
    step = max(1, _SCORES_AT_ONCE // (problems * outputs))
    blocks = [Block(design, slice(at, at + step)) for at in range(0, design.items, step)]
    first_targets = targets.matrix(blocks[0].items)  # kept, as there is seldom another block

    def objective(
        loss: Callable[..., losses.Terms], points: Tensor, live: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights = points.view(len(live), outputs, inputs)
        gradient = ridge[live] * weights
        value = (gradient * weights).sum(dim=(1, 2)).double() / 2
        bend = torch.zeros(len(live))
        for block in blocks:
            own = shares[live, block.items]
            scores = block.scores(weights.flatten(0, 1)).view(len(live), outputs, -1)
            truth = first_targets if block is blocks[0] else targets.matrix(block.items)
            values, slopes, bends = loss(scores, truth)
            value += (values * own).sum(dim=1, dtype=torch.float64)
            bend += (bends * own).sum(dim=1)
            gradient += block.gradient(slopes.mul_(own[:, None]).flatten(0, 1)).view_as(weights)
        curvature[live] = bend.clamp(min=1e-5)
        return value, gradient.flatten(1)

    def precondition(gradients: Tensor, live: Tensor) -> Tensor:
        """The Hessian is roughly the loss's curvature times the inputs' covariance, plus l2."""
        gradients, bend = gradients.view(len(live), outputs, inputs), curvature[live, None, None]
        if lasso is not None:  # mixing weights would push those that rest at zero off it
            moments = torch.cat([torch.ones(design.size), design.moments[design.size :]])
            return (gradients / (bend * moments + ridge[live] + 1e-9)).flatten(1)
        typical = ridge[live].clone()
        typical[..., : design.size] = level = typical[..., : design.size].mean(dim=2, keepdim=True)
        inverse = 1 / (bend * design.moments + typical + 1e-9)
        result = gradients * inverse
        if design.size:
            change = 1 / (bend * design.variances + level + 1e-9) - inverse[..., :1]
            along = gradients[..., : design.size] @ design.directions
            result[..., : design.size] += (along * change) @ design.directions.T
        return result.flatten(1)

    stages: list[Callable[..., losses.Terms]] = [
        losses.logistic if config.loss == "logistic" else losses.softmax
    ]
    if config.loss == "hinge":
        margin = config.margin
        stages = [partial(losses.hinge, margin=margin, rounding=r * margin) for r in _ROUNDINGS]
    points = torch.zeros(problems, outputs * inputs)
    for loss in stages:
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
