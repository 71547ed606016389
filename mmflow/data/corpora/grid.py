"""GRID (Cooke et al., 2006): talking faces, with six words a sentence.

    SPEAKER/NAME.mpg                 or any other video format
    alignments/SPEAKER/NAME.align    `start end word`, in 1/25,000 s; optional

The events are the starts of the words, named by their place, and the end of the last.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader
from mmflow.data.example import SUFFIXES, Example

_PLACES = ("command", "colour", "preposition", "letter", "digit", "adverb", "end")
_TICKS = 25_000


class Grid(Reader):
    """Reads GRID. Each video is an example, with its text and word times if it has an alignment."""

    often_partial = True
    default_features = {"video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        files = list(find_files(path))
        timings = {(f.parent.name, f.stem): f for f in files if f.suffix.lower() == ".align"}
        videos = {
            (f.parent.name, f.stem): f for f in files if f.suffix.lower() in SUFFIXES["video"]
        }
        for (speaker, name), file in videos.items():
            media = {"video": file, "audio": file}
            example = Example(f"{speaker}/{name}", media, label="sentence", group=speaker)
            words = _words(timings[speaker, name]) if (speaker, name) in timings else None
            if words:
                example.text = " ".join(word for _, _, word in words)
                times = zip(_PLACES, [*(word[0] for word in words), words[-1][1]], strict=False)
                example.events = [{"name": place, "seconds": time} for place, time in times]
            yield example


def _words(file: Path) -> list[tuple[float, float, str]]:
    words = []
    for number, line in numbered_lines(file):
        try:
            start, end, word = line.split()
            words.append((int(start) / _TICKS, int(end) / _TICKS, word))
        except ValueError:
            raise MmflowError(f"{file}, line {number}: write it as in `0 17000 sil`.") from None
    return [word for word in words if word[2].lower() not in ("sil", "sp")]
