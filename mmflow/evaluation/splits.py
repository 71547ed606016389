"""Dividing a dataset into folds of training, validation and test rows."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings, Share, UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.kept_split import KeptSplit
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

Method = Literal["given", "holdout", "kfold", "leave_one_out", "leave_group_out", "larger"]


@dataclass(frozen=True, eq=False)
class Fold:
    number: int
    train: Rows
    validation: Rows
    test: Rows

    @functools.cached_property
    def key(self) -> str:
        parts = (self.train, self.validation, self.test)
        return " ".join(xxhash.xxh3_128_hexdigest(rows.tobytes()) for rows in parts)


class SplitSettings(Settings):
    # By default `given` where the corpus has a test split, and `holdout` elsewhere.
    method: Method | None = None
    folds: int = pydantic.Field(5, ge=2, le=MAX_FOLDS)
    test: float = pydantic.Field(0.2, gt=0, lt=1)
    validation: Share = 0.1  # of what is not test; unused where the corpus gives its own
    inner_folds: int | None = pydantic.Field(None, ge=2, le=MAX_FOLDS)  # for `search`
    # For `larger`: the most that a training question's scene and program may have.
    objects: int | None = pydantic.Field(None, ge=1)
    steps: int | None = pydantic.Field(None, ge=1)
    grouped: bool = True
    stratified: bool = True
    seed: int = pydantic.Field(0, ge=0)
    keep: UserPath | None = None  # an earlier splits.jsonl, whose examples stay in their parts

    @pydantic.model_validator(mode="after")
    def _keys_fit_the_method(self) -> "SplitSettings":
        if "folds" in self.model_fields_set and self.method != "kfold":
            raise ValueError("`folds` goes with `method: kfold`. Add that.")
        if (self.method == "larger") != bool(self.objects) or (self.steps and not self.objects):
            raise ValueError("`method: larger` goes with `objects`, and perhaps `steps`. Set both.")
        if self.method == "leave_group_out" and not self.grouped:
            raise ValueError("`leave_group_out` needs groups. Take `grouped: false` out.")
        return self


class Splitter:
    """`folds` hold a validation set only where the corpus gives one. Others are made on request.

    Args:
        data: The dataset to split.
        settings: The experiment's `split`.
        train_only: Rows that a made split never tests on.
    """

    def __init__(
        self, data: Dataset, settings: SplitSettings, train_only: Rows | None = None
    ) -> None:
        self.data, self.settings = data, settings
        self.units = units_of(data, settings.seed, settings.grouped)
        self._kept = settings.keep and KeptSplit(settings.keep, data)
        self.tested_split: str | None = None  # of the corpus's own
        self._given = np.array(data.values("split"), dtype=object)
        self.method = settings.method or ("given" if (self._given == "test").any() else "holdout")
        self._usable = ~data.withheld()
        self.notes: list[str] = []
        if withheld := len(data) - self._usable.sum():
            self.notes.append(f"{withheld} questions have no answer, and are in no score.")
        if self.method == "given":
            self.folds = [self._given_fold()]
        elif train_only is None or not len(train_only):
            self.folds = self._made_folds(np.flatnonzero(self._usable))
        else:
            made = self._made_folds(np.setdiff1d(np.flatnonzero(self._usable), train_only))
            self.folds = [replace(fold, train=np.union1d(fold.train, train_only)) for fold in made]
        self.with_validation = functools.cache(self._with_validation)
        self.inner_folds = functools.cache(self._inner_folds)

    def _given_fold(self) -> Fold:
        parts = ("train", "validation", "test")
        train, validation, test = (np.flatnonzero(self._usable & (self._given == p)) for p in parts)
        self.tested_split = "test"
        if self.data.asks and not len(test) and len(train) and len(validation):
            validation, test, self.tested_split = test, validation, "validation"
            self.notes.append("With no test answers, the corpus's validation split is the test.")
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
        seen, has_segments = np.concatenate([train, validation]), self._has("recording")
        for column, meaning in [
            ("group", "belong to a group that is also trained on"),
            ("recording", "come from a recording that is also trained on"),
            ("content", "are exact duplicates of examples that are trained on"),
            ("text", "have a text that is also trained on"),
        ]:
            if column == "text" and list(self.data.features) == ["text"]:
                continue  # the same as their content
            if column == "recording" and not has_segments:
                continue  # likewise
            if shared := len(shared_rows(self.data, column, seen, test)):
                self.notes.append(f"{shared} of {len(test)} test examples {meaning}.")
        return Fold(0, train, validation, test)

    def _has(self, column: str) -> bool:
        return self.data.table[column].null_count < len(self.data)

    def _made_folds(self, rows: Rows) -> list[Fold]:
        settings, groups = self.settings, codes(groups_of(self.data))
        if not settings.grouped and (self._has("group") or self._has("recording")):
            self.notes.append(
                "With `grouped: false`, a group or a recording can be on both sides of a split."
            )
        elif settings.grouped and (ungrouped := int(np.sum(groups < 0))):
            which = "The examples" if ungrouped == len(groups) else f"{ungrouped} examples"
            self.notes.append(
                f"{which} have no group, so one speaker or source can be on both sides of the "
                "split, which raises scores. In a manifest, name the column that tells them apart "
                "with `columns: {group: NAME}`."
            )
        if self.method == "holdout":
            kept = self._kept.test_folds(1) if self._kept else None
            train, test = self._hold_out(rows, settings.test, "test", kept)
            return [Fold(0, train, rows[:0], test)]
        if self.method == "larger":
            return [self._larger_fold(rows)]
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

    def _larger_fold(self, rows: Rows) -> Fold:
        """Trains on what is within both limits, and tests on what is beyond both."""
        data, limits = self.data, self.settings
        if "scenes" not in data.sides:
            raise MmflowError("`larger` needs questions with scenes. Use `holdout`.")
        rows = rows[data.rows_in("scenes")[rows] >= 0]
        objects = _lengths(data.sides["scenes"].table["objects"])[data.rows_in("scenes")[rows]]
        small, large = objects <= limits.objects, objects > limits.objects
        if limits.steps:
            steps = _lengths(data.table["program"])[rows]
            small, large = small & (steps <= limits.steps), large & (steps > limits.steps)
        if not (small.any() and large.any()):
            raise MmflowError(
                f"{small.sum()} questions are within the limits and {large.sum()} beyond them. "
                "Change `objects` or `steps`."
            )
        if unused := len(rows) - small.sum() - large.sum():
            self.notes.append(f"{unused} questions are beyond only one limit, and not used.")
        return Fold(0, rows[small], rows[:0], rows[large])

    def _own_groups(self, groups: np.ndarray) -> np.ndarray:
        if (groups < 0).any():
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
        train, validation = self._hold_out(fold.train, self.settings.validation, "validation", kept)
        return replace(fold, train=train, validation=validation)

    def _inner_folds(self, fold: Fold) -> list[Fold]:
        """Where `search` tries settings. Their test rows are the outer fold's validation rows."""
        if count := self.settings.inner_folds:
            parts = self._assign(fold.train, [1] * count, "inner_folds")
            pairs = [(fold.train[parts != n], fold.train[parts == n]) for n in range(count)]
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


def _lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()
