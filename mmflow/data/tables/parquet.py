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
    """Every column but the bytes of media, which stay in the file until they are decoded."""
    with open_parquet(path) as file:
        size, columns, embedded = file.metadata.num_rows, {}, {}
        classes = _class_names(file.schema_arrow)
        for field in file.schema_arrow:
            key = column_key(field.name)
            inner = [own.name for own in field.type] if pa.types.is_struct(field.type) else []
            is_binary = pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)
            if not (is_binary or "bytes" in inner):
                column = file.read([field.name]).column(0).combine_chunks()
                columns[key] = (
                    _named(column, classes[field.name]) if field.name in classes else column
                )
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
    place = [metadata.schema.column(n).path for n in range(metadata.num_columns)].index(leaf)
    groups = (metadata.row_group(n).column(place) for n in range(metadata.num_row_groups))
    return all(own.statistics and own.statistics.null_count == own.num_values for own in groups)


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a class as its number, and the names with the schema."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for name, feature in stated.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            found[name] = inner["names"]
    return found


def _named(numbers: pa.Array, names: list[str]) -> pa.Array:
    """Classes by name. Any other number, such as -1, stands for a label that is withheld."""
    if pa.types.is_list(numbers.type) or pa.types.is_large_list(numbers.type):
        named = _named(numbers.values, names)
        return type(numbers).from_arrays(numbers.offsets, named, mask=numbers.is_null())
    is_known = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(names)))
    return pa.array(names, TEXT).take(pc.if_else(is_known, numbers, None))
