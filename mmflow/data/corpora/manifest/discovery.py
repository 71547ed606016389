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
    path: Path
    name: str  # its path within the corpus, without suffixes
    split: Split | None = None
    subset: str | None = None  # that name without a shard's number, as in "test-other"
    is_alone: bool = True

    @property
    def is_hugging_face_metadata(self) -> bool:
        return stem_of(self.path).lower() == "metadata"

    def row_names(self, count: int) -> pa.Array:
        """Ids for rows that have no other: its name and their numbers."""
        numbers = pc.utf8_lpad(pa.array(np.arange(1, count + 1)).cast(TEXT), 7, "0")
        prefix, colon = (pa.scalar(text, TEXT) for text in (self.name, ":"))
        return pc.binary_join_element_wise(prefix, numbers, colon)


def find_tables(
    path: Path, subsets: Sequence[str] | None, joined: Sequence[str]
) -> tuple[list[TableFile], list[Fault]]:
    """The tables to read, and an entry for each other one that lies with them.

    Args:
        path: A table, or a folder.
        subsets: The names of those that are wanted. By default, all that name a split.
        joined: The paths of tables that are joined to the others, and have no rows of their own.
    """
    if not path.is_dir():
        return [TableFile(path, stem_of(path))], []
    files = [
        file for file in _tables_below(path) if file.name not in {Path(j).name for j in joined}
    ]
    found = [_described(file, path, is_alone=len(files) == 1) for file in files]
    if subsets:
        require_subsets(path, subsets, (own.subset or "" for own in found))
        return [own for own in found if own.subset in subsets], []
    if with_split := [own for own in found if own.split]:
        reason = "is a table whose name holds no split. To use it, list it under `subsets`"
        others = (own.path.relative_to(path).as_posix() for own in found if not own.split)
        return with_split, [skipping(name, None, reason, name) for name in others]
    if len({own.subset for own in found}) == 1:
        return found, []
    raise MmflowError(
        f"{path} holds no table named after a split, such as train.csv. Point `path` at the table "
        "itself, or list the tables under `subsets`."
    )


def _tables_below(path: Path) -> list[Path]:
    """Those in the folder itself; or else shards and Hugging Face's metadata, at any depth."""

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
