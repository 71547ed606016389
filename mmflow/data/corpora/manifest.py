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

import numpy as np
import pydantic

from mmflow.core.buckets import SCHEME, locate
from mmflow.core.errors import MmflowError, suggest
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.example import SPLIT_NAMES, BadMedia, Example, Split
from mmflow.data.features.series import parse_numbers
from mmflow.data.tables import column_key, read_table

_ANY_MEDIA = ["media", "path", "file", "filename", "file_name"]
# Each role, and the column names that fill it when `columns` does not. Earlier names win.
_COLUMNS = {
    "audio": ["audio", "audio_filepath", "audio_path", "wav", *_ANY_MEDIA, "video"],
    "image": ["image", "image_path", *_ANY_MEDIA],
    "video": ["video", "video_path", *_ANY_MEDIA],
    "series": ["series", "values"],
    "text": ["text", "sentence", "transcript", "transcription", "caption"],
    "label": ["label", "class", "labels"],
    "tags": ["tags"],
    "anomaly": ["anomaly", "anomalous"],
    "group": ["group", "speaker", "speaker_id", "client_id"],
    "split": ["split"],
    "id": ["id"],
    "offset": ["offset"],
    "duration": ["duration"],
}
_ANSWERS = {
    "": None,
    **dict.fromkeys(["true", "yes", "1"], True),
    **dict.fromkeys(["false", "no", "0"], False),
}
_FILES = ("audio", "image", "video")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")


class Manifest(Reader):
    columns: dict[str, str] = {}  # role: the table's own name for it
    media_root: str | None = None  # relative to the table's folder
    label_separator: str | None = pydantic.Field(default=None, min_length=1)  # for several labels

    @pydantic.field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        for role in columns:
            if role not in _COLUMNS and role != "media":
                raise ValueError(f"unknown key {role!r}. {suggest(role, _COLUMNS)}")
        named = {role: name for role, name in columns.items() if role != "media"}
        return (dict.fromkeys(_FILES, columns["media"]) if "media" in columns else {}) | named

    def examples(self, path: Path) -> Iterator[Example]:
        if not path.is_dir():
            yield from self._table(path, None)
            return
        tables = [f for f in sorted(path.glob("[!.]*")) if f.suffix.lower() in _TABLE_SUFFIXES]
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
        unwanted = {*_FILES, "series"} - {*self.modalities}
        names = {role: group for role, group in names.items() if role not in unwanted}
        roles_of = functools.cache(functools.partial(self._roles, file, names))
        root = _below(file.parent, self.media_root or "")
        roots = [root, root / "clips"] if (root / "clips").is_dir() else [root]
        rows = read_table(file, [name for group in names.values() for name in group])
        for count, (number, row) in enumerate(rows, start=1):
            cells = {role: row[key] for role, key in roles_of(tuple(row)).items()}
            try:
                example = self._example(cells, roots, f"{file.stem}:{count:07}")
            except BadMedia as fault:
                raise MmflowError(f"{file}, line {number} {fault}.") from None
            example.split = example.split or file_split
            yield example

    def _roles(
        self, file: Path, names: dict[str, list[str]], header: tuple[str, ...]
    ) -> dict[str, str]:
        roles = {}
        for role, candidates in names.items():
            if present := [name for name in candidates if name in header]:
                roles[role] = present[0]
            elif role in self.columns or role in self.modalities:
                raise MmflowError(
                    f"{file} has no column {candidates[0]!r}. Name the right one with `columns: "
                    f"{{{role}: NAME}}`, or change `features`. {suggest(candidates[0], header)}"
                )
        return roles

    def _example(self, cells: dict[str, Any], roots: list[Path], row_name: str) -> Example:
        example = Example(
            id=_text(cells.get("id")) or "",
            text=_text(cells.get("text")),
            group=_text(cells.get("group")) or None,
            split=_split(_text(cells.get("split"))),
        )
        files = []
        for role in filter(cells.__contains__, _FILES):
            if not (name := _text(cells[role])):
                raise BadMedia(f"names no {role} file. Fill it in, or delete the row")
            files.append(name := name.replace("\\", "/"))
            places = [_below(root, name) for root in roots]
            example.media[role] = next((p for p in places[:-1] if p.exists()), places[-1])
        if "video" in example.media:
            example.anomaly = _yes_or_no(cells.get("anomaly"))
        if "series" in cells:
            example.media["series"] = _series(cells["series"])
        # NeMo gives every row a duration, often rounded; it only cuts when there is an offset.
        if (start := _seconds(cells.get("offset"))) is not None and files:
            if "video" in example.media:
                raise BadMedia("has an offset, and only audio can be cut. Cut the video first")
            example.span = (start, _seconds(cells.get("duration")))
            files[-1] += f"@{start}"
        example.id = example.id or "+".join(dict.fromkeys(files)) or row_name

        label = cells.get("label")
        if isinstance(label, list) or (self.label_separator and "label" in cells):
            example.labels = sorted(set(filter(None, _items(label, self.label_separator))))
        else:
            example.label = _text(label) or None
        # Elsewhere a column of that name holds keywords, and is none of our business.
        if cells.get("tags") and not (files or "label" in cells):
            if isinstance(words := cells.get("text"), str):
                words = words.split()
            example.tags = _items(cells["tags"], None)
            if len(example.tags) != len(words or ()):
                raise BadMedia("has not as many tags as words. Put spaces between both")
        return example


def _below(root: Path, name: str) -> Path:
    name = os.path.expanduser(name)
    try:
        return locate(name) if name.startswith(("/", SCHEME)) else root / name
    except ValueError as error:
        raise BadMedia(f"names a file wrongly: {error}".rstrip(".")) from None


def _text(value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise BadMedia(f"holds {str(value)[:60]}, which should be text or a number")
    return None if value is None else str(value).strip()


def _items(value: Any, separator: str | None) -> list[str]:
    items = value if isinstance(value, list) else (_text(value) or "").split(separator)
    return [_text(item) or "" for item in items]


def _series(value: Any) -> np.ndarray:
    return parse_numbers(" ".join(map(str, value)) if isinstance(value, list) else str(value))


def _split(name: str | None) -> Split | None:
    if name and not split_named_in(name):
        raise BadMedia(f"has {name!r}, which is no split. {suggest(name, SPLIT_NAMES)}".rstrip("."))
    return split_named_in(name or "")


def _yes_or_no(value: Any) -> bool | None:
    if (text := (_text(value) or "").lower()) not in _ANSWERS:
        raise BadMedia(f"has {text!r} under `anomaly`. Write true or false")
    return _ANSWERS[text]


def _seconds(value: Any) -> float | None:
    if not (text := _text(value)):
        return None
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise BadMedia(f"has {text!r}, which is no time. Write seconds with a point, as in 1.5")
