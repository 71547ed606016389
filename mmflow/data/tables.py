"""Rows of CSV, TSV and JSON Lines files, as people and spreadsheets save them."""

import csv
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines, read_lines

Row = tuple[int, dict[str, Any]]  # line number, and values by column key

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 20  # lines
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def column_key(name: str) -> str:
    """`Audio Path`, `audio-path` and `audio_path` are one column."""
    return "_".join(name.lower().replace("-", " ").split())


def read_table(path: Path, expected: Collection[str]) -> Iterator[Row]:
    """The rows of a table. Its header is the early line that names most of `expected`."""
    first = next(numbered_lines(path), (0, ""))[1]
    if first.startswith("{") or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json_rows(path)
    return _separated_rows(path, expected)


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in numbered_lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise MmflowError(
                f"{path}, line {number} is not a JSON object. Save the file as JSON Lines: "
                "one whole {...} on each line, with no list around them."
            )
        yield number, {column_key(key): value for key, value in record.items()}


def _separated_rows(path: Path, expected: Collection[str]) -> Iterator[Row]:
    header_line, separator, header = _find_header(path, expected)
    for key in header:
        if key in expected and header.count(key) > 1:
            raise MmflowError(f"{path}, line {header_line}: two columns are {key!r}. Rename one.")
    lines = itertools.islice(read_lines(path), header_line, None)
    # Common Voice leaves quotes unbalanced in its TSV files, so there a row is always one line.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    previous_end = header_line
    try:
        for cells in reader:
            number, previous_end = previous_end + 1, header_line + reader.line_num
            cells = [_unquoted(cell) if separator == "\t" else cell.strip() for cell in cells]
            if not any(cells) or _is_header(cells, header):
                continue
            swallowed = previous_end > number and _swallowed_rows(cells, separator, len(header))
            if swallowed or any(cells[len(header) :]):
                raise MmflowError(
                    f"{path}, line {number} does not fit the header's {len(header)} columns. Put "
                    f'a value that holds {separator!r} in "quotes", and close every quote.'
                )
            yield number, dict(itertools.zip_longest(header, cells[: len(header)]))
    except csv.Error as error:
        raise MmflowError(
            f"{path}, line {previous_end + 1}: {error}. Look there for a quote that is not closed."
        ) from None


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell := cell.strip())
    return quoted[1].replace('""', '"').strip() if quoted else cell


def _is_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return column_key(cells[0]) == header[0] and list(map(column_key, cells)) == header


def _swallowed_rows(cells: list[str], separator: str, width: int) -> bool:
    """Whether a cell holds what look like whole rows, as it does after a stray opening quote."""
    later_lines = (line for cell in cells if "\n" in cell for line in cell.split("\n")[1:])
    looks_like_row = re.compile(rf"\S*[^\s{separator}]{re.escape(separator)}\S|.*\.\w{{3,4}}\b")
    return any(
        line.count(separator) >= width - 1 and looks_like_row.match(line) for line in later_lines
    )


def _find_header(path: Path, expected: Collection[str]) -> tuple[int, str, list[str]]:
    best, most = (0, "", [""]), 0
    for number, line in itertools.islice(numbered_lines(path), _HEADER_WITHIN):
        raw = next(itertools.islice(read_lines(path), number - 1, None))[:10_000]
        for separator in _SEPARATORS if "\0" not in line else "":
            cells = next(csv.reader([raw], delimiter=separator, skipinitialspace=True))
            header = [column_key(cell) for cell in cells]
            if (known := len(set(header).intersection(expected))) > most:
                best, most = (number, separator, header), known
    if not most:
        raise MmflowError(
            f"{path} has no header in its first {_HEADER_WITHIN} lines. Save it as UTF-8 with a "
            f"line that names the columns ({', '.join(expected)}), or map yours under `columns`."
        )
    return best
