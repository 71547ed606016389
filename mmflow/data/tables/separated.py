"""CSV and TSV files, plain lists and spreadsheets, as people save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import read_lines
from mmflow.data.tables.table import TEXT, Table, column_key, matching

_Row = tuple[int, list[str]]  # a line's number, and its cells

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 20  # lines that are not blank
_LONGEST_HEADER = 1 << 20  # characters; openSMILE's has 6,373 columns
_LONGEST_CELL = 1 << 26  # characters
_CELLS_AT_ONCE = 1 << 16
_QUOTED = r'^"((?:[^"]|"")*)"$'


@dataclass(frozen=True)
class Header:
    """Hints for finding the names of a table's columns."""

    expected: Sequence[str]  # names or patterns. The early line with most of them is the header
    given: Sequence[str] | None = None  # the names, for a table that has no header
    # A list whose lines begin with a file of one of these kinds needs no header.
    suffixes: Sequence[str] = ()


def load_separated(path: Path, header: Header) -> Table:
    """Read a text file whose cells are separated by commas, semicolons, tabs or bars.

    The separator and the header line are detected from the first lines.
    """
    csv.field_size_limit(_LONGEST_CELL)
    filled = ((n, line) for n, line in enumerate(read_lines(path), start=1) if line.strip())
    early = [(n, line[:_LONGEST_HEADER]) for n, line in itertools.islice(filled, _HEADER_WITHIN)]
    early = [(number, line) for number, line in early if "\0" not in line]
    if early and header.given:
        return _without_header(path, early[0][1], list(map(column_key, header.given)))
    if early and header.suffixes and _file_pattern(header.suffixes).match(early[0][1]):
        return _list_of_files(path, header.suffixes)
    candidates = [
        (number, mark, _split(line, mark)) for number, line in early for mark in _SEPARATORS
    ]
    best = _find_header(path, [cells for _, _, cells in candidates], header)
    number, separator, names = candidates[best]
    rows = _rows(path, number, separator, len(names))
    return _table(path, names, rows, header, quoted=separator == "\t")


def load_spreadsheet(path: Path, header: Header, sheet: str | None) -> Table:
    """Read a sheet of an Excel or OpenDocument file. `sheet` is needed if several have cells."""
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise MmflowError(
            f"{path} is no Excel or OpenDocument file ({error}). Save it again."
        ) from None
    filled = [name for name, worksheet in sheets.items() if worksheet.height] or list(sheets)
    if sheet not in sheets and (sheet or len(filled) != 1):
        raise MmflowError(
            f"{path}: name the sheet to read with `sheet`. {suggest(sheet or '', filled)}"
        )
    values = sheets[sheet or filled[0]].to_python(skip_empty_area=False)
    rows = [(number, list(map(_cell_text, row))) for number, row in enumerate(values, start=1)]
    rows = [row for row in rows if any(row[1])]
    if header.given:
        names, start = list(map(column_key, header.given)), 0
    else:
        early = [cells for _, cells in rows[:_HEADER_WITHIN]]
        header_index = _find_header(path, early, header)
        names, start = early[header_index], header_index + 1
    fitted = ((n, _fit_to_width(path, n, cells, len(names), ",")) for n, cells in rows[start:])
    table = _table(path, names, fitted, header)
    table.unit = "row"
    return table


