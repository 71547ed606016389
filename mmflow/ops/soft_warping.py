"""Soft-DTW (Cuturi and Blondel, 2017): DTW with min replaced by -gamma log Σ exp(-r / gamma).

The cost is the squared distance, so the value tends to `dtw_distance` as gamma does to 0.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.core.errors import MmflowError

_NEGLIGIBLE = -60.0  # as an exponent; with the next, it drops under 1e-12 of a sum
_LARGEST_COUNT = 1e9
_THREADS_FROM_CELLS = 1 << 16


def soft_dtw(x: Any, y: Any, gamma: float = 1.0) -> Tensor:
    """Compute the differentiable soft-DTW value of each pair of series.

    Args:
        x: (batch, n, channels). A single series can be (n, channels) or (n,).
        y: (batch, m, channels), or a single series if `x` is one.
        gamma: The smoothing, which must be positive. Less of it comes closer to plain DTW.

    Returns:
        (batch,), or a scalar for a single pair. It is float64 if an input is, and else float32.
    """
    x, y = torch.as_tensor(x), torch.as_tensor(y)
    if 0 < x.ndim == y.ndim < 3 and x.numel() and y.numel():
        return soft_dtw(x.reshape(1, len(x), -1), y.reshape(1, len(y), -1), gamma)[0]
    if not (x.ndim == y.ndim == 3 and x.shape[::2] == y.shape[::2] and x.numel() and y.numel()):
        raise MmflowError(
            f"soft_dtw got shapes {tuple(x.shape)} and {tuple(y.shape)}. "
            "Give (batch, n, channels) and (batch, m, channels), none of them 0."
        )
    if not gamma > 0:
        raise MmflowError(f"`gamma` is {gamma}. Give more than 0, or use `dtw_distance`.")
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    with torch.autocast(x.device.type, enabled=False):
        costs = squared_distances(x.to(dtype), y.to(dtype))
        return _OnCpu.apply(costs, gamma) if costs.is_cpu else by_diagonals(costs, gamma)


def soft_dtw_divergence(x: Any, y: Any, gamma: float = 1.0) -> Tensor:
    """Compute the soft-DTW divergence (Blondel et al., 2021), with the shapes of `soft_dtw`.

    It is zero where y equals x, whereas soft-DTW itself can be lower elsewhere.
    """
    return soft_dtw(x, y, gamma) - (soft_dtw(x, x, gamma) + soft_dtw(y, y, gamma)) / 2


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Compute the squared Euclidean distance between every step of x and every step of y.

    Args:
        x: (batch, n, channels).
        y: (batch, m, channels).

    Returns:
        (batch, n, m).
    """
    return _SquaredDistances.apply(x, y)


class _SquaredDistances(torch.autograd.Function):
    """Has its own backward pass, since autograd would make a dozen passes over x and y."""

    @staticmethod
    def forward(context: Any, x: Tensor, y: Tensor) -> Tensor:
        centre = x[:, :1]  # or a large offset would cancel away the differences
        context.x, context.y = x, y = x - centre, y - centre
        norms = torch.linalg.vecdot(x, x)[:, :, None] + torch.linalg.vecdot(y, y)[:, None]
        return norms.baddbmm_(x, y.mT, alpha=-2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, ...]:
        sides = (context.x, context.y, upstream), (context.y, context.x, upstream.mT)
        return tuple(
            (series * weights.sum(dim=2, keepdim=True)).baddbmm_(weights, other, beta=2, alpha=-2)
            for series, other, weights in sides
        )


