"""One NumPy file that holds an input of all of a table's rows."""

from pathlib import Path
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.data.example import BadMedia
from mmflow.data.features.arrays import load_array
from mmflow.data.tables import Table
from mmflow.data.tables.table import objects

_IDS = ("id", "ids")


def read_aligned(table: Table, file: Path, key: str | None) -> np.ndarray:
    """Read each row's array from one NumPy file.

    The file can hold one array with an item for each row, in the table's order. An .npz file can
    instead hold an array under each row's id. Or it holds the rows' `id`, and perhaps their
    `lengths`, beside the array `key`.

    Returns:
        An object array of shape (rows,), with None where the file has no array for a row.
    """
    if not file.is_file():
        raise MmflowError(f"{file} does not exist. Its path starts at the folder of {table.path}.")
    try:
        arrays, ids = _read(file, key)
    except BadMedia as fault:
        raise MmflowError(f"{file} {fault}.") from None
    if ids is None:
        if len(arrays) != len(table):
            raise MmflowError(
                f"{file} holds {len(arrays):,} items, and {table.path} has {len(table):,} rows. "
                "Give one for each row, or save their ids beside them in an .npz file, as `id`."
            )
        return objects(map(np.atleast_1d, arrays), len(table))
    by_id = dict(zip(ids, map(np.atleast_1d, arrays), strict=True))
    names = table.texts(table.require("id", f"It is needed to find each row in {file}."))
    return objects(map(by_id.get, names.to_pylist()), len(table))


def _read(file: Path, key: str | None) -> tuple[Any, list[str] | None]:
    if file.suffix.lower() != ".npz":
        try:
            return np.asarray(np.load(file, mmap_mode="r")), None
        except (OSError, ValueError, EOFError):  # in a bucket, or with a fault to explain
            return np.atleast_1d(load_array(file, None)), None
    names = _names_in(file)
    id_key = next((name for name in _IDS if name in names), None)
    if not id_key:
        if key or len(names) == 1:
            return load_array(file, key), None
        with file.open("rb") as stream, np.load(stream) as archive:
            return list(archive.values()), names
    ids = list(map(str, load_array(file, id_key).tolist()))
    others = set(names) - {id_key, "lengths"}
    arrays: Any = load_array(file, key or (others.pop() if len(others) == 1 else None))
    if "lengths" in names:
        lengths = load_array(file, "lengths")
        if len(arrays) == lengths.sum():  # end to end
            arrays = np.split(arrays, np.cumsum(lengths)[:-1])
        elif len(arrays) == len(lengths):  # padded
            arrays = [array[:length] for array, length in zip(arrays, lengths, strict=True)]
    if len(arrays) != len(ids) or len(set(ids)) < len(ids):
        raise BadMedia(f"has {len(set(ids)):,} ids for {len(arrays):,} items. Give each its own")
    return arrays, ids


def _names_in(file: Path) -> list[str]:
    try:
        with file.open("rb") as stream, np.load(stream) as archive:
            return archive.files
    except Exception as error:
        raise BadMedia(f"is no .npz file ({error})") from None
