"""Kaldi data directories.

    wav.scp     RECORDING PATH
    text        UTTERANCE THE TEXT
    utt2spk     UTTERANCE SPEAKER; optional
    segments    UTTERANCE RECORDING START END; without it, each recording is an utterance

`path` is one such folder, or holds several whose names give their split.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.corpora.audio_files import Roots
from mmflow.data.example import Example


class Kaldi(Reader):
    def examples(self, path: Path) -> Iterator[Example]:
        if (path / "wav.scp").is_file():
            yield from _directory(path)
            return
        found = [file.parent for file in sorted(path.glob("*/wav.scp"))]
        if not (folders := [folder for folder in found if split_named_in(folder.name)]):
            raise MmflowError(f"{path} has no wav.scp, nor train/wav.scp. Check `path`.")
        for folder in folders:
            for example in _directory(folder):
                example.split = split_named_in(folder.name)
                yield example


def _directory(folder: Path) -> Iterator[Example]:
    roots, recordings = Roots(folder), {}
    for name, (number, source) in _table(folder / "wav.scp").items():
        if source in ("", "-") or source.endswith("|") or re.search(r":\d+$", source):
            raise MmflowError(
                f"{folder / 'wav.scp'}, line {number} holds a command or an archive, not a file's "
                "path. mmflow never runs what a corpus says. Name the audio file itself; FLAC, "
                "SPHERE and MP3 need no converting."
            )
        recordings[name] = roots.find(source.strip('"'))
    speakers, segments = (
        _table(file) if (file := folder / name).is_file() else None
        for name in ("utt2spk", "segments")
    )
    for name, (number, text) in _table(folder / "text").items():
        recording, span = name, None
        if segments and name in segments:
            recording, span = _segment(folder / "segments", *segments[name])
        if recording not in recordings or (segments and not span):
            raise MmflowError(
                f"{folder / 'text'}, line {number}: {name!r} has no recording in wav.scp"
                f"{' and segments' * bool(segments)}. Add it, or delete the line."
            )
        group = speakers[name][1] if speakers and name in speakers else None
        yield Example(name, {"audio": recordings[recording]}, text, group=group, span=span)


def _table(file: Path) -> dict[str, tuple[int, str]]:
    """Each line's number and rest, by its first word."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in numbered_lines(file):
        key, *rest = line.split(maxsplit=1)
        if table.setdefault(key, (number, "".join(rest)))[0] != number:
            raise MmflowError(f"{file}, line {number} repeats {key!r}. Delete one of the two.")
    return table


def _segment(file: Path, number: int, line: str) -> tuple[str, tuple[float, float | None]]:
    try:
        recording, *times = line.split()
        start, end = map(float, times)
        if 0 <= start < end < math.inf or (end == -1 and 0 <= start < math.inf):
            return recording, (start, None if end == -1 else end - start)
    except ValueError:
        pass
    raise MmflowError(f"{file}, line {number}: write it as in `utterance recording 0.5 2.25`.")
