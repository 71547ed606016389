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
    """The minimisers of `objective(x) + sum(l1 * |x|)`, and whether each was reached.

    A problem is solved when a full step promises to lower it by less than `tolerance` of its value.
    """
    solutions, solved = start.clone(), torch.zeros(len(start), dtype=torch.bool)
    live, x = torch.arange(len(start)), start

    def evaluate(points: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = objective(points, live)
        return values if l1 is None else values + _dot(l1[live], points.abs()), gradients

    value, gradient = evaluate(x)
    memory = min(_MEMORY, max(2, _MOST_REMEMBERED // start.numel()))
    history: list[tuple[Tensor, Tensor, Tensor]] = []  # moves, gradient changes, 1 / their products
    scale, step, quiet = torch.ones(len(x)), torch.ones(len(x)), torch.zeros(len(x))
    for _ in range(rounds):
        slope = gradient if l1 is None else _steepest(x, gradient, l1[live])
        direction = _descend(slope, history, scale, precondition, live)
        if l1 is not None:
            direction *= (direction * slope < 0) | (l1[live] == 0) | (x != 0)
        promise = -_dot(slope, direction)
        quiet = (quiet + 1) * (promise <= tolerance * value + 1e-9)
        # Rounding leaves no step that helps once a problem is as good as float32 allows.
        if (done := (quiet >= _PATIENCE) | (step < 1e-6)).any():
            solutions[live[done]], solved[live[done]] = x[done], True
            if done.all():
                return solutions, solved
            state = (live, x, value, gradient, slope, direction, scale, step, quiet)
            live, x, value, gradient, slope, direction, scale, step, quiet = (
                t[~done] for t in state
            )
            history = [(s[~done], y[~done], rho[~done]) for s, y, rho in history]

        trial = torch.addcmul(x, step[:, None], direction)
        if l1 is not None:  # a weight that would cross zero stops there
            trial *= (trial * x >= 0) | (l1[live] == 0)
        new_value, new_gradient = evaluate(trial)
        move, change = trial - x, new_gradient - gradient
        good = new_value <= value + _ARMIJO * _dot(slope, move).clamp(max=0)
        # A failed trial measures curvature too, and the next direction is the better for it.
        product = _dot(move, change)
        curved = product > 1e-20
        history = [*history[1 - memory :], (move, change, torch.where(curved, 1 / product, 0))]
        scale = torch.where(curved, product / _dot(change, precondition(change, live)), scale)
        if not good.all():
            trial[~good], new_gradient[~good] = x[~good], gradient[~good]
        x, gradient, value = trial, new_gradient, torch.where(good, new_value, value)
        step = torch.where(good, (4 * step).clamp(max=1), step / 2)
    solutions[live] = x
    return solutions, solved


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a, b)


def _steepest(x: Tensor, gradient: Tensor, l1: Tensor) -> Tensor:
    """The least subgradient. At zero, the penalty absorbs a slope up to its own size."""
    return gradient + torch.where(x == 0, (-gradient).clamp(-l1, l1), l1 * x.sign())


def _descend(
    slope: Tensor,
    history: list[tuple[Tensor, Tensor, Tensor]],
    scale: Tensor,
    precondition: Preconditioner,
    live: Tensor,
) -> Tensor:
    """The two-loop recursion: minus the slope, times the inverse Hessian that history implies."""
    q, alphas = -slope, []
    for move, change, rho in reversed(history):
        alphas.append(alpha := rho * _dot(move, q))
        q.addcmul_(alpha[:, None], change, value=-1)
    q = precondition(q, live).mul_(scale[:, None])
    for (move, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        q.addcmul_((alpha - rho * _dot(change, q))[:, None], move)
    return q
