"""A table with one row an example, in any format that `mmflow.data.tables` reads.

    audio,text,speaker,split
    clips/a.wav,hello there,ann,train

`path` is one table, or a folder of them. A table of images with `question` and `answer` columns has
a row for each question.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.corpora import Reader
from mmflow.data.corpora.manifest.cells import read_fields, read_questions
from mmflow.data.corpora.manifest.discovery import TableFile, find_tables
from mmflow.data.corpora.manifest.inputs import Places, below, read_input
from mmflow.data.corpora.manifest.joins import Join, join_tables
from mmflow.data.corpora.manifest.roles import ROLES, Roles, expected_names, find_roles
from mmflow.data.corpora.manifest.segments import TimeUnit, read_segments
from mmflow.data.example import IN_CELLS, SUFFIXES, Example
from mmflow.data.example_table import ExampleTable, Fault, listed_table, skipping
from mmflow.data.questions import Question
from mmflow.data.shards import METADATA
from mmflow.data.tables import Header, Table, load_table
from mmflow.data.tables.table import TEXT, join_texts


class Manifest(Reader):
    """Reads a table, or a folder of tables, with a row for each example.

    A column's role, such as label or group, is guessed from its name unless `columns` gives it.
    """

    # A role, and the table's own column for it. Null keeps a column from being taken for it.
    columns: dict[str, str | list[str] | None] = {}
    header: list[str] | None = None  # the names of the columns, for a table that has none
    sheet: str | None = None  # of a spreadsheet that has several
    subsets: list[str] | None = None  # the tables of a folder to use; by default, all with a split
    join: list[Join] = []
    media_root: str | None = None  # relative to the table's folder
    label_separator: str | None = pydantic.Field(default=None, min_length=1)  # for several labels
    time_unit: TimeUnit | None = None  # of segments; by default, as the columns' names suggest

    has_columns = True

    _loaded: dict[TableFile, tuple[Table, Roles, list[Fault]]] = {}  # while `table` may want it

    @pydantic.field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for role, names in columns.items():
            if role not in (*ROLES, "media", "offset"):
                raise ValueError(f"unknown key {role!r}. {suggest(role, ROLES)}")
            if isinstance(names, list) and role not in ("label", "target"):
                raise ValueError(
                    f"`{role}` takes one column. Only `label` and `target` take several."
                )
        named = {"start" if role == "offset" else role: names for role, names in columns.items()}
        if "media" in named:
            return dict.fromkeys(["audio", "image", "video"], named.pop("media")) | named
        return named

    @pydantic.field_validator("join", mode="before")
    @classmethod
    def _one_is_a_list(cls, joins: Any) -> Any:
        listed = joins if isinstance(joins, list) else [joins]
        return [{"path": join} if isinstance(join, str) else join for join in listed]

    def examples(self, path: Path) -> Iterator[Example]:
        return iter(self._examples(path))

    def table(self, path: Path) -> ExampleTable:
        if type(self).examples is not Manifest.examples:  # a user's subclass, which changes them
            return super().table(path)
        return self._examples(path)

    def _examples(self, path: Path) -> ExampleTable:
        files, left_out = self._find(path)
        has_questions = bool(self.annotations(path))
        parts = [self._images(file) if has_questions else self._read(file) for file in files]
        for part, file in zip(parts, files, strict=True):
            if part.names != parts[0].names:
                raise MmflowError(
                    f"{file.path} and {files[0].path} give an input or the targets different "
                    "columns. Give both tables the same columns, in the same order."
                )
        examples = ExampleTable.joined(parts if has_questions else _with_distinct_ids(parts, files))
        examples.faults += left_out
        if has_questions:  # each image once
            ids = examples.table["id"].combine_chunks().dictionary_encode().indices.to_numpy()
            return examples.take(np.unique(ids, return_index=True)[1])
        return examples

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        """Return the tables as "questions" files, if they hold questions about images."""
        if not {"image", "regions"}.issuperset(self.modalities):
            return {}
        first, *others = self._find(path)[0]
        self._loaded = {first: self._load(first)}
        if "question" in self._loaded[first][1].columns:
            joined = [below(first.path.parent, join.path) for join in self.join]
            return {"questions": [file.path for file in (first, *others)], "joined": joined}
        return {}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        table_file = next(candidate for candidate in self._find(path)[0] if candidate.path == file)
        table, roles, _ = self._load(table_file)
        names = [self._read_input(table, roles, name)[1] for name in self.inputs]
        for file_names in names:
            is_missing = file_names.is_null()
            table.refuse(roles.columns["question"][0], is_missing, "has no image. Fill that in")
        images = _ids_of_files(names, len(table)).fill_null("")
        return read_questions(table, roles, table_file, images, self.label_separator)

    def _find(self, path: Path) -> tuple[list[TableFile], list[Fault]]:
        return find_tables(path, self.subsets, [join.path for join in self.join])

    def _load(self, file: TableFile) -> tuple[Table, Roles, list[Fault]]:
        """The table with any others joined to it, its columns' roles, and what it leaves out."""
        loaded, self._loaded = self._loaded, {}
        if file in loaded:
            return loaded[file]
        suffixes = [
            suffix for name in self.modalities if name not in IN_CELLS for suffix in SUFFIXES[name]
        ]
        header = Header(expected_names(self.columns, self.inputs), self.header, suffixes)
        table = load_table(file.path, header, self.sheet)
        left_out = [
            skipping(
                f"{file.name}/{name}", file.split, "is of no kind that is read from an archive"
            )
            for name in table.passed_over
        ]
        for join in self.join:
            table, unmatched = join_tables(table, join, header)
            # With several tables, what one of them leaves over is for the others.
            left_out += unmatched if file.is_alone else []
        return table, find_roles(table, self.columns, self.inputs), left_out

    def _read_input(self, table: Table, roles: Roles, name: str) -> tuple[np.ndarray, Any]:
        places = Places(table.path.parent, self.media_root)
        return read_input(table, self.inputs[name], roles.inputs[name], places)

    def _images(self, file: TableFile) -> ExampleTable:
        table, roles, left_out = self._load(file)
        read = {name: self._read_input(table, roles, name) for name in self.inputs}
        ids = _ids_of_files([names for _, names in read.values()], len(table)).fill_null("")
        return ExampleTable(
            listed_table({"id": ids}, len(table)),
            {name: sources for name, (sources, _) in read.items()},
            {name: source.modality for name, source in self.inputs.items()},
            left_out,
            roles.describe(table),
        )

    def _read(self, file: TableFile) -> ExampleTable:
        table, roles, left_out = self._load(file)
        modalities = {name: source.modality for name, source in self.inputs.items()}
        read = {name: self._read_input(table, roles, name) for name in modalities if name != "text"}
        names = [file_names for _, file_names in read.values() if file_names is not None]
        columns = read_fields(table, roles, file, names[0] if names else None, self.label_separator)
        if timed := [read[n][0] for n in read if modalities[n] in ("audio", "video")]:
            columns |= read_segments(table, roles, self.time_unit, timed[0])
        default_ids = _default_ids(file, names, columns, may_repeat=len(names) < len(modalities))
        columns["id"] = pc.coalesce(columns["id"], default_ids) if "id" in columns else default_ids
        categories = [c for n in read if modalities[n] == "categories" for c in roles.inputs[n]]
        for name in *roles.others(table), *categories:  # by both of which a test can be sliced
            columns[METADATA + name] = table.texts(name)
        named = {n: roles.inputs[n] for n in read if modalities[n] in ("numbers", "categories")}
        if "target" in roles.columns:
            named["targets"] = roles.columns["target"]
        return ExampleTable(
            listed_table(columns, len(table)),
            {name: sources for name, (sources, _) in read.items()},
            modalities,
            left_out,
            roles.describe(table),
            named,
        )


