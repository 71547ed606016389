"""What `check` and `inspect` both say of a dataset's columns, targets and rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.figures import shorten
from mmflow.data.example_table import Fault
from mmflow.data.shards import Dataset
from mmflow.tasks.descriptions import altered_targets

_LISTED = 10
_SPLITS = ("train", "validation", "test", None)


def describe_columns(roles: Mapping[str, str]) -> Iterator[str]:
    """Yield a line for each use of a table's columns, given the use of each column."""
    by_use: dict[str, list[str]] = {}
    for column, use in roles.items():
        by_use.setdefault(use, []).append(column)
    unused = by_use.pop("metadata", None)
    for use, columns in by_use.items():
        yield f"{use[0].upper()}{use[1:]}: {_join_first(columns)}"
    if unused:
        yield f"Unused, and kept as metadata: {_join_first(unused)}"


def describe_targets(data: Dataset) -> Iterator[str]:
    """Yield lines that summarise what there is to predict.

    They give the class counts of each split, the range of each numeric target, and what
    normalisation changes in a sample of the transcripts.
    """
    splits = np.array(data.values("split"), object)
    column = next((name for name in ("tags", "labels", "label") if data.has(name).any()), None)
    for split in _SPLITS if column else ():
        if len(rows := np.flatnonzero(splits == split)):
            if split:
                where = f" in {split}"
            elif len(rows) < len(data):
                where = " in no split"
            else:
                where = ""
            yield _classes(data.table[column].take(rows), where)
    if data.has("targets").any():
        values = np.array([targets for targets in data.values("targets") if targets], float)
        for name, target in zip(data.manifest.get("targets") or (), values.T, strict=False):
            low, high, mean = np.nanmin(target), np.nanmax(target), np.nanmean(target)
            yield f"Target {name}: {low:g} to {high:g}, mean {mean:.3g}"
    for heading, counts in altered_targets(data):
        yield f"{heading}: {commonest(counts)}"


def _classes(values: pa.ChunkedArray, where: str) -> str:
    names = pc.list_flatten(values) if pa.types.is_large_list(values.type) else values
    counts = names.drop_null().value_counts().to_pylist()
    classes = Counter({entry["values"]: entry["counts"] for entry in counts})
    unlabelled = f"; {values.null_count} examples have none" if values.null_count else ""
    return f"{len(classes)} classes{where}: {commonest(classes) or 'none'}{unlabelled}"


def describe_gaps(data: Dataset) -> Iterator[str]:
    """Yield a line for each input that some examples lack, with their number."""
    for name in data.features:
        if count := data.lacks(name).sum():
            yield f"{count} examples lack {name}."


def describe_faults(faults: list[Fault]) -> Iterator[str]:
    """Yield a line for each of the commonest reasons why examples were skipped or rejected."""
    examples = {fault["reason"]: fault for fault in reversed(faults)}
    reasons = Counter(fault["reason"] for fault in faults)
    for reason, count in reasons.most_common(_LISTED):
        fault = examples[reason]
        outcome = "skipped" if "skipped" in fault else "rejected"
        yield f"{count} {outcome}, such as: {fault['file'] or fault['id']} {reason}"
    if others := sum(count for _, count in reasons.most_common()[_LISTED:]):
        yield f"{others} for other reasons"


def commonest(counts: Counter[Any]) -> str:
    """Format the commonest values with their counts, as in "cat (12), dog (7)"."""
    return _join_first(
        f"{shorten(str(value), 40)} ({count})" for value, count in counts.most_common()
    )


def _join_first(items: Iterable[str]) -> str:
    all_items = list(items)
    more = f" and {len(all_items) - _LISTED:,} more" if len(all_items) > _LISTED else ""
    return ", ".join(all_items[:_LISTED]) + more