def _cell_text(value: object) -> str:
    """Return a spreadsheet's cell as it was typed, although the file stores 3 as 3.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _find_header(path: Path, lines: list[list[str]], header: Header) -> int:
    """Return the index of the first line that names the most expected columns."""
    patterns = [
        name for name in header.expected if "*" in name.strip("*") or name.strip("*") != name
    ]
    names = set(map(column_key, header.expected))
    specific = [pattern for pattern in patterns if pattern != "*"]

    def score(cells: list[str]) -> int:
        keys = set(map(column_key, cells))
        return len(names & keys) + len(matching(specific, keys))

    scores = list(map(score, lines))
    if not any(scores) and "*" in patterns:  # any names will do, so take the widest line
        scores = list(map(len, lines))
    if not any(scores):
        raise MmflowError(
            f"{path} has no header in its first {_HEADER_WITHIN} lines. Add a line that names its "
            f"columns, such as {', '.join(header.expected[:2])}. In a manifest, you can also say "
            "what your own names mean with `columns`, or list them with `header`."
        )
    return scores.index(max(scores))


def _file_pattern(suffixes: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern whose groups are a line's leading file name, a separator and the rest."""
    endings = "|".join(map(re.escape, suffixes))
    return re.compile(rf'\s*"?([^\t,;|"]+?(?:{endings}))"?(?:\s*([\s,;|])\s*(.*?))?\s*$', re.I)


def _list_of_files(path: Path, suffixes: Sequence[str]) -> Table:
    """Read a list without a header, in which each line has a file and its label or text."""
    pattern, rows = _file_pattern(suffixes), []
    for number, line in enumerate(read_lines(path), start=1):
        if not line.strip(f" \n{_SEPARATORS}"):
            continue
        match = pattern.match(line)
        rest: list[str] = []
        if match:
            rest = _split(match[3], match[2]) if match[3] and match[2] != " " else [match[3]]
        if not match or not rest or any(rest[1:]):
            raise MmflowError(
                f"{path} has no header, and line {number} is not just a file with its label or "
                "text. Name its columns, as in `header: [audio, speaker, text]`."
            )
        rows.append((number, [match[1], rest[0] or ""]))
    table = _table(path, ["file", "text"], iter(rows), Header(()))
    if not any(" " in text for _, (_, text) in rows):  # single words can be either
        table = table.with_column("label", table.cells["text"])
    return table


def _without_header(path: Path, first_line: str, names: list[str]) -> Table:
    fits = (mark for mark in _SEPARATORS if len(_split(first_line, mark)) == len(names))
    if separator := next(fits, None):
        rows = _rows(path, 0, separator, len(names))
        return _table(path, names, rows, Header(names), quoted=separator == "\t")
    spaced = (line.split(maxsplit=len(names) - 1) for line in read_lines(path))
    rows = (
        (n, _fit_to_width(path, n, cells, len(names), " "))
        for n, cells in enumerate(spaced, start=1)
    )
    return _table(path, names, rows, Header(names))


def _rows(path: Path, header_line: int, separator: str, width: int) -> Iterator[_Row]:
    """Yield the rows after the header, each with `width` cells."""
    line = ""

    def lines() -> Iterator[str]:
        nonlocal line
        for line in itertools.islice(read_lines(path), header_line, None):  # noqa: UP028
            yield line

    # Common Voice leaves quotes unbalanced in its TSV files, so there a row is always one line.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    end = header_line
    while True:
        try:
            for cells in reader:
                number, end = end + 1, header_line + reader.line_num
                if end > number and _holds_rows(cells, separator, width):
                    raise _width_error(path, number, width, separator)
                if len(cells) != width:
                    cells = _fit_to_width(path, number, cells, width, separator)
                yield number, cells
            return
        except csv.Error as error:
            number, end = end + 1, header_line + reader.line_num
            # Text after a closing quote is harmless, unless the quote opened on an earlier line.
            if end > number or "expected after" not in str(error):
                raise _width_error(path, number, width, separator) from None
            yield number, _fit_to_width(path, number, _split(line, separator), width, separator)


def _fit_to_width(
    path: Path, number: int, cells: list[str], width: int, separator: str
) -> list[str]:
    """Pad or trim a row's empty last cells, which editors drop and spreadsheets add."""
    if any(cell.strip() for cell in cells[width:]):
        raise _width_error(path, number, width, separator)
    return cells[:width] + [""] * (width - len(cells))


