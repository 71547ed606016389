"""Dividing a dataset into folds of training, validation and test rows."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import pydantic
import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Fraction, Settings, UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.kept_split import KeptSplit
from mmflow.evaluation.slices import slices_of
from mmflow.evaluation.units import (
    assign_parts,
    codes,
    groups_of,
    hashes,
    linked_rows,
    shared_rows,
    units_of,
)

MAX_FOLDS = 5_000

Method = Literal["given", "holdout", "kfold", "leave_one_out", "leave_group_out"]


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that one fit trains on, picks its epoch by, and is tested on."""

    number: int
    train: Rows
    validation: Rows
    test: Rows

    @functools.cached_property
    def key(self) -> str:
        """A hash of its row numbers."""
        parts = (self.train, self.validation, self.test)
        return " ".join(xxhash.xxh3_128_hexdigest(rows.tobytes()) for rows in parts)


class SplitSettings(Settings):
    """An experiment's `split` block. docs/evaluation.md explains each key."""

    # By default `given` where the corpus has a test split, and `holdout` elsewhere.
    method: Method | None = None
    folds: int = pydantic.Field(5, ge=2, le=MAX_FOLDS)
    test: float = pydantic.Field(0.2, gt=0, lt=1)
    validation: Fraction = 0.1  # of what is not test; unused where the corpus gives its own
    inner_folds: int | None = pydantic.Field(None, ge=2, le=MAX_FOLDS)  # for `search`
    column: str | None = None  # of the corpus's table, which names the fold that tests each row
    grouped: bool = True
    stratified: bool = True
    seed: int = pydantic.Field(0, ge=0)
    keep: UserPath | None = None  # an earlier splits.jsonl, whose examples stay in their parts

    @pydantic.model_validator(mode="after")
    def _keys_fit_the_method(self) -> Self:
        if "folds" in self.model_fields_set and self.method != "kfold":
            raise ValueError("`folds` goes with `method: kfold`. Add that.")
        if self.column and (self.method or self.keep):
            raise ValueError("`column` gives the folds itself. Take `method` and `keep` out.")
        if self.method == "leave_group_out" and not self.grouped:
            raise ValueError("`leave_group_out` needs groups. Take `grouped: false` out.")
        return self


