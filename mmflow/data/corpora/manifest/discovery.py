"""Finding the tables that a manifest's `path` stands for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import require_subsets, split_named_in
from mmflow.data.example import Split
from mmflow.data.example_table import Fault, skipping
from mmflow.data.tables import ARCHIVES, SUFFIXES, stem_of
from mmflow.data.tables.table import TEXT

_IN_SHARDS = (".parquet", *ARCHIVES)
_SHARD_NUMBER = re.compile(r"[-_./]?\d{4,}(-of-\d+)?(-[0-9a-f]{16})?$")
# What Hugging Face and WebDataset keep beside a dataset's tables.
_NO_TABLES = ("dataset_info", "dataset_infos", "dataset_dict", "state", "sizes", "_info")


@dataclass(frozen=True)
class TableFile:
    """One table of a corpus, with the split and subset that its name gives."""

    path: Path
    name: str  # its path within the corpus, without suffixes
    split: Split | None = None
    subset: str | None = None  # that name without a shard's number, as in "test-other"
    is_alone: bool = True

    @property
    def is_hugging_face_metadata(self) -> bool:
        """Whether the file is named `metadata`, like the table in a Hugging Face media folder."""
        return stem_of(self.path).lower() == "metadata"

    def row_names(self, count: int) -> pa.Array:
        """Return ids for rows that have no other, such as `train:0000001`."""
        numbers = pc.utf8_lpad(pa.array(np.arange(1, count + 1)).cast(TEXT), 7, "0")
        prefix, colon = (pa.scalar(text, TEXT) for text in (self.name, ":"))
        return pc.binary_join_element_wise(prefix, numbers, colon)


def find_tables(
    path: Path, subsets: Sequence[str] | None, joined: Sequence[str]
) -> tuple[list[TableFile], list[Fault]]:
    """Return the tables to read, and a fault for each that is skipped for naming no split.

    Args:
        path: A table, or a folder.
        subsets: The names of the wanted tables. By default, all that name a split are wanted.
        joined: The paths of tables that are joined to the others, and have no rows of their own.
    """
    if not path.is_dir():
        return [TableFile(path, stem_of(path))], []
    joined_names = {Path(name).name for name in joined}
    files = [file for file in _tables_below(path) if file.name not in joined_names]
    tables = [_described(file, path, is_alone=len(files) == 1) for file in files]
    if subsets:
        require_subsets(path, subsets, (table.subset or "" for table in tables))
        return [table for table in tables if table.subset in subsets], []
    if with_split := [table for table in tables if table.split]:
        reason = "is a table whose name holds no split. To use it, list it under `subsets`"
        others = (table.path.relative_to(path).as_posix() for table in tables if not table.split)
        return with_split, [skipping(name, None, reason, name) for name in others]
    if len({table.subset for table in tables}) == 1:
        return tables, []
    raise MmflowError(
        f"{path} holds no table named after a split, such as train.csv. Point `path` at the table "
        "itself, or list the tables under `subsets`."
    )


def _tables_below(path: Path) -> list[Path]:
    """Return the folder's own tables, or else any shards and Hugging Face metadata below it."""

    def is_table(file: Path) -> bool:
        is_lock = file.name.startswith("~$")  # which Excel keeps beside an open file
        is_named = file.name.lower().endswith(SUFFIXES) and stem_of(file) not in _NO_TABLES
        return is_named and not is_lock

    if tables := [file for file in sorted(path.glob("[!.]*")) if is_table(file) and file.is_file()]:
        return tables
    return [
        file
        for file in find_files(path, SUFFIXES)
        if file.name.lower().endswith(_IN_SHARDS) or stem_of(file).lower() == "metadata"
    ]


def _described(file: Path, folder: Path, is_alone: bool) -> TableFile:
    name = file.relative_to(folder).with_name(stem_of(file)).as_posix()
    subset = _SHARD_NUMBER.sub("", name) if file.name.lower().endswith(_IN_SHARDS) else name
    subset = subset.removesuffix("/metadata").removeprefix("data/")
    return TableFile(file, name, split_named_in(subset), subset, is_alone)
