"""LibriSpeech.

    SUBSET/SPEAKER/CHAPTER/SPEAKER-CHAPTER-NNNN.flac
    SUBSET/SPEAKER/CHAPTER/SPEAKER-CHAPTER.trans.txt    an utterance id and its text on each line

`path` is a subset's folder or any folder above it. The subset's name gives the split.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveInt

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader, require_subsets, split_named_in
from mmflow.data.corpora.audio_files import AudioFinder
from mmflow.data.example import Example


class LibriSpeech(Reader):
    """Reads LibriSpeech. Each utterance is an example, with its transcript and its speaker."""

    subsets: list[str] | None = None  # all that are there, by default
    train_chapters: PositiveInt | None = None  # the most that are read; a model may need no more

    often_partial = True

    def examples(self, path: Path) -> Iterator[Example]:
        chapters = {file: file.parent.parent.parent.name for file in find_files(path, ".trans.txt")}
        if not chapters:
            raise MmflowError(
                f"{path} holds no *.trans.txt file. Point `path` at the LibriSpeech folder."
            )
        require_subsets(path, self.subsets, chapters.values())
        training = itertools.count()
        for transcript, subset in chapters.items():
            if self.subsets is not None and subset not in self.subsets:
                continue
            is_limited = self.train_chapters and split_named_in(subset) == "train"
            if not is_limited or next(training) < (self.train_chapters or 0):
                yield from _chapter(transcript, subset)


def _chapter(transcript: Path, subset: str) -> Iterator[Example]:
    audio, split = AudioFinder(), split_named_in(subset)
    for number, line in numbered_lines(transcript):
        name, *words = line.split()
        if name.count("-") < 2:
            raise MmflowError(
                f"{transcript}, line {number}: {name!r} is no utterance id. "
                "Start each line with SPEAKER-CHAPTER-NUMBER."
            )
        yield Example(
            id=name,
            media={"audio": audio.find(transcript.parent, name)},
            text=" ".join(words),
            group=name.partition("-")[0],
            split=split,
            subset=subset,
        )
    for name in audio.unfound(transcript.parent):
        yield Example(name, split=split, skipped=f"has no line in {transcript.name}")