def _width_error(path: Path, number: int, width: int, separator: str) -> MmflowError:
    return MmflowError(
        f"{path}, line {number} does not fit the header's {width} columns. Put a value that holds "
        f'{separator!r} in "quotes", and close every quote.'
    )


def _holds_rows(cells: list[str], separator: str, width: int) -> bool:
    """Whether a cell holds what look like whole rows, as it does after a stray opening quote."""
    later_lines = (line for cell in cells if "\n" in cell for line in cell.split("\n")[1:])
    looks_like_row = re.compile(rf"\S*[^\s{separator}]{re.escape(separator)}\S|.*\.\w{{3,4}}\b")
    return any(
        line.count(separator) >= width - 1 and looks_like_row.match(line) for line in later_lines
    )


def _table(
    path: Path, names: list[str], rows: Iterator[_Row], header: Header, quoted: bool = False
) -> Table:
    """Build a table from rows. `quoted` says that the cells still have any quotes around them."""
    keys = _distinct_keys(path, names, header)
    batches, lines = [], [np.zeros(0, np.int64)]
    for batch in itertools.batched(rows, 1 + _CELLS_AT_ONCE // len(keys)):
        numbers, cells = zip(*batch, strict=True)
        lines.append(np.array(numbers))
        batches.append(pa.array(list(itertools.chain.from_iterable(cells)), TEXT))
    all_cells = _cleaned(pa.concat_arrays([pa.array([], TEXT), *batches]), quoted)
    del batches
    is_empty = pc.equal(all_cells, "").to_numpy(zero_copy_only=False).reshape(-1, len(keys))
    # Three backticks close a table that was copied from a Markdown page.
    first_cells = all_cells.take(np.arange(0, len(all_cells), len(keys)))
    is_fence = pc.equal(first_cells, "```").to_numpy(zero_copy_only=False)
    is_blank = is_empty[:, 1:].all(axis=1) & (is_empty[:, 0] | is_fence)
    kept = np.flatnonzero(~is_blank & ~_repeats_header(all_cells, names))
    # A column with neither a name nor a value is left by a separator at each line's end.
    indices = [n for n, name in enumerate(names) if name.strip() or not is_empty[:, n].all()]
    columns = {keys[index]: all_cells.take(kept * len(keys) + index) for index in indices}
    return Table(path, pa.table(columns), np.concatenate(lines)[kept])


def _distinct_keys(path: Path, names: Iterable[str], header: Header) -> list[str]:
    keys: dict[str, None] = {}
    for number, key in enumerate(map(column_key, names), start=1):
        if key in keys and key in header.expected:
            raise MmflowError(f"{path}: two columns are {key!r}. Rename one.")
        if key in keys or not key:
            key = f"{key or 'column'}_{number}"
        keys[key] = None
    return list(keys)


def _cleaned(cells: pa.Array, quoted: bool) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    if quoted and pc.any(pc.starts_with(cells, '"')).as_py():
        inner = pc.replace_substring(pc.replace_substring_regex(cells, _QUOTED, r"\1"), '""', '"')
        is_quoted = pc.match_substring_regex(cells, _QUOTED)
        cells = pc.if_else(is_quoted, pc.utf8_trim_whitespace(inner), cells)
    return cells


def _repeats_header(cells: pa.Array, names: list[str]) -> np.ndarray:
    """Which rows are the header again, as in files that were joined end to end."""
    width, keys = len(names), list(map(column_key, names))
    first = pc.utf8_ltrim(cells.take(np.arange(0, len(cells), width)), "\ufeff")
    starts_alike = pc.equal(pc.utf8_lower(first), names[0].strip().lower())
    is_header = starts_alike.to_numpy(zero_copy_only=False).copy()
    for row in np.flatnonzero(is_header):
        others = cells[row * width + 1 : (row + 1) * width].to_pylist()
        is_header[row] = list(map(column_key, others)) == keys[1:]
    return is_header
