"""What `check` and `inspect` both say of a dataset's columns, targets and rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.figures import shorten
from mmflow.data.example_table import Fault
from mmflow.data.shards import Dataset, evenly_spaced
from mmflow.tasks.speech.text import alterations

_LISTED = 10
_TRANSCRIPTS_READ = 20_000
_SPLITS = ("train", "validation", "test", None)


def describe_columns(roles: Mapping[str, str]) -> Iterator[str]:
    """A line for each use that a table's columns have."""
    by_use: dict[str, list[str]] = {}
    for column, use in roles.items():
        by_use.setdefault(use, []).append(column)
    unused = by_use.pop("metadata", None)
    for use, columns in by_use.items():
        yield f"{use[0].upper()}{use[1:]}: {_some(columns)}"
    if unused:
        yield f"Unused, and kept as metadata: {_some(unused)}"


def describe_targets(data: Dataset) -> Iterator[str]:
    """The class counts of each split, the range of numbers to predict, and transcripts' changes."""
    splits = np.array(data.values("split"), object)
    column = next((name for name in ("tags", "labels", "label") if data.has(name).any()), None)
    for split in _SPLITS if column else ():
        if len(rows := np.flatnonzero(splits == split)):
            where = f" in {split}" if split else " in no split" * (len(rows) < len(data))
            yield _classes(data.table[column].take(rows), where)
    if data.has("targets").any():
        values = np.array([own for own in data.values("targets") if own], float)
        for name, own in zip(data.manifest.get("targets") or (), values.T, strict=False):
            low, high, mean = np.nanmin(own), np.nanmax(own), np.nanmean(own)
            yield f"Target {name}: {low:g} to {high:g}, mean {mean:.3g}"
    if "audio" in data.features and "text" not in data.features and data.has("text").any():
        texts = filter(
            None, data.values("text", rows := evenly_spaced(len(data), _TRANSCRIPTS_READ))
        )
        among = f", among {len(rows):,} of them" * (len(rows) < len(data))
        for change, counts in alterations(texts, data.language).items():
            yield f"In transcripts{among}, {change}: {commonest(counts)}"


def _classes(values: pa.ChunkedArray, where: str) -> str:
    names = pc.list_flatten(values) if pa.types.is_large_list(values.type) else values
    counts = names.drop_null().value_counts().to_pylist()
    classes = Counter({own["values"]: own["counts"] for own in counts})
    unlabelled = f"; {values.null_count} examples have none" * bool(values.null_count)
    return f"{len(classes)} classes{where}: {commonest(classes) or 'none'}{unlabelled}"


def describe_gaps(data: Dataset) -> Iterator[str]:
    for name in data.features:
        if count := data.lacks(name).sum():
            yield f"{count} examples lack {name}."


def describe_faults(faults: list[Fault]) -> Iterator[str]:
    """A line for each of the commonest reasons why something is not used."""
    examples = {fault["reason"]: fault for fault in reversed(faults)}
    reasons = Counter(fault["reason"] for fault in faults)
    for reason, count in reasons.most_common(_LISTED):
        fault = examples[reason]
        outcome = "skipped" if "skipped" in fault else "rejected"
        yield f"{count} {outcome}, such as: {fault['file'] or fault['id']} {reason}"
    if others := sum(count for _, count in reasons.most_common()[_LISTED:]):
        yield f"{others} for other reasons"


def commonest(counts: Counter[Any]) -> str:
    return _some(f"{shorten(str(value), 40)} ({count})" for value, count in counts.most_common())


def _some(items: Iterable[str]) -> str:
    every = list(items)
    more = f" and {len(every) - _LISTED:,} more" * (len(every) > _LISTED)
    return ", ".join(every[:_LISTED]) + more
