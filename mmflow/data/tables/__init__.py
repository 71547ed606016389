"""Tables in the formats that people have, as Arrow columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines
from mmflow.data.tables.json_rows import json_records, load_json
from mmflow.data.tables.separated import Header, load_separated, load_spreadsheet
from mmflow.data.tables.table import Table, column_key

__all__ = [
    "ARCHIVES",
    "SUFFIXES",
    "Header",
    "Table",
    "column_key",
    "load_table",
    "read_table",
    "stem_of",
]

_JSON = (".json", ".jsonl", ".ndjson")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ARCHIVES = (".tar", ".tgz", ".tar.gz")
_TEXT = (".csv", ".tsv", *_JSON)
SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), ".parquet", *_SPREADSHEETS, *ARCHIVES)
_OTHER_FORMATS = {
    ".arrow": "an Arrow file",
    ".db": "a database",
    ".feather": "a Feather file",
    ".h5": "an HDF5 file",
    ".numbers": "a Numbers document",
    ".pickle": "a pickle",
    ".pkl": "a pickle",
    ".sqlite": "a database",
    ".tfrecord": "a TFRecord file",
    ".zip": "a ZIP archive",
}


def load_table(path: Path, header: Header, sheet: str | None = None) -> Table:
    """Read a whole table. Any media embedded in it is only located, and stays in the file.

    Args:
        path: A CSV, TSV, JSON, JSON Lines, Parquet or spreadsheet file, or a WebDataset archive.
        header: How to find the names of its columns, if it is text or a spreadsheet.
        sheet: The sheet to read, if it is a spreadsheet with several.
    """
    name = path.name.lower()
    if name.endswith(".parquet"):
        from mmflow.data.tables.parquet import load_parquet

        return load_parquet(path)
    if name.endswith(ARCHIVES):
        from mmflow.data.tables.archives import load_archive

        return load_archive(path)
    if name.endswith(_SPREADSHEETS):
        return load_spreadsheet(path, header, sheet)
    if format_name := _OTHER_FORMATS.get(path.suffix.lower()):
        raise MmflowError(
            f"{path} is {format_name}, which mmflow does not read. Save its table as CSV, "
            "JSON Lines or Parquet, or unpack it."
        )
    return load_json(path) if _is_json(path) else load_separated(path, header)


def read_table(path: Path, expected: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and cells of each row of a small text or JSON table.

    The cells are keyed by `column_key`. The header of a text table is the early line that names
    most of the `expected` columns.
    """
    if _is_json(path):
        for number, record in json_records(path):
            yield number, {column_key(key): value for key, value in record.items()}
    else:
        table = load_separated(path, Header(expected))
        yield from zip(table.lines.tolist(), table.cells.to_pylist(), strict=True)


def stem_of(path: Path) -> str:
    """Return a table's name without its suffixes, such as `train` for train.tar.gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _is_json(path: Path) -> bool:
    if path.name.lower().removesuffix(".gz").endswith(_JSON):
        return True
    return next(numbered_lines(path), (0, ""))[1].startswith("{")
