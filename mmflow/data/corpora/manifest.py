"""A table with one row an example: CSV, TSV or JSON Lines. Covers Common Voice and NeMo.

    audio,text,speaker,split
    clips/a.wav,hello there,ann,train

`path` is one table, or a folder of tables whose names hold their split (`train.tsv`,
`dev_manifest.json`). Media paths are absolute, or relative to the table's folder or its `clips/`.
A table of images with `question` and `answer` columns has a row for each question.
"""

import functools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from mmflow.core.buckets import SCHEME, locate
from mmflow.core.errors import MmflowError, suggest
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.example import SPLIT_NAMES, BadMedia, Example, Split
from mmflow.data.features.series import parse_numbers
from mmflow.data.questions import Question
from mmflow.data.tables import column_key, read_table

_ANY_MEDIA = ["media", "path", "file", "filename", "file_name"]
_PEOPLE = [
    *["speaker", "spk", "talker", "participant", "subject", "patient", "actor", "signer"],
    *["person", "user"],
]
# Each role, and the column names that fill it when `columns` does not. Earlier names win.
_COLUMNS = {
    "audio": ["audio", "audio_filepath", "audio_path", "wav", *_ANY_MEDIA, "video"],
    "image": ["image", "image_path", *_ANY_MEDIA],
    "video": ["video", "video_path", *_ANY_MEDIA],
    "regions": ["regions"],
    "series": ["series", "values"],
    "question": ["question"],
    "answer": ["answer", "answers"],
    "type": ["type", "question_type", "answer_type"],
    "text": ["text", "sentence", "transcript", "transcription", "caption"],
    "label": ["label", "class", "labels"],
    "tags": ["tags"],
    "anomaly": ["anomaly", "anomalous"],
    "group": [
        *["group", "speaker", "speaker_id", "client_id", "group_id"],
        *(name + suffix for name in _PEOPLE for suffix in ("", "_id", "id", "_name")),
    ],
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
_FILES = ("audio", "image", "video", "regions")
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
        return (dict.fromkeys(_FILES[:3], columns["media"]) if "media" in columns else {}) | named

    def examples(self, path: Path) -> Iterator[Example]:
        if not self.annotations(path):
            for file in self._tables(path):
                yield from self._table(path, file, self._example)
            return
        images: dict[str, Example] = {}
        for file in self._tables(path):
            images |= {image.id: image for image in self._table(path, file, self._image)}
        yield from images.values()

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        if not {"image", "regions"}.issuperset(self.modalities):
            return {}
        named = self.columns.keys() & {"question", "answer"}
        for file in (tables := self._tables(path)):
            roles = next(self._rows(file), (0, {}))[1]
            # Beside a label, a question may be just a note on the image.
            if named or ("question" in roles and "label" not in roles):
                return {"questions": tables}
        return {}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        return self._table(path, file, self._question)

    def _tables(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        tables = [f for f in sorted(path.glob("[!.]*")) if f.suffix.lower() in _TABLE_SUFFIXES]
        by_split = [file for file in tables if split_named_in(file.stem)]
        if not by_split and len(tables) != 1:
            raise MmflowError(
                f"{path} holds no table named after a split, such as train.csv. "
                "Point `path` at the manifest file itself."
            )
        return by_split or tables

    def _rows(self, file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row's line number, and its cells by role."""
        names = _COLUMNS | {role: [column_key(name)] for role, name in self.columns.items()}
        unwanted = {*_FILES, "series"} - {*self.modalities}
        names = {role: group for role, group in names.items() if role not in unwanted}
        roles_of = functools.cache(functools.partial(self._roles, file, names))
        for number, row in read_table(file, [name for group in names.values() for name in group]):
            yield number, {role: row[key] for role, key in roles_of(tuple(row)).items()}

    def _table(self, path: Path, file: Path, convert: Callable[..., Any]) -> Iterator[Any]:
        stem = file.stem
        file_split = None if file == path else split_named_in(stem)
        root = _below(file.parent, self.media_root or "")
        roots = [root, root / "clips"] if (root / "clips").is_dir() else [root]
        for count, (number, cells) in enumerate(self._rows(file), start=1):
            try:
                example = convert(cells, roots, f"{stem}:{count:07}")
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

    def _image(self, cells: dict[str, Any], roots: list[Path], row_name: str) -> Example:
        return self._example({role: cells[role] for role in self.modalities}, roots, row_name)

    def _question(self, cells: dict[str, Any], roots: list[Path], row_name: str) -> Question:
        if not (text := _text(cells.get("question"))):
            raise BadMedia("has no question. Fill it in, or delete the row")
        answers = list(filter(None, _items(cells.get("answer"), self.label_separator or "\0")))
        return Question(
            id=_text(cells.get("id")) or row_name,
            image_id=self._image(cells, roots, row_name).id,
            text=text,
            label=max(answers, key=answers.count, default=None),
            split=_split(_text(cells.get("split"))),
            group=_text(cells.get("group")) or None,
            question_type=_text(cells.get("type")) or None,
            answers=answers if len(answers) > 1 else None,
        )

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
    if not name:
        return None
    if not (split := split_named_in(name)):
        raise BadMedia(f"has {name!r}, which is no split. {suggest(name, SPLIT_NAMES)}".rstrip("."))
    return split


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
