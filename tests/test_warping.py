"""DTW and soft-DTW against every path, and against tslearn."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from tslearn import metrics as tslearn

from mmflow import MmflowError
from mmflow.ops import dtw_distance, dtw_distances, dtw_path, soft_dtw, soft_dtw_divergence
from mmflow.ops.soft_warping import by_diagonals, squared_distances

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def every_path(i, j):
    if not (i or j):
        yield [(0, 0)]
    for before in (i - 1, j - 1), (i - 1, j), (i, j - 1):
        if min(before) >= 0:
            yield from ([*path, (i, j)] for path in every_path(*before))


def cost_of(path, x, y):
    return sum(np.sum((x[i] - y[j]) ** 2) for i, j in path)


def pair(n, m, channels=2, seed=0):
    random = np.random.default_rng([n, m, seed])
    return random.normal(size=(n, channels)), random.normal(size=(m, channels))


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 4), (5, 1), (5, 5), (4, 6), (7, 3)])
def test_against_every_path(n, m):
    x, y = pair(n, m)
    paths = list(every_path(n - 1, m - 1))
    costs = np.array([cost_of(path, x, y) for path in paths])
    path, distance = dtw_path(x, y)
    assert list(map(tuple, path)) == paths[costs.argmin()]
    assert distance == pytest.approx(costs.min()) == dtw_distances([x], [y])[0, 0]
    for gamma in 1e-4, 0.3, 50:
        expected = -gamma * logsumexp(-costs / gamma)
        assert soft_dtw(x, y, gamma).item() == pytest.approx(expected)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 4), (5, 1), (4, 12), (9, 6)])
def test_an_open_ended_path_is_the_best_of_all_stretches(n, m):
    x, y = pair(n, m)
    stretches = [(first, stop) for stop in range(1, m + 1) for first in range(stop)]
    first, stop = min(stretches, key=lambda ends: tslearn.dtw(x, y[slice(*ends)]))
    path, distance = dtw_path(x, y, open_ends=True)
    assert path.tolist() == (dtw_path(x, y[first:stop])[0] + [0, first]).tolist()
    assert distance == pytest.approx(tslearn.dtw(x, y[first:stop]) ** 2)


@pytest.mark.parametrize("band", [None, 0, 3])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("lengths", [(17, 18), (1, 30)], ids=["equal", "unequal"])
def test_all_pairs_equal_tslearns(lengths, channels, band):
    random = np.random.default_rng(0)
    xs, ys = (
        [random.normal(size=(random.integers(*lengths), channels)) for _ in range(count)]
        for count in (5, 70)
    )
    window = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": band}
    window = {} if band is None else window
    expected = np.array([[tslearn.dtw(x, y, **window) ** 2 for y in ys] for x in xs])
    np.testing.assert_allclose(dtw_distances(xs, ys, band), expected)
    np.testing.assert_allclose(dtw_distances(ys, xs, band, threads=3), expected.T)
    single = [[series.astype(np.float32) for series in own] for own in (xs, ys)]
    np.testing.assert_allclose(dtw_distances(*single, band), expected, rtol=1e-4)
    for y, distance in zip(ys, expected[0], strict=True):
        assert dtw_distance(xs[0], y, band) == pytest.approx(distance)
        assert cost_of(dtw_path(xs[0], y, band)[0], xs[0], y) == pytest.approx(distance)


@pytest.mark.parametrize("bad", [[], [1, np.nan], np.zeros((3, 2)), np.zeros((2, 2, 2))])
def test_bad_series_are_refused(bad):
    for function in dtw_distance, lambda x, y: dtw_distances([x], [y]):
        with pytest.raises(MmflowError, match=r"series"):
            function([1.0, 2.0], bad)


@pytest.mark.parametrize("gamma", [0.01, 1, 100])
def test_long_soft_dtw_and_its_gradient_equal_tslearns(gamma):
    """So many paths that their count overflows a float, and an offset that would cancel."""
    x, y = (series + 1_000 for series in pair(700, 600))
    alignment, expected = tslearn.soft_dtw_alignment(x - 1_000, y - 1_000, gamma)
    gradient = 2 * (alignment.sum(axis=1)[:, None] * x - alignment @ y)
    for kind, tolerance in (torch.float64, 1e-6), (torch.float32, 2e-2):
        own = torch.tensor(x, dtype=kind, requires_grad=True)
        (value := soft_dtw(own, torch.tensor(y, dtype=kind), gamma)).backward()
        assert value.item() == pytest.approx(expected, rel=tolerance / 100)
        assert np.linalg.norm(own.grad.numpy() - gradient) < tolerance * np.linalg.norm(gradient)


@pytest.mark.parametrize("function", [soft_dtw, soft_dtw_divergence])
def test_gradcheck(function):
    x, y = (torch.randn(3, n, 2, dtype=torch.float64, requires_grad=True) for n in (5, 7))
    assert torch.autograd.gradcheck(lambda x, y: function(x, y, 0.5), (x, y))


def test_the_divergence_is_least_at_the_same_series():
    x, y = pair(20, 25)
    assert soft_dtw(x, x, 1) < 0
    assert soft_dtw_divergence(x, x, 1).abs() < 1e-9 < soft_dtw_divergence(x, y, 1)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 5), (6, 1), (40, 31)])
def test_the_gpus_method_agrees_with_the_cpus(n, m, device):
    x, y = torch.randn(4, n, 3, requires_grad=True), torch.randn(4, m, 3)
    expected = soft_dtw(x, y, 0.1)
    found = by_diagonals(squared_distances(x.to(device), y.to(device)), 0.1).cpu()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(value.sum(), x)[0] for value in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-2)
