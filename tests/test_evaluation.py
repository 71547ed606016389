import itertools

import numpy as np
import pytest
import scipy.stats
from helpers import listed_dataset
from sklearn.model_selection import StratifiedGroupKFold

from mmflow import MmflowError
from mmflow.evaluation.scores import compare, interval, paired_p
from mmflow.evaluation.splits import SplitSettings, Splitter


def split(data, **settings):
    return Splitter(data, SplitSettings(**settings))


@pytest.mark.parametrize("size", [400, 4000])
@pytest.mark.parametrize("method", ["holdout", "kfold"])
@pytest.mark.parametrize("seed", range(4))
def test_no_split_parts_a_group_or_duplicates(seed, method, size):
    random = np.random.default_rng(seed)
    groups = [f"g{n}" if n < size // 7 else None for n in random.integers(size // 5, size=size)]
    images = [f"{n:032x}" for n in range(size)]
    for row in random.integers(size, size=8):
        images[row] = images[row - 1]
    contents = [f"{image} sound{row}" for row, image in enumerate(images)]
    labels = [str(n) for n in random.integers(3, size=size)] if seed % 2 else [None] * size
    splitter = split(
        listed_dataset(size, group=groups, content=contents, label=labels),
        method=method,
        seed=seed,
        inner_folds=3,
    )
    for outer in splitter.folds:
        assert abs(len(outer.test) - size / 5) < size / 25
        inner = [(fold.train, fold.test, outer.test) for fold in splitter.inner_folds(outer)]
        fold = splitter.with_validation(outer)
        for parts in (fold.train, fold.validation, fold.test), *inner:
            assert sorted(np.concatenate(parts)) == list(range(size))
            for column in groups, images:
                sides = [{column[row] for row in part} - {None} for part in parts]
                assert sum(map(len, sides)) == len(set().union(*sides))
    if method == "kfold":
        assert sorted(np.concatenate([fold.test for fold in splitter.folds])) == list(range(size))


@pytest.mark.parametrize("size", [100, 2000])
def test_folds_are_stratified(size):
    labels = np.repeat(["a", "b", "c"], np.array([70, 25, 5]) * size // 100)
    data = listed_dataset(size, label=list(labels))
    for fold in split(data, method="kfold").folds + split(data, method="holdout").folds:
        counts = np.unique(labels[fold.test], return_counts=True)[1]
        np.testing.assert_allclose(counts, np.array([14, 5, 1]) * size / 100, atol=1)


def test_grouped_folds_are_about_as_balanced_as_scikit_learns():
    random = np.random.default_rng(0)
    groups = random.integers(80, size=2000)
    labels = (groups + random.integers(2, size=2000)) % 4
    data = listed_dataset(2000, group=list(groups.astype(str)), label=list(labels.astype(str)))

    def imbalance(tests):
        return np.std([np.bincount(labels[test], minlength=4) for test in tests], axis=0).mean()

    theirs = imbalance(test for _, test in StratifiedGroupKFold(5).split(labels, labels, groups))
    assert imbalance(fold.test for fold in split(data, method="kfold").folds) < max(2 * theirs, 7)


def test_leaving_one_out():
    data = listed_dataset(6, group=list("aabbbc"))
    assert [list(f.test) for f in split(data, method="leave_group_out").folds] == [
        [0, 1],
        [2, 3, 4],
        [5],
    ]
    with pytest.raises(MmflowError, match="would test on groups that it trains on"):
        split(data, method="leave_one_out")
    ungrouped = split(data, method="leave_one_out", grouped=False)
    assert sorted(list(fold.test) for fold in ungrouped.folds) == [[row] for row in range(6)]
    assert "both sides" in ungrouped.notes[0]


def test_a_duplicate_across_groups_is_an_error_when_one_is_left_out():
    data = listed_dataset(4, group=list("abbc"), content=list("wxyy"))
    with pytest.raises(MmflowError, match="'b' and 'c' hold duplicates"):
        split(data, method="leave_group_out")


def test_a_given_split_states_its_overlap_and_validates_on_training_groups():
    groups, contents = (
        [f"g{row // 10}" for row in range(100)],
        [str(row % 98) for row in range(100)],
    )
    splitter = split(
        listed_dataset(100, group=groups, content=contents, split=["train"] * 75 + ["test"] * 25)
    )
    fold = splitter.with_validation(splitter.folds[0])
    assert list(fold.test) == list(range(75, 100))
    assert len(fold.validation)
    assert not {groups[row] for row in fold.train} & {groups[row] for row in fold.validation}
    assert splitter.notes == [
        "5 of 25 test examples belong to a group that is also trained on.",
        "2 of 25 test examples are exact duplicates of examples that are trained on.",
    ]


def test_too_few_groups():
    with pytest.raises(MmflowError, match="belong to one group"):
        split(listed_dataset(10, group=["ann"] * 10))
    with pytest.raises(MmflowError, match=r"`folds` needs 5 parts.*2 groups"):
        split(listed_dataset(10, group=["ann", "bob"] * 5), method="kfold")


def test_interval_matches_scipy_on_group_sums():
    random = np.random.default_rng(0)
    units = np.repeat(np.arange(30), 20)
    words = random.integers(1, 10, 600)
    errors = random.binomial(words, random.uniform(0, 0.5, 30)[units])
    sums = np.bincount(units, errors), np.bincount(units, words)
    expected = scipy.stats.bootstrap(
        sums, lambda e, w: e.sum() / w.sum(), paired=True, method="percentile", rng=0
    ).confidence_interval
    assert interval(np.stack([errors, words], 1), units) == pytest.approx(expected, abs=0.006)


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
