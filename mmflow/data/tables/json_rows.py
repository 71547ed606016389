"""Tables in JSON: one object a line, a list of objects, or an object of them by id."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines, read_text
from mmflow.data.tables.table import TEXT, Table, as_text, column_key

Record = dict[str, Any]

_LARGEST_DOCUMENT = 500_000_000  # bytes; it is parsed whole, which takes several times as many
_ROWS_AT_ONCE = 10_000


def load_json(path: Path) -> Table:
    """Read a JSON or JSON Lines file as a table of text."""
    unit = "line" if _is_json_lines(path) else "item"
    return table_of(path, json_records(path), unit)


def json_records(path: Path) -> Iterator[tuple[int, Record]]:
    """Yield each object with its line number, or with its position from 1 in a JSON document."""
    if not _is_json_lines(path):
        yield from enumerate(_document_records(path), start=1)
        return
    for number, line in numbered_lines(path):
        if not isinstance(record := _parsed(line), dict):
            raise MmflowError(
                f"{path}, line {number} is not a JSON object. Put one whole {{...}} on each line."
            )
        yield number, record


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_json_lines(path: Path) -> bool:
    lines = [line for _, line in itertools.islice(numbered_lines(path), 2)]
    if not lines or ".jsonl" in path.name.lower():
        return not (lines and lines[0].startswith("["))
    first = _parsed(lines[0]) if lines[0].startswith("{") else None
    if not isinstance(first, dict):
        return False
    return len(lines) > 1 or _records_in(first) is None


def _document_records(path: Path) -> list[Record]:
    if path.stat().st_size > _LARGEST_DOCUMENT:
        raise MmflowError(
            f"{path} is one JSON document of over {_LARGEST_DOCUMENT / 1e6:g} MB. Save it as JSON "
            "Lines, with one object on each line."
        )
    try:
        records = _records_in(json.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "Too deeply nested")
        raise MmflowError(f"{path}, line {line} is not valid JSON ({cause}). Mend it.") from None
    if records is None:
        raise MmflowError(
            f"{path} holds no table. Give a list of objects, an object of them by id, or one "
            "object on each line."
        )
    return records


def _records_in(document: Any) -> list[Record] | None:
    if isinstance(document, dict) and len(document) == 1:  # as in {"data": [...]}
        (inner,) = document.values()
        document = inner if isinstance(inner, list) else document
    if isinstance(document, list):
        return document if all(isinstance(item, dict) for item in document) else None
    if isinstance(document, dict) and all(isinstance(value, dict) for value in document.values()):
        return [{"id": name} | record for name, record in document.items()]  # SpeechBrain's form
    return None


def table_of(path: Path, records: Iterable[tuple[int, Record]], unit: str) -> Table:
    """Build a table of text from records, with a column for every key that any of them has.

    Args:
        path: The file that the records come from.
        records: Pairs of a number, for error messages, and a record.
        unit: What those numbers count, such as "line".
    """
    parts, lines = [], []
    for batch in itertools.batched(records, _ROWS_AT_ONCE):
        lines += [number for number, _ in batch]
        columns: dict[str, list[str | None]] = {}
        keys: dict[str, list[str | None]] = {}  # the same lists, by their names as written
        for row, (_, record) in enumerate(batch):
            for name, value in _flattened(record):
                if name not in keys:
                    keys[name] = columns.setdefault(column_key(name), [None] * len(batch))
                keys[name][row] = value if type(value) is str else as_text(value)
        try:
            arrays = {name: pa.array(values, TEXT) for name, values in columns.items()}
        except UnicodeError:
            raise MmflowError(f"{path} has a \\u escape that is no character. Mend it.") from None
        parts.append(pa.table(arrays or {"id": pa.nulls(len(batch), TEXT)}))
    cells = pa.concat_tables(parts, promote_options="default") if parts else pa.table({})
    return Table(path, cells, np.array(lines, np.int64), unit)


def _flattened(record: Record) -> Iterator[tuple[str, Any]]:
    """Yield a record's cells, unpacking SpeechBrain's `file` and Hugging Face's `path` objects."""
    for name, value in record.items():
        if type(value) is dict and "file" in value:
            yield name, value["file"]
            yield from ((f"{key}_sample", value[key]) for key in ("start", "stop") if key in value)
        elif type(value) is dict and "path" in value:
            yield name, value["path"]
        else:
            yield name, value
