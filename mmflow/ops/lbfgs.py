"""L-BFGS for many convex problems at once, with an optional L1 term (OWL-QN; Andrew and Gao, 2007).

Each round evaluates one trial point for every unsolved problem, in one call. A problem whose trial
is not good enough shortens its step and tries again in the next round, so none waits for another.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Points (problems, size) and the problems' numbers, to values (problems,) and gradients.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# Gradients and the problems' numbers, to the gradients times a guess at the inverse Hessian.
Preconditioner = Callable[[Tensor, Tensor], Tensor]

_MEMORY = 8  # past steps
_MOST_REMEMBERED = 1 << 26  # numbers in those steps, unless two steps alone have more
_ARMIJO = 1e-4
_PATIENCE = 3  # rounds in a row that promise less than the tolerance


def minimize(
    objective: Objective,
    precondition: Preconditioner,
    start: Tensor,
    l1: Tensor | None,
    tolerance: float,
    rounds: int,
) -> tuple[Tensor, Tensor]:
    """Minimise `objective(x) + sum(l1 * |x|)` for each of a batch of problems.

    Args:
        objective: Takes points, (active, size), and the indices of their problems, (active,). It
            returns their values, (active,), and gradients, (active, size).
        precondition: Takes gradients and the same indices. It returns the gradients times an
            estimate of the inverse Hessian.
        start: (problems, size), the starting points.
        l1: (problems, size), the L1 penalty on each coordinate, or None for no penalty.
        tolerance: A problem has converged when, for a few rounds in a row, a full step promises to
            lower its value by less than this fraction.
        rounds: The most iterations to run.

    Returns:
        The solutions, (problems, size), and whether each problem converged, (problems,).
    """
    solutions, converged = start.clone(), torch.zeros(len(start), dtype=torch.bool)
    active, x = torch.arange(len(start)), start

    def evaluate(points: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = objective(points, active)
        return values if l1 is None else values + _dot(l1[active], points.abs()), gradients

    value, gradient = evaluate(x)
    memory = min(_MEMORY, max(2, _MOST_REMEMBERED // start.numel()))
    history: list[tuple[Tensor, Tensor, Tensor]] = []  # moves, gradient changes, 1 / their products
    scale, step, stalled = torch.ones(len(x)), torch.ones(len(x)), torch.zeros(len(x))
    for _ in range(rounds):
        slope = gradient if l1 is None else _pseudo_gradient(x, gradient, l1[active])
        direction = _search_direction(slope, history, scale, precondition, active)
        if l1 is not None:
            direction *= (direction * slope < 0) | (l1[active] == 0) | (x != 0)
        decrease = -_dot(slope, direction)
        stalled = (stalled + 1) * (decrease <= tolerance * value + 1e-9)
        # Rounding leaves no step that helps once a problem is as good as float32 allows.
        done = (stalled >= _PATIENCE) | (step < 1e-6)
        if done.any():
            solutions[active[done]], converged[active[done]] = x[done], True
            if done.all():
                return solutions, converged
            state = (active, x, value, gradient, slope, direction, scale, step, stalled)
            active, x, value, gradient, slope, direction, scale, step, stalled = (
                t[~done] for t in state
            )
            history = [(s[~done], y[~done], rho[~done]) for s, y, rho in history]

        trial = torch.addcmul(x, step[:, None], direction)
        if l1 is not None:  # a weight that would cross zero stops there
            trial *= (trial * x >= 0) | (l1[active] == 0)
        new_value, new_gradient = evaluate(trial)
        move, change = trial - x, new_gradient - gradient
        accepted = new_value <= value + _ARMIJO * _dot(slope, move).clamp(max=0)
        # A failed trial measures curvature too, and the next direction is the better for it.
        product = _dot(move, change)
        curved = product > 1e-20
        history = [*history[1 - memory :], (move, change, torch.where(curved, 1 / product, 0))]
        scale = torch.where(curved, product / _dot(change, precondition(change, active)), scale)
        if not accepted.all():
            trial[~accepted], new_gradient[~accepted] = x[~accepted], gradient[~accepted]
        x, gradient, value = trial, new_gradient, torch.where(accepted, new_value, value)
        step = torch.where(accepted, (4 * step).clamp(max=1), step / 2)
    solutions[active] = x
    return solutions, converged


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a, b)


def _pseudo_gradient(x: Tensor, gradient: Tensor, l1: Tensor) -> Tensor:
    """Return the smallest subgradient. At zero, the penalty absorbs a slope up to its size."""
    return gradient + torch.where(x == 0, (-gradient).clamp(-l1, l1), l1 * x.sign())


def _search_direction(
    slope: Tensor,
    history: list[tuple[Tensor, Tensor, Tensor]],
    scale: Tensor,
    precondition: Preconditioner,
    active: Tensor,
) -> Tensor:
    """Multiply minus the slope by the estimated inverse Hessian, with the two-loop recursion."""
    q, alphas = -slope, []
    for move, change, rho in reversed(history):
        alpha = rho * _dot(move, q)
        alphas.append(alpha)
        q.addcmul_(alpha[:, None], change, value=-1)
    q = precondition(q, active).mul_(scale[:, None])
    for (move, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        q.addcmul_((alpha - rho * _dot(change, q))[:, None], move)
    return q
