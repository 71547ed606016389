"""A corpus's examples as columns, which hold a million rows where objects would not."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mmflow.core.buckets import SCHEMES, BucketPath, locate
from mmflow.core.errors import MmflowError
from mmflow.data.embedded import Embedded
from mmflow.data.example import IN_CELLS, SPLIT_NAMES, Example
from mmflow.data.shards import LISTED_COLUMNS, METADATA
from mmflow.data.tables.table import TEXT, as_text, column_key, objects

Fault = dict[str, Any]  # a line of rejected.jsonl

COLUMNS = LISTED_COLUMNS | {"frames": pa.large_list(pa.int64())}
_NAMES = ("id", "text", "label", "group", "subset")  # a user's reader may give numbers for them
_PLAIN = ("labels", "tags", "events", "anomaly", "channel", "targets", "frames")
_CONVERTED_AT_ONCE = 10_000


def rejection(name: str, split: str | None, file: Any, reason: str) -> Fault:
    """Return the fault for an example that should have been used, but cannot be.

    Args:
        name: The example's id.
        split: The split that the corpus gives it, if any.
        file: The file at fault, or None.
        reason: What is wrong, as in "is empty".
    """
    return {"id": name, "file": file and str(file), "reason": reason, "split": split}


def skipping(name: str, split: str | None, reason: str, file: str | None = None) -> Fault:
    """Return the fault for something in the corpus that is left out on purpose.

    `file` is given for a file that only lies beside the corpus, and is no part of it.
    """
    return rejection(name, split, file, reason) | {"skipped": True}


@dataclass
class ExampleTable:
    """A corpus's examples as columns, with the faults of those that were rejected or skipped."""

    table: pa.Table  # `COLUMNS`, and then the metadata
    # For each input but `text`, a value a row: None where it is missing; a file's path as a
    # string, or a tuple of them; an `Embedded`; or the input's own values.
    sources: dict[str, np.ndarray]
    modalities: Mapping[str, str]  # of each input, by its name
    faults: list[Fault] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # what each of a table's columns became
    names: dict[str, list[str]] = field(default_factory=dict)  # columns of an input or `targets`

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def media_inputs(self) -> list[str]:
        """The names of the inputs that can be stored in files."""
        return [name for name in self.sources if self.modalities[name] not in IN_CELLS]

    def take(self, rows: np.ndarray) -> Self:
        """Return a table of the rows with these indices. It keeps all the faults."""
        sources = {name: column[rows] for name, column in self.sources.items()}
        return replace(self, table=self.table.take(rows), sources=sources)

    def with_column(self, name: str, values: Any) -> Self:
        """Return a copy in which an existing column has new values."""
        index = self.table.column_names.index(name)
        return replace(self, table=self.table.set_column(index, name, values))

    def without(self, reasons: Mapping[int, tuple[Any, str]], skipped: bool = False) -> Self:
        """Return the table without some rows, and with a fault for each of them.

        Args:
            reasons: For each row to remove, the file at fault (or None) and the reason.
            skipped: Whether the rows count as skipped instead of rejected.
        """
        if not reasons:
            return self
        rows = np.fromiter(reasons, np.int64)
        cells = self.table.select(["id", "split"]).take(rows).to_pylist()
        mark = {"skipped": True} if skipped else {}
        faults = [
            rejection(record["id"], record["split"], *reason) | mark
            for record, reason in zip(cells, reasons.values(), strict=True)
        ]
        kept = self.take(np.delete(np.arange(len(self)), rows))
        return replace(kept, faults=self.faults + faults)

    def files(self, row: int) -> list[str]:
        """Return the files that hold one example's inputs."""
        return [file for name in self.media_inputs for file in files_in(self.sources[name][row])]

    def rows(self) -> Iterator[tuple[dict[str, Any], Example]]:
        """Yield a pair for each row: a dict of its cells, and the `Example` that they describe."""
        for start in range(0, len(self), _CONVERTED_AT_ONCE):
            batch = self.table.slice(start, _CONVERTED_AT_ONCE)
            for row, cells in enumerate(batch.to_pylist(), start):
                yield cells, self._example(row, cells)

    def __iter__(self) -> Iterator[Example]:
        return (example for _, example in self.rows())

    def _example(self, row: int, cells: dict[str, Any]) -> Example:
        example = Example(**{name: cells[name] for name in (*_NAMES, *_PLAIN, "split")})
        example.span = None if cells["start"] is None else (cells["start"], cells["duration"])
        example.frames = example.frames and tuple(example.frames)  # type: ignore[assignment]
        example.metadata = {
            name.removeprefix(METADATA): value
            for name, value in cells.items()
            if name.startswith(METADATA)
        }
        for name, column in self.sources.items():
            if (source := column[row]) is not None:
                example.media[name] = (
                    source if self.modalities[name] in IN_CELLS else _with_paths(source)
                )
        return example

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Concatenate tables that have the same inputs."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            pa.concat_tables([part.table for part in parts], promote_options="default"),
            {name: np.concatenate([p.sources[name] for p in parts]) for name in parts[0].sources},
            parts[0].modalities,
            [fault for part in parts for fault in part.faults],
            {name: role for part in parts for name, role in part.roles.items()},
            parts[0].names,
        )

    @classmethod
    def of(cls, examples: Iterable[Example], modalities: Mapping[str, str], path: Path) -> Self:
        """Build a table from the examples that a reader yields.

        Args:
            examples: The examples. Those marked `skipped` become faults instead of rows.
            modalities: Each input's modality, by the input's name.
            path: The corpus, which error messages name.
        """
        parts, remaining = list[Self](), iter(examples)
        while (batch := list(itertools.islice(remaining, _CONVERTED_AT_ONCE))) or not parts:
            for example in batch:
                example.split = _split_of(example, path)
            used = [example for example in batch if not example.skipped]
            faults = [skipping(str(e.id), e.split, e.skipped) for e in batch if e.skipped]
            sources = {
                name: objects((_source(e, name, modality) for e in used), len(used))
                for name, modality in modalities.items()
                if name != "text"
            }
            parts.append(cls(_columns_of(used, path), sources, modalities, faults))
        return cls.joined(parts)


