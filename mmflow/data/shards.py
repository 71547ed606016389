"""The shard format: Arrow IPC files with one row an example, beside a manifest.json.

From version 2, subfolders can hold side tables, whose rows many examples share. Version 3 adds the
column `recording`, and cuts text into words by Unicode's rules.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_versioned, replacing
from mmflow.core.hashing import digest_file
from mmflow.data.features import Feature, Record
from mmflow.data.questions import QUESTION_COLUMNS

FORMAT = 3
SHARD_BYTES = 64 << 20  # a shard ends with the example that reaches this
# `content` holds a hash of each of the example's raw media, or of its text if it has none.
# For a segment, `recording` holds the same of the whole files that it is cut from.
LISTED_COLUMNS = {
    **dict.fromkeys(["id", "text", "label", "group", "split", "content"], pa.large_string()),
    **dict.fromkeys(["labels", "tags"], pa.large_list(pa.large_string())),
    "events": pa.large_list(
        pa.struct({"name": pa.large_string(), "frame": pa.float64(), "seconds": pa.float64()})
    ),
    "anomaly": pa.bool_(),
    "recording": pa.large_string(),
}

Rows = np.ndarray  # row numbers within a dataset


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """Up to `count` distinct positions among `size`, from the first to the last."""
    return np.unique(np.linspace(0, size - 1, count).astype(int))


def shard_schema(features: Mapping[str, Feature]) -> pa.Schema:
    columns = dict(LISTED_COLUMNS)
    for feature in features.values():
        columns |= feature.columns()
    return schema_of(columns)


def schema_of(columns: Mapping[str, pa.DataType]) -> pa.Schema:
    return pa.schema(columns, metadata={"mmflow.format": str(FORMAT)})


QUESTION_SCHEMA = schema_of(LISTED_COLUMNS | QUESTION_COLUMNS)


def to_batch(records: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    columns = [_to_arrow([row.get(field.name) for row in records], field.type) for field in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def by_bytes(records: Iterable[Record], limit: int) -> Iterator[list[Record]]:
    """Runs of records, each ending with the one whose arrays take it to `limit`."""
    run, held = [], 0
    for record in records:
        run.append(record)
        held += sum(value.nbytes for value in record.values() if isinstance(value, np.ndarray))
        if held >= limit:
            yield run
            run, held = [], 0
    if run:
        yield run


def write_shard(path: Path, batch: pa.RecordBatch) -> None:
    with replacing(path) as scratch, pa.ipc.new_file(str(scratch), batch.schema) as writer:
        writer.write_batch(batch)


def describe_shard(path: Path, rows: int) -> dict[str, Any]:
    size = path.stat().st_size
    return {"file": path.name, "rows": rows, "bytes": size, "hash": digest_file(path)}


def read_shard(path: Path) -> pa.RecordBatch:
    """Memory-mapped: only the pages that are touched are read."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).get_batch(0)


