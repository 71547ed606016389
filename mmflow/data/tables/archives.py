"""WebDataset archives: tar files in which the files of one example share a name.

    000017.jpg  000017.cls  000017.txt  000017.json  000017.left.png

Media goes in a column named after its modality, or after the word before its suffix: `left`.
"""

import json
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.embedded import Embedded, open_archive
from mmflow.data.example import SUFFIXES
from mmflow.data.tables.json_rows import Record, table_of
from mmflow.data.tables.table import Table, column_key, objects

_TEXT_COLUMNS = {".txt": "text", ".text": "text", ".cls": "label", ".cls2": "label"}
# A video's suffixes are among those of audio too, so it comes last.
_MEDIA_COLUMNS = {".npy": "array", ".npz": "array"} | {
    suffix: modality for modality in ("audio", "image", "video") for suffix in SUFFIXES[modality]
}
_LARGEST_TEXT = 1 << 26  # bytes


def load_archive(path: Path) -> Table:
    """Read an archive as a table with a row for each example.

    An example's text files, the keys of its JSON file and its media files each become a column.
    """
    records: dict[str, Record] = {}
    media: dict[str, dict[str, Embedded]] = {}
    passed_over = []
    with open_archive(path) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # which would grow without end
            file = PurePosixPath(member.name)
            if member.isdir() or file.name.startswith("."):
                continue
            stem, *words, _ = file.name.split(".") if file.suffix else (file.name, "")
            name, suffix, word = str(file.with_name(stem)), file.suffix.lower(), "_".join(words)
            if member.isfile() and suffix in _MEDIA_COLUMNS:
                column = column_key(word or _MEDIA_COLUMNS[suffix])
                records.setdefault(name, {})[column] = member.name
                embedded = Embedded(str(path), None, member.offset_data, suffix, member.size)
                media.setdefault(column, {})[name] = embedded
            elif member.isfile() and suffix in (*_TEXT_COLUMNS, ".json"):
                cells = _cells(path, archive, member, word or _TEXT_COLUMNS.get(suffix, "json"))
                # What has a file of its own comes before the same key in the JSON file.
                earlier = records.get(name, {})
                records[name] = cells | earlier if suffix == ".json" else earlier | cells
            else:
                passed_over.append(member.name)
    rows = (record | {"id": name} for name, record in records.items())
    table = table_of(path, enumerate(rows, start=1), "example")
    table.embedded = {
        key: objects(map(files.get, records), len(records)) for key, files in media.items()
    }
    table.passed_over = passed_over
    return table


def _cells(path: Path, archive: Any, member: tarfile.TarInfo, column: str) -> Record:
    try:
        if member.size > _LARGEST_TEXT:
            raise ValueError(f"it has over {_LARGEST_TEXT:,} bytes")
        value = archive.extractfile(member).read().decode("utf-8-sig")
        value = json.loads(value) if member.name.lower().endswith(".json") else value
    except (ValueError, RecursionError) as error:
        raise MmflowError(
            f"{path}: {member.name} cannot be read ({error}). Pack it again as UTF-8."
        ) from None
    return value if isinstance(value, dict) else {column: value}
