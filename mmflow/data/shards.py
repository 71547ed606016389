"""The shard format: Arrow IPC files with one row an example, beside a manifest.json.

From version 2, subfolders can hold side tables, whose rows many examples share. Version 3 adds
named inputs, which can be missing; metadata; and the columns from `recording` on. It also cuts text
into words by Unicode's rules.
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
from mmflow.data.features import Feature, Record, modality_of
from mmflow.data.inputs import column_prefix, input_columns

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
    "targets": pa.large_list(pa.float64()),
    "subset": pa.large_string(),
    "missing": pa.large_list(pa.large_string()),  # the inputs that the example lacks
    **dict.fromkeys(["start", "duration"], pa.float64()),
    "channel": pa.int32(),
}
METADATA = "metadata:"  # begins the name of each column that the corpus has besides
_SIDE_KEYS_IN_FORMAT_2 = {"images": "image_id", "scenes": "image_id"}

Rows = np.ndarray  # row numbers within a dataset


def evenly_spaced(size: int, count: int) -> np.ndarray:
    """Up to `count` distinct positions among `size`, from the first to the last."""
    return np.unique(np.linspace(0, size - 1, count).astype(int))


def shard_schema(features: Mapping[str, Feature], metadata: Iterable[str] = ()) -> pa.Schema:
    """Return the schema of a shard with these inputs' features and these metadata columns."""
    columns = LISTED_COLUMNS | dict.fromkeys(metadata, pa.large_string())
    for name, feature in features.items():
        columns |= input_columns(name, feature)
    return schema_of(columns)


def schema_of(columns: Mapping[str, pa.DataType]) -> pa.Schema:
    """Return a schema of these columns, marked with the format version."""
    return pa.schema(columns, metadata={"mmflow.format": str(FORMAT)})