def by_diagonals(costs: Tensor, gamma: float) -> Tensor:
    """Compute soft-DTW with plain tensor operations, on any device.

    It takes one anti-diagonal at a time, as cells with the same i + j do not depend on each other.

    Args:
        costs: (batch, n, m), the cost of matching each pair of steps.
        gamma: The smoothing.

    Returns:
        (batch,).
    """
    batch, n, m = costs.shape
    far = torch.finfo(costs.dtype).max ** 0.5  # stands for infinity, whose gradient would be NaN
    # Row i moves i places to the right, which makes each column a diagonal.
    skewed = F.pad(costs / -gamma, (0, n), value=-far).flatten(1)[:, : n * (n + m - 1)]
    diagonals = skewed.reshape(batch, n, n + m - 1).unbind(2)
    before, last = costs.new_full((batch, n), -far), diagonals[0]
    for diagonal in diagonals[1:]:
        from_above = F.pad(torch.logaddexp(before, last)[:, :-1], (1, 0), value=-far)
        before, last = last, diagonal + torch.logaddexp(from_above, last)
    return -gamma * last[:, -1]


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, costs: Tensor, gamma: float) -> Tensor:
        """Compute the values, and any gradient needed while each pair's cells are in cache."""
        needs_gradient, values = context.needs_input_grad[0], costs.new_empty(len(costs))
        context.gradient = costs.new_empty(costs.shape if needs_gradient else (len(costs), 0, 0))
        arrays = [t.detach().contiguous().numpy() for t in (costs, values, context.gradient)]
        threads = min(torch.get_num_threads(), len(costs), 1 + costs.numel() // _THREADS_FROM_CELLS)
        per_thread: list[Any] = list(
            zip(*(np.array_split(array, threads) for array in arrays), strict=True)
        )
        with ThreadPoolExecutor(threads) as pool:
            mapper = pool.map if threads > 1 else map
            list(mapper(lambda part: _soft_dtw(float(gamma), *part), per_thread))
        return values

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream[:, None, None] * context.gradient, None


@numba.njit(inline="always")
def _exp(exponent: float) -> float:
    """Approximate exp of a number up to 0, to 11 digits, in a way that can be vectorised."""
    small, power = max(exponent, _NEGLIGIBLE) / 1024, 1.0
    for term in (1 / 7, 1 / 6, 1 / 5, 1 / 4, 1 / 3, 1 / 2, 1.0):
        power = 1 + small * term * power
    for _ in range(10):
        power *= power
    return 0.0 if exponent < _NEGLIGIBLE else power


@numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "arcp"})
def _soft_dtw(gamma: float, costs: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> None:
    """Fill `values`, (pairs,), and unless it is empty `gradients`, (pairs, n, m).

    It holds exp(-R / gamma) as count * exp(-least). Then `least` follows plain DTW and `count` a
    sum, and all the exps of a row are computed between the two, outside either recurrence.
    """
    _, n, m = costs.shape
    needs_gradient = gradients.size > 0
    # For each cell: the fractions of its paths that come from above, and from the left.
    fractions = np.empty((n if needs_gradient else 1, 2, m), costs.dtype)
    least, count, expected = np.empty(m + 1), np.empty(m + 1), np.empty(m + 1)
    best, above, left, diagonal = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    for pair in range(len(costs)):
        least[:], count[:], least[0] = np.inf, 1, 0
        for i in range(n):
            frac, row = fractions[i if needs_gradient else 0], costs[pair, i]
            before, last, least[0] = least[0], np.inf, np.inf
            for j in range(m):
                diagonal[j], above[j], left[j] = before, least[j + 1], last
                best[j] = lowest = min(min(before, least[j + 1]), last)
                before, last = least[j + 1], lowest + row[j] / gamma
                least[j + 1] = last
            for j in range(m):
                above[j] = count[j + 1] * _exp(best[j] - above[j])
            for j in range(m):
                diagonal[j] = count[j] * _exp(best[j] - diagonal[j])
            for j in range(m):
                left[j] = _exp(best[j] - left[j])
            total = 1.0
            for j in range(m):
                count[j + 1] = total = diagonal[j] + above[j] + left[j] * total
            for j in range(m):
                frac[0, j], frac[1, j] = above[j] / count[j + 1], left[j] * count[j] / count[j + 1]
            for j in range(1, m + 1):
                if count[j] > _LARGEST_COUNT:
                    least[j], count[j] = least[j] - math.log(count[j]), 1
        values[pair] = gamma * (least[m] - math.log(count[m]))
        # The gradient is the probability that a path visits a cell. It flows back by the fractions.
        expected[:], expected[m] = 0, 1
        for i in range(n - 1, -1, -1) if needs_gradient else range(0, 0, -1):
            frac, from_right, for_diagonal = fractions[i], 0.0, 0.0
            for j in range(m - 1, -1, -1):
                here = expected[j + 1] + from_right
                here = here if here > 1e-30 or here != here else 0.0  # subnormals are slow
                gradients[pair, i, j] = here
                expected[j + 1] = here * frac[0, j] + for_diagonal
                from_right = here * frac[1, j]
                for_diagonal = here * max(0.0, 1.0 - frac[0, j] - frac[1, j])
