"""DTW and soft-DTW beside their peers, on generated series and on one core each."""

import numba
import numpy as np
import pysdtw
import torch
from aeon import distances as aeon
from dtaidistance import dtw, dtw_ndim
from measure import race

from mmflow import ops

RANDOM = np.random.default_rng(0)


def all_pairs(name: str, count: int, lengths: tuple[int, int], channels: int) -> None:
    xs, ys = (
        [RANDOM.normal(size=(RANDOM.integers(*lengths), channels)) for _ in range(count)]
        for _ in range(2)
    )
    module = dtw_ndim if channels > 1 else dtw
    joined = [series if channels > 1 else series.ravel() for series in xs + ys]
    block = {"block": ((0, count), (count, 2 * count)), "parallel": False}
    by_channel = [[np.ascontiguousarray(series.T) for series in side] for side in (xs, ys)]
    np.testing.assert_allclose(ops.dtw_distances(xs, ys), aeon.dtw_pairwise_distance(*by_channel))
    peers = {
        "dtaidistance": lambda: module.distance_matrix_fast(joined, **block),
        "aeon": lambda: aeon.dtw_pairwise_distance(*by_channel),
    }
    given = f"{count}² of {' to '.join(map(str, sorted({lengths[0], lengths[1] - 1})))} steps"
    race(name, given, lambda: ops.dtw_distances(xs, ys, threads=1), peers)


def one_pair(length: int) -> None:
    x, y = RANDOM.normal(size=(2, length))
    peers = {"dtaidistance": lambda: dtw.distance_fast(x, y)}
    peers["aeon"] = lambda: aeon.dtw_distance(x, y)
    race("DTW, one pair", f"{length:,} steps", lambda: ops.dtw_distance(x, y), peers)


def soft(batch: int, length: int, channels: int, gamma: float) -> None:
    x, y = (torch.randn(batch, length, channels, requires_grad=True) for _ in range(2))
    peer = pysdtw.SoftDTW(gamma, use_cuda=False)
    torch.testing.assert_close(ops.soft_dtw(x, y, gamma), peer(x, y), rtol=1e-3, atol=1e-3)
    race(
        "Soft-DTW and its gradient",
        f"{batch} pairs of {length:,} steps",
        lambda: ops.soft_dtw(x, y, gamma).sum().backward(),
        {"pysdtw": lambda: peer(x, y).sum().backward()},
    )


if __name__ == "__main__":
    numba.set_num_threads(1)
    torch.set_num_threads(1)
    all_pairs("DTW, all pairs", 60, (40, 161), 1)
    all_pairs("DTW, all pairs", 32, (700, 701), 1)
    all_pairs("DTW, all pairs, 13 channels", 32, (40, 41), 13)
    all_pairs("DTW, all pairs, 13 channels", 64, (200, 201), 13)
    one_pair(24)
    one_pair(3_000)
    soft(32, 20, 128, 0.1)
    soft(4, 1_000, 16, 1)
