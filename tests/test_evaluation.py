import numpy as np
import pytest
import scipy.stats
from helpers import listed_dataset

from mmflow import MmflowError
from mmflow.evaluation.scores import interval
from mmflow.evaluation.splits import SplitSettings, describe_overlap, make_folds


@pytest.mark.parametrize("seed", range(10))
def test_holdout_keeps_groups_and_duplicates_on_one_side(seed):
    random = np.random.default_rng(seed)
    groups = [f"g{n}" if n < 60 else None for n in random.integers(80, size=400)]
    contents = [f"{n:032x}" for n in range(400)]
    for row in random.integers(400, size=8):
        contents[row] = contents[row - 1]
    data = listed_dataset(400, group=groups, content=contents)
    (fold,) = make_folds(data, SplitSettings(seed=seed))
    parts = [fold.train, fold.validation, fold.test]
    assert sorted(np.concatenate(parts)) == list(range(400))
    assert abs(len(fold.test) - 80) < 15
    for column in groups, contents:
        sides = [{column[row] for row in part} - {None} for part in parts]
        assert sum(map(len, sides)) == len(set().union(*sides))


def test_validation_comes_from_the_given_training_groups():
    groups = [f"g{row // 10}" for row in range(100)]
    data = listed_dataset(100, group=groups, split=["train"] * 75 + ["test"] * 25)
    (fold,) = make_folds(data, SplitSettings())
    assert list(fold.test) == list(range(75, 100))
    assert len(fold.validation)
    assert not {groups[row] for row in fold.train} & {groups[row] for row in fold.validation}
    assert describe_overlap(data, fold) == [
        "5 of 25 test examples belong to a group that is also trained on."
    ]


def test_one_group_cannot_be_split():
    with pytest.raises(MmflowError, match="belong to one group"):
        make_folds(listed_dataset(10, group=["ann"] * 10), SplitSettings())


def test_interval_matches_scipy_on_group_sums():
    random = np.random.default_rng(0)
    units = np.repeat(np.arange(30), 20)
    words = random.integers(1, 10, 600)
    errors = random.binomial(words, random.uniform(0, 0.5, 30)[units])
    sums = np.bincount(units, errors), np.bincount(units, words)
    expected = scipy.stats.bootstrap(
        sums, lambda e, w: e.sum() / w.sum(), paired=True, method="percentile", rng=0
    ).confidence_interval
    assert interval(np.stack([errors, words], 1), units) == pytest.approx(expected, abs=0.005)
