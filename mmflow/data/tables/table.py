"""A table's columns, and reading their cells as text, numbers or lists."""

import ast
import fnmatch
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.example import BadMedia

TEXT = pa.large_string()
# How spreadsheets, R, pandas and Weka write a gap among numbers.
_GAPS = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"], TEXT)
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_THOUSANDS = r"^-?[1-9]\d{0,2},\d{3}$"


def column_key(name: str) -> str:
    """Normalize a column's name, so that `Audio Path` and `audio-path` both become `audio_path`."""
    return "_".join(name.lower().replace("-", " ").split())


def matching(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the names that match any of the patterns, such as `AU*`, in the order of `names`."""
    keys = list(map(column_key, patterns))
    return [name for name in names if any(name == k or fnmatch.fnmatchcase(name, k) for k in keys)]


def objects(values: Iterable[Any], count: int) -> np.ndarray:
    """Return an object array of shape (count,), even if the values are arrays themselves."""
    return np.fromiter(values, object, count)


def join_texts(columns: list[Any], separator: str, size: int) -> pa.Array:
    """Join text columns of `size` rows, row by row.

    Nulls are left out, and a row that has only nulls gives null.
    """
    joined, mark = pa.nulls(size, TEXT), pa.scalar(separator, TEXT)
    for number, column in enumerate(columns):
        if number == 0:
            joined = column
        else:
            both = pc.binary_join_element_wise(joined, column, mark)
            joined = pc.coalesce(both, joined, column)
    return joined


@dataclass
class Table:
    """The rows of one file, with their line numbers for error messages."""

    path: Path
    cells: pa.Table  # by `column_key`. Most formats give only text, with lists as JSON
    lines: np.ndarray  # each row's number, for messages
    unit: str = "line"  # what those numbers count
    # For each column of files that lie inside the table's own file: an `Embedded` or None a row.
    embedded: dict[str, np.ndarray] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)  # an archive's files of no known kind

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        """The names of the columns, as `column_key` normalizes them."""
        return self.cells.column_names

    def place(self, row: int) -> str:
        """Return a row's location for an error message, as in "clips.csv, line 12"."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def require(self, name: str, fix: str) -> str:
        """Return the key of a column that the user named. If it is absent, raise with the `fix`."""
        if (key := column_key(name)) not in self.names:
            raise MmflowError(
                f"{self.path} has no column {key!r}. {fix} {suggest(key, self.names)}"
            )
        return key

    def with_column(self, name: str, values: pa.Array | pa.ChunkedArray) -> Self:
        """Return a copy with one more column."""
        return replace(self, cells=self.cells.append_column(name, values))

    def texts(self, name: str) -> pa.Array:
        """Return a column as text without surrounding spaces. An absent cell is null."""
        column = self.cells[name].combine_chunks()
        if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            column = pa.array(list(map(as_text, column.to_pylist())), TEXT)
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        return pc.utf8_trim_whitespace(column.cast(TEXT))

    def filled(self, name: str) -> pa.Array:
        """Return a column as `texts` does, but with null for an empty cell too."""
        texts = self.texts(name)
        return pc.if_else(pc.equal(texts, ""), None, texts)

    def converted(self, name: str, convert: Callable[[str], Any]) -> np.ndarray:
        """Convert each cell's text with a function.

        Args:
            name: The column.
            convert: Called once for each distinct text. If it raises `BadMedia`, that becomes an
                `MmflowError` which names the row.

        Returns:
            An object array of shape (rows,), with None for an empty cell.
        """
        encoded = self.filled(name).dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        codes = encoded.indices.fill_null(len(distinct)).to_numpy()
        values: list[Any] = []
        try:
            for text in distinct:
                values.append(convert(text))
        except BadMedia as fault:
            row = int(np.argmax(codes == len(values)))
            raise MmflowError(f"{self.place(row)} {fault}.") from None
        return objects([*values, None], len(values) + 1)[codes]

    def numbers(self, name: str, fix: str = "Write a number, or leave it empty") -> np.ndarray:
        """Return a column as float64, with NaN for its gaps. Decimal commas are accepted.

        Args:
            name: The column.
            fix: The advice in the error for a cell that is not a number.
        """
        column = self.cells[name]
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy()
        written = self.texts(name)
        texts = pc.replace_substring(pc.utf8_lower(written), "\u2212", "-")
        texts = pc.if_else(pc.is_in(texts, _GAPS), None, texts)
        has_comma = pc.match_substring(texts, ",")
        if pc.any(has_comma).as_py():
            commas = texts.filter(has_comma)
            has_points = pc.any(pc.match_substring(texts, ".")).as_py()
            if has_points or pc.all(pc.match_substring_regex(commas, _THOUSANDS)).as_py():
                self.refuse(name, has_comma, "has a comma that may mark thousands. Use a point")
            texts = pc.replace_substring(texts, ",", ".")
        for word, digit in ("true", "1"), ("false", "0"):
            texts = pc.if_else(pc.equal(texts, word), pa.scalar(digit, TEXT), texts)
        is_number = pc.match_substring_regex(texts, _NUMBER)
        self.refuse(name, pc.invert(is_number), f"is no number. {fix}")
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def refuse(self, name: str, is_bad: pa.Array | np.ndarray, cause: str) -> None:
        """Raise for the first bad cell of a column, if there is one.

        Args:
            name: The column.
            is_bad: A boolean for each row.
            cause: The end of the message, which follows the word "which", as in "is no number".
        """
        if (row := pc.index(pa.array(is_bad), True).as_py()) >= 0:
            value = self.texts(name)[row].as_py() or ""
            raise MmflowError(f"{self.place(row)} has {value[:60]!r} under {name}, which {cause}.")


def as_text(value: Any) -> str | None:
    """Convert a cell of any type to text. A list or a dict becomes JSON, and NaN becomes None."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value != value else str(value)  # NaN is how pandas writes a gap


def as_list(text: str) -> list[Any] | None:
    """Parse a list as JSON or Python writes it, or return None if the text is not one."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    for parse in json.loads, ast.literal_eval:
        try:
            return list(parse(text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None