def listed_table(columns: Mapping[str, Any], size: int) -> pa.Table:
    """Build a table of `size` rows that has all of `COLUMNS`, followed by any metadata.

    Those of `COLUMNS` that are not given are filled with nulls.
    """
    empty = {name: pa.nulls(size, dtype) for name, dtype in COLUMNS.items() if name not in columns}
    merged = {**empty, **columns}
    return pa.table({name: merged[name] for name in [*COLUMNS, *sorted(merged.keys() - COLUMNS)]})


def files_in(source: Any) -> tuple[str, ...]:
    """Return the files that hold one value of `ExampleTable.sources`, for a media input."""
    if isinstance(source, Embedded):
        return (source.container,)
    if isinstance(source, str):
        return (source,)
    return source if isinstance(source, tuple) else ()


def as_path(file: str) -> Path:
    """Convert an absolute file name from a listing to a path, on a disk or in a bucket."""
    return locate(file) if file.startswith(SCHEMES) else Path(file)


def _with_paths(source: Any) -> Any:
    if isinstance(source, str):
        return as_path(source)
    return tuple(map(as_path, source)) if type(source) is tuple else source


def _split_of(example: Example, path: Path) -> Any:
    if example.split not in (None, *SPLIT_NAMES):
        raise MmflowError(
            f"{path}: the split of {example.id!r} is {example.split!r}. "
            "Use train, validation or test."
        )
    return SPLIT_NAMES.get(example.split or "")


def _source(example: Example, name: str, modality: str) -> Any:
    default = example.text if modality == "text" else example.media.get(modality)
    source = example.media.get(name, default)
    if source is None or isinstance(source, Embedded):
        return source
    if modality in IN_CELLS:
        return str(source) if modality == "text" else source
    if isinstance(source, str):  # a user's reader may well give a path so
        return str(locate(source))
    if isinstance(source, PurePath):
        return str(source if isinstance(source, BucketPath) else Path(source).absolute())
    is_frames = isinstance(source, tuple) and all(isinstance(item, PurePath) for item in source)
    return tuple(map(str, source)) if is_frames else np.asarray(source)


def _columns_of(examples: list[Example], path: Path) -> pa.Table:
    values: dict[str, list[Any]] = {}
    for name in _NAMES:
        attributes = (getattr(example, name) for example in examples)
        values[name] = [value if value is None else str(value) for value in attributes]
    values |= {name: [getattr(e, name) for e in examples] for name in (*_PLAIN, "split")}
    values["start"] = [example.span and example.span[0] for example in examples]
    values["duration"] = [example.span and example.span[1] for example in examples]
    for row, example in enumerate(examples):
        for key, value in (example.metadata or {}).items():
            if (name := METADATA + column_key(key)) not in values:
                values[name] = [None] * len(examples)
            values[name][row] = as_text(value)
    columns = {}
    for name, cells in values.items():
        try:
            columns[name] = pa.array(cells, COLUMNS.get(name, TEXT))
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise MmflowError(
                f"{path}: from {examples[0].id!r} to {examples[-1].id!r}, some {name} has the "
                f"wrong form ({error}). Mend it."
            ) from None
    return listed_table(columns, len(examples))
