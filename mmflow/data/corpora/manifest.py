"""A table with one row an example: CSV, TSV or JSON Lines. Covers Common Voice and NeMo.

    audio,text,speaker,split
    clips/a.wav,hello there,ann,train

`path` is one table, or a folder of tables whose names hold their split (`train.tsv`,
`dev_manifest.json`). Media paths are absolute, or relative to the table's folder or its `clips/`.
"""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.example import SPLIT_NAMES, Example, Split
from mmflow.data.tables import column_key, read_table

# Each role, and the column names that fill it when `columns` does not. Earlier names win.
_COLUMNS = {
    "audio": ["audio", "audio_filepath", "audio_path", "wav", "media", "path", "file", "filename"],
    "text": ["text", "sentence", "transcript", "transcription"],
    "label": ["label", "class"],
    "group": ["group", "speaker", "speaker_id", "client_id"],
    "split": ["split"],
    "id": ["id"],
    "offset": ["offset"],
    "duration": ["duration"],
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")


class Manifest(Reader):
    columns: dict[str, str] = {}  # role: the table's own name for it
    media_root: str | None = None  # relative to the table's folder

    @pydantic.field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        for role in columns:
            if role not in _COLUMNS and role != "media":
                raise ValueError(f"unknown key {role!r}. {suggest(role, _COLUMNS)}")
        return {"audio" if role == "media" else role: name for role, name in columns.items()}

    def examples(self, path: Path) -> Iterator[Example]:
        if not path.is_dir():
            yield from self._table(path, None)
            return
        tables = [file for file in sorted(path.glob("[!.]*")) if _is_table(file)]
        by_split = [file for file in tables if split_named_in(file.stem)]
        if not by_split and len(tables) != 1:
            raise MmflowError(
                f"{path} holds no table named after a split, such as train.csv. "
                "Point `path` at the manifest file itself."
            )
        for file in by_split or tables:
            yield from self._table(file, split_named_in(file.stem))

    def _table(self, file: Path, file_split: Split | None) -> Iterator[Example]:
        names = _COLUMNS | {role: [column_key(name)] for role, name in self.columns.items()}
        roles_of = functools.cache(functools.partial(self._roles, file, names))
        root = file.parent / Path(self.media_root or "").expanduser()
        clips = root / "clips" if (root / "clips").is_dir() else None
        for number, row in read_table(file, [name for group in names.values() for name in group]):
            where = f"{file}, line {number}"
            cells = {role: _cell(row[key], where) for role, key in roles_of(tuple(row)).items()}
            if not (audio := cells.get("audio")):
                raise MmflowError(f"{where} names no audio file. Fill it in, or delete the row.")
            audio = audio.replace("\\", "/")
            media = root / os.path.expanduser(audio)
            if clips and not media.exists():
                media = clips / audio
            # NeMo gives every row a duration, often rounded; it only cuts when there is an offset.
            start = _seconds(cells.get("offset"), where)
            span = None if start is None else (start, _seconds(cells.get("duration"), where))
            yield Example(
                id=cells.get("id") or (audio if start is None else f"{audio}@{start}"),
                media={"audio": media},
                text=cells.get("text"),
                label=cells.get("label") or None,
                group=cells.get("group") or None,
                split=_split(cells.get("split"), where) or file_split,
                span=span,
            )

    def _roles(
        self, file: Path, names: dict[str, list[str]], header: tuple[str, ...]
    ) -> dict[str, str]:
        roles = {}
        for role, candidates in names.items():
            if present := [name for name in candidates if name in header]:
                roles[role] = present[0]
            elif role in self.columns or role == "audio":
                raise MmflowError(
                    f"{file} has no column {candidates[0]!r}. Name the right one with "
                    f"`columns: {{{role}: NAME}}`. {suggest(candidates[0], header)}"
                )
        return roles


def _is_table(file: Path) -> bool:
    return file.suffix.lower() in _TABLE_SUFFIXES


def _cell(value: Any, where: str) -> str | None:
    if isinstance(value, list | dict):
        raise MmflowError(f"{where}: {str(value)[:60]} should be text or a number.")
    return None if value is None else str(value).strip()


def _split(name: str | None, where: str) -> Split | None:
    if not name:
        return None
    if not (split := split_named_in(name)):
        raise MmflowError(f"{where}: {name!r} is no split. {suggest(name, SPLIT_NAMES)}")
    return split


def _seconds(value: str | None, where: str) -> float | None:
    if not value:
        return None
    try:
        if 0 <= (seconds := float(value)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise MmflowError(f"{where}: {value!r} is no time. Write seconds with a point, as in 1.5.")
