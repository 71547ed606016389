"""Parquet files, with media as paths or as bytes in the way of Hugging Face's datasets."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.data.embedded import Embedded, open_parquet
from mmflow.data.tables.table import TEXT, Table, column_key, objects


def load_parquet(path: Path) -> Table:
    """Read every column except the bytes of media, which stay in the file until decoded."""
    with open_parquet(path) as file:
        size, columns, embedded = file.metadata.num_rows, {}, {}
        classes = _class_names(file.schema_arrow)
        for field in file.schema_arrow:
            key = column_key(field.name)
            inner = [child.name for child in field.type] if pa.types.is_struct(field.type) else []
            is_binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
            if not (is_binary or "bytes" in inner):
                column = file.read([field.name]).column(0).combine_chunks()
                if field.name in classes:
                    column = _named(column, classes[field.name])
                columns[key] = column
                continue
            names = pa.nulls(size, TEXT)
            if "path" in inner:
                names = file.read([f"{field.name}.path"]).flatten().column(0)
            columns[key] = names
            leaf = field.name if is_binary else f"{field.name}.bytes"
            if not _is_empty(file.metadata, leaf):
                files = (
                    Embedded(str(path), leaf, row, PurePosixPath(name or "").suffix)
                    for row, name in enumerate(names.to_pylist())
                )
                embedded[key] = objects(files, size)
    return Table(path, pa.table(columns), np.arange(1, size + 1), "row", embedded)


def _is_empty(metadata: Any, leaf: str) -> bool:
    """Whether a column holds only nulls, as the bytes do where media is given by its paths."""
    index = [metadata.schema.column(n).path for n in range(metadata.num_columns)].index(leaf)
    groups = (metadata.row_group(n).column(index) for n in range(metadata.num_row_groups))
    return all(
        group.statistics and group.statistics.null_count == group.num_values for group in groups
    )


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return each column's class names, which Hugging Face stores in the schema's metadata."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = {}
    for name, feature in stated.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            classes[name] = inner["names"]
    return classes


def _named(numbers: pa.Array, names: list[str]) -> pa.Array:
    """Replace class numbers by names. Any other number, such as -1 for withheld, becomes null."""
    if pa.types.is_list(numbers.type) or pa.types.is_large_list(numbers.type):
        named = _named(numbers.values, names)
        return type(numbers).from_arrays(numbers.offsets, named, mask=numbers.is_null())
    is_known = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(names)))
    return pa.array(names, TEXT).take(pc.if_else(is_known, numbers, None))
