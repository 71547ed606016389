"""What a column holds, going by its name and its cells."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import regex

from mmflow.core.errors import MmflowError
from mmflow.core.text import UNSPACED
from mmflow.data.containers import open_container
from mmflow.data.corpora.manifest.inputs import Places, read_input
from mmflow.data.embedded import Embedded
from mmflow.data.example import SUFFIXES, BadMedia
from mmflow.data.example_table import as_path
from mmflow.data.shards import evenly_spaced
from mmflow.data.sources import InputSource
from mmflow.data.tables import Table

_SAMPLED = 500  # cells
_PROBED = 12  # files
_MOST_CATEGORIES = 20  # of several words each, beyond which they are texts
_ID_NAME = re.compile(r"(.*_)?(id|idx|uuid|guid)|index|unnamed:?_\d+|[_#]?")
_SERIAL_NAME = re.compile(r".*(id|index|key|row|no|nr|number)")  # if no two rows have the same
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}([ T].*)?")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_ARRAY = re.compile(rf"\[[\s\[]*{_NUMBER}[\s,\]].*|({_NUMBER}\s+){{3,}}{_NUMBER}", re.S | re.I)
_FILE_KINDS = ("video", "audio", "image", "array")  # a video's suffixes are among audio's too


@dataclass(frozen=True)
class Guess:
    """The modalities of a column, such as video and audio; or else why it is no input."""

    modalities: tuple[str, ...] = ()
    reason: str = ""


def numbers_in(table: Table, name: str) -> np.ndarray | None:
    """Return a column as numbers with NaN for its gaps, or None if it holds anything else."""
    try:
        return table.numbers(name)
    except MmflowError:
        return None


def sample_of(table: Table, name: str) -> list[str]:
    """Return some of a column's filled cells, from the whole length of the table."""
    cells = table.filled(name).drop_null()
    return cells.take(evenly_spaced(len(cells), _SAMPLED)).to_pylist() if len(cells) else []


def word_count(text: str) -> float:
    """Return about how many words a text has, in a script with or without spaces."""
    return len(text.split()) + len(regex.findall(UNSPACED, text)) / 2


def guess_column(table: Table, name: str) -> Guess:
    """Tell what a column holds. Raises if it names files, and none of those can be found."""
    if name in table.embedded:
        files = [file for file in table.embedded[name][:_SAMPLED] if file]
        return _guess_files([file.suffix for file in files], files)
    if not (sample := sample_of(table, name)):
        return Guess(reason="empty")
    suffixes = [os.path.splitext(cell)[1].lower() for cell in sample]
    is_link = any(cell.startswith(("http://", "https://")) for cell in sample)
    if not is_link and _file_kind(suffixes):
        files = _existing_files(table, name)
        return _guess_files(suffixes, files)
    cells = table.filled(name)
    filled, distinct = len(cells) - cells.null_count, pc.count_distinct(cells).as_py()
    if _ID_NAME.fullmatch(name):
        return Guess(reason="an id")
    if distinct == 1 and filled == len(cells):
        return Guess(reason="the same in every row")
    if (numbers := numbers_in(table, name)) is not None:
        is_serial = distinct == len(cells) > 2 and _is_serial(name, numbers)
        return Guess(reason="numbers the rows") if is_serial else Guess(("numbers",))
    if all(map(_ARRAY.fullmatch, sample)):
        return Guess(("array",))
    if all(map(_DATE.fullmatch, sample)):
        return Guess(reason="a date")
    words = float(np.mean(list(map(word_count, sample))))
    if words >= 3 and distinct > _MOST_CATEGORIES:
        return Guess(("text",))
    if distinct <= max(filled / 4, min(_MOST_CATEGORIES, filled / 2)):
        return Guess(("categories",))
    return Guess(("text",)) if words >= 1.5 else Guess(reason="different in most rows, like an id")


def _is_serial(name: str, numbers: np.ndarray) -> bool:
    """Whether numbers that all differ only count the rows, in their order or in another."""
    if np.any(numbers != numbers.round()):
        return False
    counts_up = np.all(np.diff(numbers) > 0) or np.all(np.diff(np.sort(numbers)) == 1)
    return bool(counts_up or _SERIAL_NAME.fullmatch(name))


def _file_kind(suffixes: list[str]) -> str | None:
    for modality in _FILE_KINDS:
        if suffixes and np.mean([suffix in SUFFIXES[modality] for suffix in suffixes]) >= 0.9:
            return modality
    return None


def _existing_files(table: Table, name: str) -> list[Any]:
    source = InputSource(modality="image", column=name)  # any kind of file is found alike
    paths = read_input(table, source, [name], Places(table.path.parent, None))[0]
    named = [path for path in paths if path]
    files = [as_path(named[place]) for place in evenly_spaced(len(named), _SAMPLED)]
    if not (found := [file for file in files if file.exists()]):
        raise MmflowError(
            f"{table.path}: the column {name} names files, and none of them is there, such as "
            f"{files[0]}. Write paths that are absolute, or relative to the table's folder."
        )
    return found


def _guess_files(suffixes: list[str], files: list[Any]) -> Guess:
    modality = _file_kind(suffixes)
    if modality != "video":
        return Guess((modality,)) if modality else Guess(reason="files of no known kind")
    if isinstance(files[0], Embedded):
        return Guess(("video", "audio"))
    # A .webm or .mp4 file can hold sound alone, and many videos are silent.
    tracks = [_tracks_of(files[place]) for place in evenly_spaced(len(files), _PROBED)]
    counts = {kind: sum(kind in found for found in tracks) for kind in ("video", "audio")}
    kinds = tuple(kind for kind, count in counts.items() if count >= len(tracks) / 4)
    return Guess(kinds, "" if kinds else "names files that cannot be decoded")


def _tracks_of(file: Any) -> set[str]:
    import av

    try:
        with open_container(file) as container:
            return {stream.type for stream in container.streams}
    except (av.FFmpegError, BadMedia, OSError):
        return set()