def shard_hashes(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Each shard's hash, by its path within the dataset's folder."""
    return {shard["file"]: shard["hash"] for shard in manifest["shards"]}


def with_simple_word_breaks(features: Mapping[str, Any]) -> dict[str, Any]:
    """Feature settings that were stored before `word_breaks`, with the rule that they followed."""
    if "text" not in features:
        return dict(features)
    return {**features, "text": features["text"] | {"word_breaks": "simple"}}


def holds_arrays(kind: pa.DataType) -> bool:
    nested = (LISTED_COLUMNS | QUESTION_COLUMNS).values()
    return pa.types.is_large_list(kind) and kind not in nested


def _to_arrow(values: list[Any], kind: pa.DataType) -> pa.Array:
    if not holds_arrays(kind):
        return pa.array(values, kind)
    items = pa.array(np.concatenate(values).ravel())
    if pa.types.is_fixed_size_list(kind.value_type):
        items = pa.FixedSizeListArray.from_arrays(items, type=kind.value_type)
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
    return pa.LargeListArray.from_arrays(offsets, items, type=kind)


class Arrays:
    """A column of arrays that differ in their first axis, as NumPy views into the shards."""

    def __init__(self, chunks: Sequence[pa.LargeListArray]) -> None:
        self._values = [_flat_values(chunk) for chunk in chunks]
        offsets = [chunk.offsets.to_numpy() for chunk in chunks]
        self._chunk = np.repeat(np.arange(len(chunks)), [len(chunk) for chunk in chunks])
        self._start = np.concatenate([offset[:-1] for offset in offsets])
        self.lengths = np.concatenate([np.diff(offset) for offset in offsets])
        self.item_shape = self._values[0].shape[1:]

    def __getitem__(self, row: int) -> np.ndarray:
        start = self._start[row]
        return self._values[self._chunk[row]][start : start + self.lengths[row]]

    def joined(self, rows: Rows) -> np.ndarray:
        """The rows' arrays end to end."""
        return np.concatenate([self._values[0][:0], *(self[row] for row in rows)])

    def padded(self, rows: Rows) -> np.ndarray:
        """Shape (rows, longest, ...), with zeros after each array's end."""
        shape = (len(rows), self.lengths[rows].max(), *self.item_shape)
        batch = np.empty(shape, self._values[0].dtype)
        for slot, row in zip(batch, rows, strict=True):
            array = self[row]
            slot[: len(array)] = array
            slot[len(array) :] = 0
        return batch


def _flat_values(chunk: pa.LargeListArray) -> np.ndarray:
    items = chunk.values
    if pa.types.is_fixed_size_list(items.type):
        return items.values.to_numpy().reshape(-1, items.type.list_size)
    return items.to_numpy()


class Dataset:
    """Examples with their features: a folder of shards, or a few examples in memory."""

    def __init__(
        self,
        batches: Sequence[pa.RecordBatch],
        manifest: Mapping[str, Any],
        sides: Mapping[str, "Dataset"] | None = None,
    ) -> None:
        self.table = pa.Table.from_batches(batches)
        if "recording" not in self.table.column_names:  # before format 3
            self.table = self.table.append_column(
                "recording", pa.nulls(len(self), pa.large_string())
            )
        self.manifest, self.sides = manifest, sides or {}
        self.arrays = functools.cache(self._arrays)
        self.rows_in = functools.cache(self._rows_in)
        # `take` would join a column's chunks again at every call.
        self._whole = functools.cache(lambda column: self.table[column].combine_chunks())

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        fix = f"Run `dvc repro`, or outside DVC `mmflow prepare {folder.name}`."
        if not (folder / "manifest.json").is_file():
            raise MmflowError(f"{folder} holds no shards. {fix}")
        manifest = read_versioned(folder / "manifest.json", FORMAT, "features", "shards")
        if manifest["format"] < 3:
            manifest["features"] = with_simple_word_breaks(manifest["features"])
        tables: dict[str, list[pa.RecordBatch]] = {}
        for shard in manifest["shards"]:
            try:
                batch = read_shard(folder / shard["file"])
            except (OSError, pa.ArrowInvalid):
                raise MmflowError(f"{folder / shard['file']} is absent or cut off. {fix}") from None
            tables.setdefault(shard["file"].rpartition("/")[0], []).append(batch)
        sides = {name: cls(batches, manifest) for name, batches in tables.items() if name}
        return cls(tables[""], manifest, sides)

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def features(self) -> Mapping[str, Mapping[str, Any]]:
        """The settings of each modality's features."""
        return self.manifest.get("features", {})

    @property
    def language(self) -> str | None:
        """The code of the language that its text is in, if the dataset names one."""
        return self.manifest.get("language")

    @property
    def asks(self) -> bool:
        """Whether its rows are questions."""
        return "image_id" in self.table.column_names

    def withheld(self) -> np.ndarray:
        """Which rows are questions without an answer. They are predicted, and in no split."""
        return self.table["label"].is_null().to_numpy() if self.asks else np.zeros(len(self), bool)

    def values(self, column: str, rows: Rows | None = None) -> list[Any]:
        chosen = self._whole(column)
        return (chosen if rows is None else chosen.take(rows)).to_pylist()

    def require(self, column: str, name: str) -> None:
        """Refuse a dataset in which some examples lack what a task must compare with."""
        if (absent := self.table[column].null_count) and (not self.asks or absent == len(self)):
            first = self.table["id"].filter(self.table[column].is_null())[0].as_py()
            role = "answer" if self.asks else "label" if column == "labels" else column
            raise MmflowError(
                f"{name}: {absent} examples have no {column}, such as {first!r}. Fill it in. "
                f"In a manifest, name its column with `columns: {{{role}: NAME}}`."
            )

    def _rows_in(self, side: str) -> Rows:
        """Each question's row in a side table, or -1."""
        import pyarrow.compute as pc

        if side not in self.sides:
            return np.full(len(self), -1)
        found = pc.index_in(self.table["image_id"], self.sides[side]._whole("id"))
        return found.fill_null(-1).to_numpy().astype(np.int64)

    def _arrays(self, column: str) -> Arrays:
        if column not in self.table.column_names:
            raise MmflowError(f"The dataset has no {column} features. Add them under `features`.")
        return Arrays(self.table[column].chunks)
