import numpy as np
import pytest
from helpers import listed_dataset
from sklearn.model_selection import StratifiedGroupKFold

from mmflow import MmflowError
from mmflow.core.files import write_jsonl
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import SplitSettings, Splitter
from mmflow.stages.prepare import prepare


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
        units = [len(set(splitter.units[rows])) for rows in (outer.test, outer.train)]
        assert abs(units[0] - sum(units) / 5) < 4  # one for each class, and for mixed units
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


def test_groups_of_one_class_are_stratified_as_well_as_by_scikit_learn():
    groups = np.arange(2000) % 80
    labels = np.array([0] * 50 + [1] * 20 + [2] * 10)[groups]
    data = listed_dataset(2000, group=list(groups.astype(str)), label=list(labels.astype(str)))

    def imbalance(tests):
        return np.std([np.bincount(labels[test], minlength=3) for test in tests], axis=0).mean()

    theirs = imbalance(test for _, test in StratifiedGroupKFold(5).split(labels, labels, groups))
    assert imbalance(fold.test for fold in split(data, method="kfold").folds) <= theirs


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


def parts_by_id(data, **settings):
    """For each fold: each example's part."""
    splitter, ids = split(data, **settings), data.values("id")
    folds = map(splitter.with_validation, splitter.folds)
    names = ("train", "validation", "test")
    return [{ids[row]: name for name in names for row in getattr(fold, name)} for fold in folds]


def corpus(numbers, classes, groups=None):
    """Example n is the same in every corpus that has it."""
    names = [f"{number:032x}" for number in numbers]
    labels = [str(hash((number, 1)) % classes) for number in numbers]
    group = [f"g{hash((number, 2)) % groups}" if groups else None for number in numbers]
    return listed_dataset(len(names), id=names, content=names, label=labels, group=group)


@pytest.mark.parametrize(
    ("size", "classes", "groups"),
    [(60, 2, None), (2_100, 10, None), (5_000, 1_500, None), (2_100, 10, 24), (600, 1, 7)],
)
def test_a_new_example_moves_at_most_two_others(size, classes, groups):
    numbers = list(range(0, 2 * size, 2))
    (before,) = parts_by_id(corpus(numbers, classes, groups))
    folds_before = parts_by_id(corpus(numbers, classes, groups), method="kfold", validation=0)
    for added in np.random.default_rng(0).integers(size, size=8).tolist():
        data = corpus(sorted([*numbers, 2 * added + 1]), classes, groups)
        after = parts_by_id(data) + parts_by_id(data, method="kfold", validation=0)
        for old, new in zip([before, *folds_before], after, strict=True):
            assert sum(part != new[name] for name, part in old.items()) <= (0 if groups else 2)


def test_a_new_group_moves_at_most_one_other_into_or_out_of_the_test():
    def tested(count):
        data = listed_dataset(3 * count, group=[f"g{row // 3}" for row in range(3 * count)])
        return set(data.values("group", split(data).folds[0].test))

    for count in range(5, 40):
        assert len((tested(count) ^ tested(count + 1)) - {f"g{count}"}) <= 1


def test_a_text_keeps_its_side_when_a_row_is_inserted_above_it(project, tmp_path):
    def tested(texts):
        (tmp_path / "list.csv").write_text("text,label\n" + "".join(f"{t},x\n" for t in texts))
        block = {"corpus": "manifest", "path": "list.csv", "features": {"text": {}}}
        prepare(project({"datasets": {"d": block}}), "d")
        data = Dataset.open(tmp_path / "data/shards/d")
        return set(data.values("text", split(data).folds[0].test))

    texts = [f"text {number}" for number in range(100)]
    assert len((tested(texts) ^ tested(["a new first row", *texts])) - {"a new first row"}) <= 1


def test_thousands_of_classes_are_stratified():
    labels = np.arange(15_000) % 3_000
    (fold,) = split(listed_dataset(15_000, label=list(labels.astype(str)))).folds
    assert np.all(np.bincount(labels[fold.test]) == 1)


def test_rare_classes_give_the_test_and_the_validation_their_shares():
    splitter = split(listed_dataset(4_000, label=[str(row // 2) for row in range(4_000)]))
    fold = splitter.with_validation(splitter.folds[0])
    assert (len(fold.test), len(fold.validation)) == pytest.approx((800, 320), rel=0.12)


@pytest.mark.parametrize("settings", [{}, {"method": "kfold", "folds": 3}])
def test_an_earlier_split_can_be_kept_as_the_corpus_grows(tmp_path, settings):
    earlier = parts_by_id(corpus(range(300), 3, 20), seed=5, **settings)
    lines = (
        {"id": name, "fold": number, "part": part}
        for number, parts in enumerate(earlier)
        for name, part in parts.items()
        if part != "train" or not settings
    )
    write_jsonl(file := tmp_path / "splits.jsonl", lines)
    data = corpus(range(500), 3, 20)
    groups = dict(zip(data.values("id"), data.values("group"), strict=True))
    for old, new in zip(earlier, parts_by_id(data, keep=file, **settings), strict=True):
        assert old.items() <= new.items()
        assert len({(groups[name], part) for name, part in new.items()}) == 20
    with pytest.raises(MmflowError, match="folds, and this split has 7"):
        split(data, keep=file, method="kfold", folds=7)
    with pytest.raises(MmflowError, match="lists none of this dataset's examples"):
        split(corpus(range(900, 990), 3), keep=file)


def test_a_group_is_one_in_any_letter_case():
    data = listed_dataset(6, group=["Ann", "ann", "ANN", "Bob", "bob", "Cy"])
    assert len(split(data, method="leave_group_out").folds) == 3


def test_groups_that_share_a_recording_can_still_be_left_out():
    data = listed_dataset(4, group=list("abcd"), recording=list("xxyy"))
    splitter = split(data, method="leave_group_out")
    assert len(splitter.folds) == 4
    assert "share a recording" in splitter.notes[0]
