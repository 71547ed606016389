"""Intervals and paired tests: against SciPy, and by how often they err in seeded simulations."""

import itertools

import numpy as np
import pytest
import scipy.stats
from scipy.special import expit, logit

from mmflow.evaluation.scores import score_of
from mmflow.evaluation.uncertainty import compare, interval, paired_p

TRIALS = 1_000
GROUPS = [3, 5, 10, 30]
SIZES = {
    "equal": lambda groups: np.full(groups, 40),
    "one large": lambda groups: np.array([400] + [20] * (groups - 1)),
    "spread": lambda groups: np.geomspace(4, 300, groups).round().astype(int),
}


def group_probabilities(random, mean, spread, shape):
    """Each group's chance of a hit, and their mean over all possible groups."""
    every = expit(logit(mean) + spread * scipy.stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1]))
    return expit(logit(mean) + spread * random.normal(size=shape)), every.mean()


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("groups", GROUPS)
def test_intervals_of_a_share_cover_the_truth(groups, sizes):
    random, sizes = np.random.default_rng(groups), SIZES[sizes](groups)
    for mean, spread in itertools.product([0.01, 0.5, 0.9, 0.99], [0, 1.5]):
        probabilities, truth = group_probabilities(random, mean, spread, (TRIALS, groups))
        sums = (np.stack([hits, sizes], axis=1) for hits in random.binomial(sizes, probabilities))
        low, high = np.array([interval(own, np.arange(groups)) for own in sums]).T
        assert np.mean((low <= truth) & (truth <= high)) >= 0.93, (mean, spread)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("groups", GROUPS)
def test_intervals_of_a_measurement_cover_the_truth(groups, sizes):
    random, sizes = np.random.default_rng(groups), SIZES[sizes](groups)
    for spread in 0, 1:
        means = 7 + random.normal(size=(2 * TRIALS, groups)) * np.sqrt(spread + 1 / sizes)
        sums = (np.stack([own * sizes, sizes], axis=1) for own in means)
        low, high = np.array(
            [interval(own, np.arange(groups), is_fraction=False) for own in sums]
        ).T
        assert np.mean((low <= 7) & (high >= 7)) >= 0.93, spread


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("groups", GROUPS)
def test_equal_models_are_called_different_at_most_6_times_in_100(groups, sizes, monkeypatch):
    """Each model is better than the other for some groups, and neither is better overall."""
    monkeypatch.setattr("mmflow.evaluation.uncertainty._SWAPS", 256)  # valid, and quicker
    random = np.random.default_rng(groups)
    units = np.repeat(np.arange(groups), SIZES[sizes](groups))
    alarms = {}
    for mean, spread in (0.02, 1), (0.5, 0), (0.7, 1), (0.98, 0):
        found = []
        for probabilities in group_probabilities(random, mean, spread, (3 * TRIALS, 2, groups))[0]:
            a, b = (hits(random, own[units], len(units)) for own in probabilities)
            found.append(paired_p(a, b, units) < 0.05)
        alarms[mean, spread] = np.mean(found)
    assert max(alarms.values()) <= 0.06, alarms


@pytest.mark.parametrize("sizes", ["equal", "spread"])
@pytest.mark.parametrize("groups", [5, 10, 30])
def test_a_plain_difference_is_found(groups, sizes):
    random, units = np.random.default_rng(0), np.repeat(np.arange(groups), SIZES[sizes](groups))
    pairs = ([hits(random, chance, len(units)) for chance in (0.9, 0.5)] for _ in range(20))
    assert np.mean([paired_p(a, b, units) < 0.05 for a, b in pairs]) >= 0.8


@pytest.mark.parametrize("right", [0, 3, 250, 500])
def test_without_groups_the_interval_is_clopper_and_pearsons(right):
    pairs = np.stack([np.arange(500) < right, np.ones(500)], axis=1)
    expected = scipy.stats.binomtest(right, 500).proportion_ci()
    assert interval(pairs, np.arange(500)) == pytest.approx(expected, abs=1e-6)


def test_with_many_groups_the_interval_is_close_to_a_bootstrap_of_them():
    random, units = np.random.default_rng(0), np.repeat(np.arange(300), 20)
    words = random.integers(1, 10, len(units))
    errors = random.binomial(words, random.uniform(0, 0.5, 300)[units])
    sums = np.bincount(units, errors), np.bincount(units, words)
    expected = scipy.stats.bootstrap(
        sums, lambda e, w: e.sum() / w.sum(), paired=True, method="percentile", rng=0
    ).confidence_interval
    assert interval(np.stack([errors, words], 1), units) == pytest.approx(expected, abs=0.002)


def test_the_interval_of_a_measurement_is_students():
    values = np.random.default_rng(0).normal(size=6)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    pairs = np.stack([values, np.ones(6)], axis=1)
    assert interval(pairs, np.arange(6), is_fraction=False) == pytest.approx(expected)


def test_what_cannot_be_said_is_not():
    perfect = np.ones((60, 2))
    assert interval(perfect, np.arange(60) % 6)[0] < 0.9
    assert interval(perfect, np.arange(60) % 2) is None
    assert score_of(np.zeros(2)) is None
    assert compare({"a": np.zeros((5, 2)), "b": np.zeros((5, 2))}, np.arange(5)) == []


def hits(random, chance, size):
    return np.stack([random.random(size) < chance, np.ones(size)], axis=1)


def test_the_paired_test_is_scipys_permutation_test_on_groups():
    random, units = np.random.default_rng(0), np.arange(500) % 10
    a, b = hits(random, 0.6, 500), hits(random, 0.55, 500)
    sums = [np.bincount(units, pairs[:, 0]) for pairs in (a, b)]
    expected = scipy.stats.permutation_test(
        sums, lambda x, y: x.sum() - y.sum(), permutation_type="samples"
    )
    assert paired_p(a, b, units) == pytest.approx(expected.pvalue)


def test_with_few_large_groups_it_is_the_paired_t_test():
    random, units = np.random.default_rng(0), np.arange(600) % 6
    a, b = hits(random, 0.7, 600), hits(random, 0.55, 600)
    expected = scipy.stats.ttest_rel(*(np.bincount(units, pairs[:, 0]) for pairs in (a, b)))
    assert paired_p(a, b, units) == pytest.approx(expected.pvalue)


def test_without_groups_it_is_mcnemars_exact_test():
    random = np.random.default_rng(1)
    a, b = hits(random, 0.6, 800), hits(random, 0.57, 800)
    expected = scipy.stats.binomtest((a > b).sum(), (a != b).sum()).pvalue
    assert paired_p(a, b, np.arange(800)) == pytest.approx(expected, abs=0.015)


def test_equal_models_are_rarely_called_different():
    random, units = np.random.default_rng(0), np.arange(120) % 12
    found = [
        any(
            test["significant"]
            for test in compare({name: hits(random, 0.7, 120) for name in "abcde"}, units)
        )
        for _ in itertools.repeat(None, 200)
    ]
    assert np.mean(found) <= 0.05
