"""What a model may see. It gets a view of the dataset from which all else has been removed."""

import functools
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.data.shards import Dataset, Rows

# "positions" are where a scene's objects stand, and "scenes" all that is known of them.
Annotation = Literal["answers", "programs", "positions", "scenes"]
_COLUMNS = {"answers": ("label", "answers"), "programs": ("program", "question_type")}


@functools.lru_cache(8)
def view(data: Dataset, allowed: frozenset[Annotation]) -> Dataset:
    """Question texts and images, with the `allowed` annotations."""
    table = data.table
    for name in (n for kind, names in _COLUMNS.items() if kind not in allowed for n in names):
        table = _replaced(table, name, pa.nulls(len(table), table[name].type))
    sides = {name: side for name, side in data.sides.items() if name != "scenes"}
    if scenes := data.sides.get("scenes"):
        if "scenes" in allowed:
            sides["scenes"] = scenes
        elif "positions" in allowed:
            sides["scenes"] = _positions(scenes)
    return Dataset(table.to_batches(), data.manifest, sides)


def with_programs_of(data: Dataset, rows: Rows) -> Dataset:
    """The other rows lose their programs."""
    kept, table = np.isin(np.arange(len(data)), rows), data.table
    places = pa.array(kept.cumsum() - 1, mask=~kept)
    for name in _COLUMNS["programs"]:
        table = _replaced(table, name, pc.take(table[name].filter(kept), places))
    return Dataset(table.to_batches(), data.manifest, data.sides)


def _positions(scenes: Dataset) -> Dataset:
    objects = scenes.table["objects"].combine_chunks()
    centres = pa.StructArray.from_arrays([objects.values.field("pixel_coords")], ["pixel_coords"])
    table = _replaced(
        scenes.table, "objects", pa.LargeListArray.from_arrays(objects.offsets, centres)
    )
    return Dataset(table.select(["id", "objects"]).to_batches(), scenes.manifest)


def _replaced(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