def _ids_of_files(names: list[pa.Array], size: int) -> pa.Array:
    """The names of each row's files, with + between them; or null if it has none."""
    distinct = [column for n, column in enumerate(names) if not any(map(column.equals, names[:n]))]
    return join_texts(distinct, "+", size)


def _default_ids(
    file: TableFile, names: list[pa.Array], columns: dict[str, Any], may_repeat: bool
) -> pa.Array:
    """Ids from a row's files and segment, or else from its number.

    With `may_repeat`, rows can have the same files, as an image has several captions.
    """
    size = len(columns["split"])
    ids = _ids_of_files(names, size)
    if ids.null_count < size:
        for column, mark in ("start", "@"), ("frames", "@"), ("channel", ":"):
            if column in columns:
                cuts = [
                    None if value is None else str(value) for value in columns[column].to_pylist()
                ]
                with_cuts = join_texts([ids, pa.array(cuts, TEXT)], mark, size)
                ids = pc.if_else(ids.is_null(), None, with_cuts)
    if may_repeat and pc.count_distinct(ids).as_py() < size - ids.null_count:
        counts: dict[str, int] = {}
        numbered = []
        for name in ids.to_pylist():
            counts[name] = count = counts.get(name, 0) + 1
            numbered.append(f"{name}#{count}" if name and count > 1 else name)
        ids = pa.array(numbered, TEXT)
    return pc.coalesce(ids, file.row_names(size)) if ids.null_count else ids


def _with_distinct_ids(parts: list[ExampleTable], files: list[TableFile]) -> list[ExampleTable]:
    """Prefix ids with their table's name, if they clash only because they are in two tables."""
    ids = pa.chunked_array([chunk for part in parts for chunk in part.table["id"].chunks], TEXT)
    if len(parts) == 1 or pc.count_distinct(ids).as_py() == len(ids):
        return parts
    in_one_folder = len({file.path.parent for file in files}) == 1
    if in_one_folder and not any("id" in part.roles.values() for part in parts):
        return parts  # these are the same files, in two splits
    renamed = []
    for part, file in zip(parts, files, strict=True):
        prefix = pa.scalar(file.name.removesuffix("/metadata"), TEXT)
        ids = join_texts([pa.repeat(prefix, len(part)), part.table["id"]], "/", len(part))
        renamed.append(part.with_column("id", ids))
    return renamed
