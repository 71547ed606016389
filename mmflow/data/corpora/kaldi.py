"""Kaldi data directories.

    wav.scp     RECORDING PATH
    text        UTTERANCE THE TEXT
    utt2spk     UTTERANCE SPEAKER; optional
    segments    UTTERANCE RECORDING START END [CHANNEL]; without it, each recording is an utterance

`path` is one such folder, or holds several whose names give their split.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines
from mmflow.data.corpora import Reader, require_subsets, split_named_in
from mmflow.data.corpora.audio_files import Roots
from mmflow.data.example import Example, Span


class Kaldi(Reader):
    """Reads Kaldi data directories. Each line of `text` is an example."""

    subsets: list[str] | None = None  # the directories to use; by default, all that name a split

    def examples(self, path: Path) -> Iterator[Example]:
        if (path / "wav.scp").is_file():
            yield from _directory(path)
            return
        names = [file.parent.name for file in sorted(path.glob("*/wav.scp"))]
        require_subsets(path, self.subsets, names)
        chosen = self.subsets or [name for name in names if split_named_in(name)]
        if not chosen:
            raise MmflowError(f"{path} has no wav.scp, nor train/wav.scp. Check `path`.")
        for name in names:
            if name in chosen:
                for example in _directory(path / name):
                    example.split, example.subset = split_named_in(name), name
                    yield example
            elif not self.subsets:
                reason = (
                    "is a directory whose name holds no split. To use it, list it under `subsets`"
                )
                yield Example(name, skipped=reason)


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
    speakers = _table(folder / "utt2spk") if (folder / "utt2spk").is_file() else None
    segments = _table(folder / "segments") if (folder / "segments").is_file() else None
    texts = _table(folder / "text")
    for name, (_, text) in texts.items():
        recording, span, channel = None if segments else name, None, None
        if segments and name in segments:
            recording, span, channel = _segment(folder / "segments", *segments[name])
        # An utterance that wav.scp or segments lacks is like one whose file is absent.
        file = recordings.get(recording or "", folder / f"the recording of {name}")
        group = speakers[name][1] if speakers and name in speakers else None
        yield Example(name, {"audio": file}, text, group=group, span=span, channel=channel)
    for name in segments or recordings:
        if name not in texts:
            yield Example(name, skipped="has no line in text")


def _table(file: Path) -> dict[str, tuple[int, str]]:
    """Map each line's first word to the line's number and the rest of the line."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in numbered_lines(file):
        key, *rest = line.split(maxsplit=1)
        if table.setdefault(key, (number, "".join(rest)))[0] != number:
            raise MmflowError(f"{file}, line {number} repeats {key!r}. Delete one of the two.")
    return table


def _segment(file: Path, number: int, line: str) -> tuple[str, Span, int | None]:
    """Parse a line of `segments` into its recording, its span and any channel, counted from 0."""
    try:
        recording, *fields = line.split()
        start, end = map(float, fields[:2])
        (channel,) = map(int, fields[2:]) if fields[2:] else [None]
        is_timed = 0 <= start < end < math.inf or (end == -1 and 0 <= start < math.inf)
        if is_timed and 0 <= (channel or 0) < 1_000:
            return recording, (start, None if end == -1 else end - start), channel
    except ValueError:
        pass
    raise MmflowError(
        f"{file}, line {number}: write it as in `utterance recording 0.5 2.25`. A fifth column "
        "is the channel's number."
    )
