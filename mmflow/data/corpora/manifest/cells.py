"""The cells that say what a row is: its text, its target, its group and its split."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import suggest
from mmflow.data.corpora import split_named_in
from mmflow.data.corpora.manifest.discovery import TableFile
from mmflow.data.corpora.manifest.inputs import read_text
from mmflow.data.corpora.manifest.roles import Roles
from mmflow.data.example import SPLIT_NAMES, BadMedia
from mmflow.data.example_table import COLUMNS
from mmflow.data.questions import Question
from mmflow.data.tables import Table
from mmflow.data.tables.table import TEXT, as_list, as_text

_ANSWERS = {
    **dict.fromkeys(["true", "yes", "1", "1.0"], True),
    **dict.fromkeys(["false", "no", "0", "0.0"], False),
}


def read_fields(
    table: Table, roles: Roles, file: TableFile, files: pa.Array | None, separator: str | None
) -> dict[str, Any]:
    """Read the columns of the listing that a table fills, except those of segments.

    Args:
        table: The table.
        roles: The roles of its columns.
        file: The table's file, whose name can give the split.
        files: The name of each row's first file, whose folder can give the split too.
        separator: The text between several labels in a cell.

    Returns:
        An Arrow array for each column, by its name in `COLUMNS`.
    """
    names = {role: keys[0] for role, keys in roles.columns.items()}
    columns: dict[str, Any] = {
        role: table.filled(names[role]) for role in names.keys() & {"id", "group"}
    }
    columns |= _splits(table, names.get("split"), file, files)
    if "text" in names:
        columns["text"] = read_text(table, roles.columns["text"])
    if "label" in names:
        columns |= _labels(table, roles.columns["label"], separator)
    if "target" in names:
        columns["targets"] = _targets(table, roles.columns["target"])
    if "anomaly" in names:
        columns["anomaly"] = pa.array(table.converted(names["anomaly"], _yes_or_no), pa.bool_())
    if "tags" in names:
        tag_lists = table.converted(names["tags"], lambda text: _items(text, None))
        tags = pa.array(tag_lists, COLUMNS["tags"])
        texts = (
            columns["text"].fill_null("").to_pylist() if "text" in columns else [""] * len(table)
        )
        counts = pa.array([len(text.split()) for text in texts])
        cause = "are not as many tags as there are words. Put spaces between both"
        table.refuse(names["tags"], pc.not_equal(pc.list_value_length(tags), counts), cause)
        columns["tags"] = tags
    return columns


def _splits(
    table: Table, column: str | None, file: TableFile, files: pa.Array | None
) -> dict[str, pa.Array]:
    """A row's split comes from its own cell, or else from the name of its table or its folder."""
    subsets = pa.repeat(pa.scalar(file.subset, TEXT), len(table))
    splits = pa.repeat(pa.scalar(file.split, TEXT), len(table))
    if column:
        splits = pc.coalesce(pa.array(table.converted(column, _split), TEXT), splits)
        subsets = pc.coalesce(pc.utf8_lower(table.filled(column)), subsets)
    elif files is not None and file.is_hugging_face_metadata and not file.split:
        folders = pc.replace_substring_regex(files, "/?[^/]*$", "").dictionary_encode()
        named = [
            next((part for part in folder.split("/") if part.lower() in SPLIT_NAMES), None)
            for folder in folders.dictionary.to_pylist()
        ]
        subsets = pa.array(named, TEXT).take(folders.indices)
        folder_splits = [name and split_named_in(name) for name in named]
        splits = pa.array(folder_splits, TEXT).take(folders.indices)
    return {"split": splits, "subset": subsets}


def _split(name: str) -> str:
    if not (split := split_named_in(name)):
        fix = "For the numbers of folds, set `columns: {split: null}` and `split: {column: NAME}`."
        fix = fix if name.isdecimal() else suggest(name, SPLIT_NAMES)
        raise BadMedia(f"has {name!r}, which is no split. {fix}".rstrip("."))
    return split


def _labels(table: Table, names: list[str], separator: str | None) -> dict[str, pa.Array]:
    """Read `label`, or else `labels` if cells hold lists or each class has a yes-or-no column."""
    if len(names) > 1:
        marks = [table.converted(name, _yes_or_no) for name in names]
        rows = zip(*marks, strict=True)
        lists = [
            None
            if set(row) == {None}
            else sorted(n for n, yes in zip(names, row, strict=True) if yes)
            for row in rows
        ]
        return {"labels": pa.array(lists, COLUMNS["labels"])}
    labels = table.filled(names[0])
    bracketed = labels.filter(pc.starts_with(labels, "[")).unique().to_pylist()
    if not separator and all(as_list(text) is None for text in bracketed):
        return {"label": labels}
    split = table.converted(names[0], lambda text: sorted(set(_items(text, separator or "\0"))))
    return {"labels": pa.array([items or [] for items in split], COLUMNS["labels"])}


def _targets(table: Table, names: list[str]) -> pa.Array:
    """A row with a gap in all of its targets has none."""
    matrix = np.stack([table.numbers(name) for name in names], axis=1)
    offsets = np.arange(len(matrix) + 1) * len(names)
    absent = pa.array(np.isnan(matrix).all(axis=1))
    return pa.LargeListArray.from_arrays(offsets, pa.array(matrix.ravel()), mask=absent)


def _items(text: str, separator: str | None) -> list[str]:
    listed = as_list(text)
    items = text.split(separator) if listed is None else listed
    return [stripped for item in items if (stripped := (as_text(item) or "").strip())]


def _yes_or_no(text: str) -> bool:
    if text.lower() not in _ANSWERS:
        raise BadMedia(f"has {text!r} where yes or no is wanted. Write true or false")
    return _ANSWERS[text.lower()]


def read_questions(
    table: Table, roles: Roles, file: TableFile, images: pa.Array, separator: str | None
) -> Iterator[Question]:
    """Yield a question for each row, labelled with its most frequent answer.

    Args:
        table: The table.
        roles: The roles of its columns.
        file: The table's file, whose name can give the split and the ids.
        images: The id of each row's image.
        separator: The text between several answers in a cell.
    """
    names = {role: keys[0] for role, keys in roles.columns.items()}
    columns = read_fields(table, roles, file, images, None)
    columns["id"] = pc.coalesce(
        columns.get("id", pa.nulls(len(table), TEXT)), file.row_names(len(table))
    )
    columns |= {"image_id": images, "text": table.filled(names["question"])}
    table.refuse(names["question"], columns["text"].is_null(), "is no question. Fill it in")
    if "type" in names:
        columns["question_type"] = table.filled(names["type"])
    answers: Any = [None] * len(table)
    if "answer" in names:
        answers = table.converted(names["answer"], lambda text: _items(text, separator or "\0"))
    metadata = roles.others(table) + roles.columns.get("type", [])
    others = pa.table({name: table.texts(name) for name in metadata}).to_pylist()
    for row, cells in enumerate(pa.table(columns).to_pylist()):
        row_answers = answers[row] or []
        cells["label"] = max(row_answers, key=row_answers.count, default=None)
        yield Question(
            **cells,
            answers=row_answers if len(row_answers) > 1 else None,
            metadata=others[row] if others else None,
        )