class Splitter:
    """`folds` hold a validation set only where the corpus gives one. Others are made on request.

    Args:
        data: The dataset to split.
        settings: The experiment's `split`.
        train_only: Rows that a made split never tests on.
        usable: (rows,), true for those that can be trained and tested on. By default, all.
    """

    Settings: ClassVar[type[SplitSettings]] = SplitSettings
    same_content: ClassVar[str] = "are exact duplicates of examples that are trained on"  # in notes

    def __init__(
        self,
        data: Dataset,
        settings: SplitSettings,
        train_only: Rows | None = None,
        usable: np.ndarray | None = None,
    ) -> None:
        self.data, self.settings = data, settings
        self.units = units_of(data, settings.seed, settings.grouped)
        self._kept = settings.keep and KeptSplit(settings.keep, data)
        self.tested_split: str | None = None  # of the corpus's own
        self.notes: list[str] = []
        self._given = np.array(data.values("split"), dtype=object)
        usable = np.ones(len(data), bool) if usable is None else usable
        is_own = np.arange(len(data)) < data.own_size
        self._usable = usable & is_own
        is_held_out = (self._given == "test") | (self._given == "validation")
        self._added = np.flatnonzero(usable & ~is_own & ~is_held_out)  # by `train_on`
        default = "given" if (self._given[is_own] == "test").any() else "holdout"
        self.method: str = settings.method or ("column" if settings.column else default)
        folds = self._own_folds(np.zeros(0, int) if train_only is None else train_only)
        self.folds = list(map(self._with_added, folds))
        left_out = (len(self._added) - np.sum(fold.train >= data.own_size) for fold in self.folds)
        if count := max(left_out):
            self.notes.append(
                f"{count} examples of `train_on` are not trained on, because they share a group, "
                "a recording or their content with examples that are held out."
            )
        self.with_validation = functools.cache(self._with_validation)
        self.inner_folds = functools.cache(self._inner_folds)

    @functools.cached_property
    def whole(self) -> Fold:
        """All rows of the folds as training rows, for a refit. Its number follows theirs."""
        first = self.folds[0]
        rows = np.union1d(first.train[first.train < self.data.own_size], first.test)
        return self._with_added(Fold(len(self.folds), rows, rows[:0], rows[:0]))

    def _own_folds(self, train_only: Rows) -> list[Fold]:
        if self.method == "given":
            return [self._given_fold()]
        train_only = train_only[self._usable[train_only]]
        rows = np.setdiff1d(np.flatnonzero(self._usable), train_only, assume_unique=True)
        folds = self._column_folds(rows) if self.settings.column else self._made_folds(rows)
        if not len(train_only):
            return folds
        return [replace(fold, train=np.union1d(fold.train, train_only)) for fold in folds]

    def _with_added(self, fold: Fold) -> Fold:
        """A fold of the dataset's own rows, with those of `train_on` that would leak nothing."""
        if not len(added := self._added):
            return fold
        held = np.concatenate([fold.validation, fold.test])
        # A group that the fold itself has on both sides is not being kept apart.
        apart = np.setdiff1d(held, shared_rows(self.data, "group", fold.train, held))
        for column, rows in ("content", held), ("recording", held), ("group", apart):
            added = np.setdiff1d(added, shared_rows(self.data, column, rows, added))
        return replace(fold, train=np.concatenate([fold.train, added]))

    def _given_fold(self) -> Fold:
        parts = ("train", "validation", "test")
        train, validation, test = (np.flatnonzero(self._usable & (self._given == p)) for p in parts)
        self.tested_split = "test"
        may_swap = self.may_test_on_validation(self._given[: self.data.own_size])
        if may_swap and not len(test) and len(train) and len(validation):
            validation, test, self.tested_split = test, validation, "validation"
            self.notes.append("With no test to score, the corpus's validation split is the test.")
        if not len(train) and len(validation):
            train, validation = validation, train
            self.notes.append(
                "The corpus has no train split, so its validation split is trained on."
            )
        if not (len(train) and len(test)):
            raise MmflowError(
                f"The corpus marks {len(train)} examples as train and {len(test)} as test. "
                "Mark both, or set `split: {method: holdout}`."
            )
        if unused := self._usable.sum() - len(train) - len(validation) - len(test):
            self.notes.append(
                f"{unused} examples are in none of the corpus's splits, and not used."
            )
        fold = Fold(0, train, validation, test)
        self._note_overlaps([fold])
        return fold

    @staticmethod
    def may_test_on_validation(splits: np.ndarray) -> bool:
        """Whether a corpus with these splits, and no test to score, is tested on its validation.

        It is if it has a test whose targets are withheld, as those of a challenge are.
        """
        return bool((splits == "test").any())

    def _column_folds(self, rows: Rows) -> list[Fold]:
        assert self.settings.column
        parts = slices_of(self.data, self.settings.column, rows)
        if len(untested := parts.pop("", ())):
            self.notes.append(f"{len(untested)} examples have no fold, and are only trained on.")
        if len(parts) + bool(len(untested)) < 2 or not parts:
            raise MmflowError(
                f"{self.settings.column} has {len(parts)} values. Give it one for each fold."
            )
        folds = [
            Fold(number, np.delete(rows, tested), rows[:0], rows[tested])
            for number, tested in enumerate(parts.values())
        ]
        self._note_overlaps(folds)
        return folds

    def _note_overlaps(self, folds: list[Fold]) -> None:
        """For folds that the corpus has chosen, and that are therefore left as they are."""
        tested = sum(len(fold.test) for fold in folds)
        for column, meaning in [
            ("group", "belong to a group that is also trained on"),
            ("recording", "come from a recording that is also trained on"),
            ("content", self.same_content),
            ("text", "have a text that is also trained on"),
        ]:
            if column == "text" and list(self.data.features) == ["text"]:
                continue  # the same as their content
            if not self._has(column):
                continue
            shared = 0
            for fold in folds:
                seen = np.concatenate([fold.train, fold.validation])
                shared += len(shared_rows(self.data, column, seen, fold.test))
            if shared:
                self.notes.append(f"{shared} of {tested} test examples {meaning}.")

    def _has(self, column: str) -> bool:
        return self.data.table[column].null_count < len(self.data)

    def _made_folds(self, rows: Rows) -> list[Fold]:
        settings, groups = self.settings, codes(groups_of(self.data))
        if not settings.grouped and (self._has("group") or self._has("recording")):
            self.notes.append(
                "With `grouped: false`, a group or a recording can be on both sides of a split."
            )
        elif settings.grouped and (ungrouped := int(np.sum(groups[rows] < 0))):
            which = "The examples" if ungrouped == len(rows) else f"{ungrouped} examples"
            self.notes.append(
                f"{which} have no group, so one speaker or source can be on both sides of the "
                "split, which raises scores. In a manifest, name the column that tells them apart "
                "with `columns: {group: NAME}`."
            )
        if self.method == "holdout":
            kept = self._kept.test_folds(1) if self._kept else None
            train, test = self._hold_out(rows, settings.test, "test", kept)
            return [Fold(0, train, rows[:0], test)]
        if self.method == "kfold":
            kept = self._kept.test_folds(settings.folds) if self._kept else None
            parts = self._assign(rows, [1] * settings.folds, "folds", kept)
        elif self.method == "leave_one_out":
            if settings.grouped and np.bincount(groups[groups >= 0], minlength=1).max() > 1:
                raise MmflowError(
                    "`leave_one_out` would test on groups that it trains on. "
                    "Use `leave_group_out`, or accept that with `grouped: false`."
                )
            parts = self.units[rows]  # duplicates leave together
        else:
            parts = self._own_groups(groups)[rows]
        parts = np.unique(parts, return_inverse=True)[1]
        if not 1 < (count := parts.max() + 1) <= MAX_FOLDS:
            raise MmflowError(
                f"`{self.method}` makes {count} folds here, and needs 2 to {MAX_FOLDS:,}. "
                "Use `kfold` or `holdout`."
            )
        return [Fold(n, rows[parts != n], rows[:0], rows[parts == n]) for n in range(count)]

    def _own_groups(self, groups: np.ndarray) -> np.ndarray:
        if (groups[self._usable] < 0).any():
            raise MmflowError("`leave_group_out` needs a group for each example. Use `kfold`.")
        if (joined := linked_rows(self.data, ["content", "group"])).max() < groups.max():
            pairs = np.unique(np.stack([joined, groups], axis=1), axis=0, return_index=True)
            first = np.flatnonzero(np.diff(pairs[0][:, 0]) == 0)[0]
            names = " and ".join(map(repr, self.data.values("group", pairs[1][first : first + 2])))
            raise MmflowError(
                f"The groups {names} hold duplicates of each other's examples, so leaving one out "
                "would leak. Remove the duplicates, or use `kfold`, which keeps them together."
            )
        if self.units.max() < groups.max():
            self.notes.append("Some groups share a recording, which is on both sides of a split.")
        return groups

    def _with_validation(self, fold: Fold) -> Fold:
        if len(fold.validation) or not self.settings.validation:
            return fold
        kept = self._kept.validation(fold.number) if self._kept else None
        own_rows = fold.train[fold.train < self.data.own_size]
        train, validation = self._hold_out(own_rows, self.settings.validation, "validation", kept)
        return self._with_added(replace(fold, train=train, validation=validation))

    def _inner_folds(self, fold: Fold) -> list[Fold]:
        """Where `search` tries settings. Their test rows are the outer fold's validation rows."""
        if count := self.settings.inner_folds:
            own_rows = fold.train[fold.train < self.data.own_size]
            parts = self._assign(own_rows, [1] * count, "inner_folds")
            made = (
                replace(fold, train=own_rows[parts != n], validation=own_rows[parts == n])
                for n in range(count)
            )
            pairs = [(inner.train, inner.validation) for inner in map(self._with_added, made)]
        elif len((inner := self.with_validation(fold)).validation):
            pairs = [(inner.train, inner.validation)]
        else:
            raise MmflowError("`search` needs validation data. Set `validation` or `inner_folds`.")
        return [Fold(fold.number, train, held, held) for train, held in pairs]

    def _hold_out(
        self, rows: Rows, share: float, key: str, kept: np.ndarray | None
    ) -> tuple[Rows, Rows]:
        held = self._assign(rows, [share, 1 - share], key, kept) == 0
        return rows[~held], rows[held]

    def _assign(
        self, rows: Rows, shares: list[float], key: str, kept: np.ndarray | None = None
    ) -> np.ndarray:
        """Each row's part. `key` is the setting that asks for it, and `kept` is a `KeptSplit`'s."""
        units = self.units[rows]
        if (count := len(np.unique(units))) < len(shares):
            fix = "Lower it" if "folds" in key else "Add groups"
            fix += ", use `validation: 0`" if key == "validation" else ""
            whole = "one group" if count == 1 else f"{count} groups"
            raise MmflowError(
                f"`{key}` needs {len(shares)} parts, and the {len(rows)} examples belong to "
                f"{whole}, counting duplicates and the segments of a recording as one. {fix}, or "
                "set `grouped: false`."
            )
        classes, names = self._classes
        offsets = hashes((f"{key} {name}" for name in names), self.settings.seed) / 2.0**64
        parts = assign_parts(units, classes[rows], offsets, np.array(shares) / sum(shares))
        if kept is None:
            return parts
        listed = kept[rows] >= 0
        by_unit = np.full(units.max() + 1, -1)
        by_unit[units[listed]] = kept[rows][listed]  # a new example joins the rest of its unit
        parts = np.where(by_unit[units] >= 0, by_unit[units], parts)
        return np.where(listed, kept[rows], parts)

    @functools.cached_property
    def _classes(self) -> tuple[np.ndarray, list[str]]:
        """Each row's class number or -1, and the names of the classes."""
        if not self.settings.stratified:
            return np.full(len(self.data), -1), []
        labels = self.data.table["label"].combine_chunks().dictionary_encode()
        return labels.indices.fill_null(-1).to_numpy(), labels.dictionary.to_pylist()
