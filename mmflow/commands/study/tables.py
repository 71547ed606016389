"""The user's table, with the files beside it that describe the same rows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from mmflow.core.buckets import BucketPath
from mmflow.core.errors import MmflowError
from mmflow.data.corpora.manifest.discovery import find_tables
from mmflow.data.corpora.manifest.joins import Join, join_tables
from mmflow.data.tables import ARCHIVES, SUFFIXES, Header, Table, column_key, load_table

_MOST_NEIGHBOURS = 20  # files of one kind. More are one for each example
_LARGEST_NEIGHBOUR = 500 << 20  # bytes
_LEAST_OVERLAP = 0.9  # of the ids


@dataclass
class Source:
    """What a study is made from.

    Attributes:
        table: The table with any others joined to it. Of a folder of tables, the training one.
        splits: Those that the names of a folder's tables give.
        joined: The columns of each joined table, by its file's name.
        arrays: The names of NumPy files that have an item for each row.
    """

    table: Table
    splits: set[str]
    joined: dict[str, list[str]] = field(default_factory=dict)
    arrays: list[str] = field(default_factory=list)


def open_source(path: Path, named: Sequence[str]) -> Source:
    """Read a table, or a folder of them. `named` holds the columns that the user has named."""
    files = sorted(find_tables(path, None, [])[0], key=lambda file: file.split != "train")
    header = Header([*map(column_key, named), "*"])
    source = Source(load_table(files[0].path, header), {file.split or "" for file in files})
    if not len(source.table):
        raise MmflowError(f"{files[0].path} has no rows. Fill it in.")
    if path.is_dir() or isinstance(path, BucketPath):
        return source
    for file in _neighbours(path, tuple(set(SUFFIXES) - set(ARCHIVES))):
        if columns := _further_columns(source.table, file):
            source.table = join_tables(source.table, Join(path=file.name), header)[0]
            source.joined[file.name] = columns
    arrays = _neighbours(path, (".npy",))
    source.arrays = [file.name for file in arrays if _has_each_row(file, len(source.table))]
    return source


def _neighbours(path: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    files = [file for file in path.parent.glob("[!.]*") if file.name.lower().endswith(suffixes)]
    for file in sorted(files) if len(files) <= _MOST_NEIGHBOURS else ():
        if file != path and file.is_file() and file.stat().st_size <= _LARGEST_NEIGHBOUR:
            yield file


def _further_columns(table: Table, file: Path) -> list[str]:
    """The other columns of a table that has the same ids, and no other column in common."""
    if "id" not in table.names:
        return []
    try:
        other = load_table(file, Header(["id"]))
    except MmflowError:  # it is not the user's choice, so it need not be readable
        return []
    if set(other.names) & set(table.names) != {"id"} or other.embedded:
        return []
    ids = other.filled("id")
    overlap = pc.mean(pc.is_in(table.filled("id"), ids)).as_py()
    if overlap < _LEAST_OVERLAP or pc.count_distinct(ids).as_py() < len(ids):
        return []
    return [name for name in other.names if name != "id"]


def _has_each_row(file: Path, rows: int) -> bool:
    with suppress(OSError, ValueError, EOFError):
        array = np.load(file, mmap_mode="r")
        return (
            array.ndim > 1 and array.shape[1] > 1 and len(array) == rows and array.dtype.kind == "f"
        )
    return False