def to_batch(records: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Return rows as an Arrow batch. A column that a row lacks is null there."""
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
    """Write a batch as an Arrow IPC file, atomically."""
    with replacing(path) as scratch, pa.ipc.new_file(str(scratch), batch.schema) as writer:
        writer.write_batch(batch)


def describe_shard(path: Path, rows: int) -> dict[str, Any]:
    """Return a shard's entry in manifest.json."""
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
    """Whether a column's values are arrays of numbers."""
    if not pa.types.is_large_list(kind):
        return False
    item = kind.value_type
    return pa.types.is_fixed_size_list(item) or pa.types.is_primitive(item)


def _to_arrow(values: list[Any], kind: pa.DataType) -> pa.Array:
    present = [value for value in values if value is not None]
    if not (holds_arrays(kind) and present):
        return pa.array(values, kind)
    is_nested = pa.types.is_fixed_size_list(kind.value_type)
    number = kind.value_type.value_type if is_nested else kind.value_type
    items = pa.array(np.concatenate(present).ravel().astype(number.to_pandas_dtype(), copy=False))
    if is_nested:
        items = pa.FixedSizeListArray.from_arrays(items, type=kind.value_type)
    offsets = np.cumsum(
        [0, *(0 if array is None else len(array) for array in values)], dtype=np.int64
    )
    absent = pa.array([array is None for array in values]) if len(present) < len(values) else None
    return pa.LargeListArray.from_arrays(offsets, items, type=kind, mask=absent)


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
    """Examples with their features: a folder of shards, or a few examples in memory.

    Args:
        batches: Its rows. A column that a batch lacks is null there.
        manifest: As in manifest.json. Only `features` is needed.
        sides: Its side tables, by name.
    """

    def __init__(
        self,
        batches: Sequence[pa.RecordBatch],
        manifest: Mapping[str, Any],
        sides: Mapping[str, "Dataset"] | None = None,
    ) -> None:
        tables = [pa.Table.from_batches([batch]) for batch in batches]
        self.table = pa.concat_tables(tables, promote_options="default")
        for name, kind in LISTED_COLUMNS.items():  # which earlier formats have fewer of
            if name not in self.table.column_names:
                self.table = self.table.append_column(name, pa.nulls(len(self), kind))
        self.manifest, self.sides = manifest, sides or {}
        self.arrays = functools.cache(self._arrays)
        self.rows_in = functools.cache(self._rows_in)
        self.input = functools.cache(self._input)
        self.lacks = functools.cache(self._lacks)
        # `take` would join a column's chunks again at every call.
        self._whole = functools.cache(lambda column: self.table[column].combine_chunks())

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        """Open a folder of shards of any format version, memory-mapped."""
        fix = f"Run `dvc repro`, or outside DVC `mmflow prepare {folder.name}`."
        if not (folder / "manifest.json").is_file():
            raise MmflowError(f"{folder} holds no shards. {fix}")
        manifest = read_versioned(folder / "manifest.json", FORMAT, "features", "shards")
        if manifest["format"] < 3:
            manifest["features"] = with_simple_word_breaks(manifest["features"])
        if manifest["format"] == 2 and "images" in manifest:
            manifest["side_keys"] = _SIDE_KEYS_IN_FORMAT_2
        tables: dict[str, list[pa.RecordBatch]] = {}
        for shard in manifest["shards"]:
            try:
                batch = read_shard(folder / shard["file"])
            except (OSError, pa.ArrowInvalid):
                raise MmflowError(f"{folder / shard['file']} is absent or cut off. {fix}") from None
            if source := shard.get("dataset"):
                batch = _from_dataset(batch, source, manifest.get("side_keys", {}).values())
            tables.setdefault(shard["file"].rpartition("/")[0], []).append(batch)
        sides = {name: cls(batches, manifest) for name, batches in tables.items() if name}
        return cls(tables[""], manifest, sides)

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def features(self) -> Mapping[str, Mapping[str, Any]]:
        """The settings of each input's features, by the input's name."""
        return self.manifest.get("features", {})

    @property
    def language(self) -> str | None:
        """The code of the language that its text is in, if the dataset names one."""
        return self.manifest.get("language")

    @property
    def metadata(self) -> list[str]:
        """The names of the corpus's other columns. `METADATA` and a name make a column's."""
        names = self.table.column_names
        return [name.removeprefix(METADATA) for name in names if name.startswith(METADATA)]

    def values(self, column: str, rows: Rows | None = None) -> list[Any]:
        """A column's values as Python objects, for these rows or for all."""
        chosen = self._whole(column)
        return (chosen if rows is None else chosen.take(rows)).to_pylist()

    def has(self, column: str) -> np.ndarray:
        """Which rows have a value in a column."""
        return self.table[column].is_valid().to_numpy()

    def vectors(self, name: str, rows: Rows) -> list[np.ndarray | None]:
        """Each row's values of an input whose feature is a `VectorFeature`, or None if it has none.

        These are float32 of shape (values,) or (frames, values), with NaN for a gap.
        """
        view, modality = self.input(name), modality_of(name, self.features[name])
        values, shapes = view.arrays(f"{modality}_values"), view.arrays(f"{modality}_shape")
        return [values[row].reshape(shapes[row]) if values.lengths[row] else None for row in rows]

    def with_features(self, rows: Rows) -> Rows:
        """These rows, less any that have no partner in a side table that holds the features."""
        side = self.features_side
        return rows[self.rows_in(side)[rows] >= 0] if side else rows

    @property
    def features_side(self) -> str | None:
        """The side table that holds the inputs' features, unless the rows hold them themselves."""
        side = next(iter(self.manifest.get("side_keys", ())), None)
        return side if side in self.sides else None

    @property
    def own_size(self) -> int:
        """How many rows come before those that `train_on` adds from further datasets."""
        datasets = self.manifest.get("datasets")
        return datasets[0]["examples"] if datasets else len(self)

    def weights(self, rows: Rows) -> np.ndarray:
        """How much each row counts in training. That is 1, unless `train_on` gives a weight."""
        if not (datasets := self.manifest.get("datasets")):
            return np.ones(len(rows))
        ends = np.cumsum([dataset["examples"] for dataset in datasets])
        weights = np.array([dataset["weight"] for dataset in datasets], float)
        return weights[np.searchsorted(ends, rows, "right")]

    def without(self, name: str) -> "Dataset":
        """The same dataset, as if every row lacked one of its inputs."""
        missing = [sorted({name, *(names or ())}) for names in self.values("missing")]
        column = pa.array(missing, LISTED_COLUMNS["missing"])
        table = self.table.set_column(self.table.column_names.index("missing"), "missing", column)
        return Dataset(table.to_batches(), self.manifest, self.sides)

    def _lacks(self, name: str) -> np.ndarray:
        """Which rows lack an input."""
        import pyarrow.compute as pc

        missing, lacking = self._whole("missing"), np.zeros(len(self), bool)
        rows = pc.list_parent_indices(missing).filter(pc.equal(missing.flatten(), name))
        lacking[rows.to_numpy()] = True
        return lacking

    def _input(self, name: str) -> "Dataset":
        """The same rows, as if this input were the only one and named after its modality."""
        modality = modality_of(name, settings := self.features[name])
        prefix, names = column_prefix(name, modality), self.table.column_names
        columns = {
            column: self.table[column] for column in names if not prefix or column in LISTED_COLUMNS
        }
        columns |= {c.removeprefix(prefix): self.table[c] for c in names if c.startswith(prefix)}
        manifest = {**self.manifest, "features": {modality: settings}}
        return Dataset(pa.table(columns).to_batches(), manifest, self.sides)

    def _rows_in(self, side: str) -> Rows:
        """Each row's partner in a side table, or -1."""
        import pyarrow.compute as pc

        if side not in self.sides:
            return np.full(len(self), -1)
        keys = self.table[self.manifest["side_keys"][side]]
        found = pc.index_in(keys, self.sides[side]._whole("id"))
        return found.fill_null(-1).to_numpy().astype(np.int64)

    def _arrays(self, column: str) -> Arrays:
        if column not in self.table.column_names:
            raise MmflowError(f"The dataset has no {column} features. Add them under `features`.")
        return Arrays(self.table[column].chunks)


def _from_dataset(batch: pa.RecordBatch, name: str, side_keys: Iterable[str]) -> pa.RecordBatch:
    """A shard that has joined another dataset's, with its own dataset's name before each id."""
    import pyarrow.compute as pc

    prefix, slash = (pa.scalar(text, pa.large_string()) for text in (name, "/"))
    for column in {"id", *side_keys}.intersection(batch.column_names):
        named = pc.binary_join_element_wise(prefix, batch[column], slash)
        batch = batch.set_column(batch.column_names.index(column), column, named)
    return batch
