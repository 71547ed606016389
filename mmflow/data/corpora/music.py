"""MUSIC, as The Sound of Pixels (Zhao et al., 2018) lays it out.

    audio/INSTRUMENT/NAME.mp3                 or any other audio format
    frames/INSTRUMENT/NAME.mp4/000001.jpg     8 a second
    train.csv, val.csv                        optional; no header: audio, frame folder, frame count

The lists' paths start wherever they were written, so only their last two parts count. As in the
paper, val.csv is the test set, unless there is a test.csv too.
"""

import csv
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.corpora.audio_files import AudioFinder
from mmflow.data.example import SUFFIXES, Example, Split


class Music(Reader):
    """Reads MUSIC. Each recording and its frames are an example, labelled with the instrument."""

    often_partial = True
    default_features = {
        "audio": {"kind": "waveform", "sample_rate": 11_025},
        "video": {"kind": "frames", "folder_fps": 8},
    }

    def examples(self, path: Path) -> Iterator[Example]:
        if not (path / "frames").is_dir():
            raise MmflowError(f"{path} has no frames/. Point `path` at the folder with audio/ too.")
        tables = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() == ".csv"]
        splits = {file: split for file in tables if (split := split_named_in(file.stem))}
        last: Split = "validation" if "test" in splits.values() else "test"
        listed: list[tuple[PurePosixPath, Split | None]] = [
            (name, last if split == "validation" else split)
            for file, split in splits.items()
            for name in _listed(file)
        ]
        if not splits:
            sounds = find_files(path / "audio", SUFFIXES["audio"])
            listed = [(PurePosixPath(*file.parts[-2:]), None) for file in sounds]
        finder = AudioFinder()  # of frame folders too, which keep their video's suffix
        for name, listed_split in listed:
            sound, frames = (finder.find(path / top / name.parent, name.stem) for top in _TOPS)
            media = {"audio": sound, "video": frames}
            yield Example(
                str(name.with_suffix("")), media, label=name.parent.name, split=listed_split
            )


_TOPS = ("audio", "frames")


def _listed(file: Path) -> Iterator[PurePosixPath]:
    """Yield each row's INSTRUMENT/NAME.mp3. Titles and headers name no path, and are skipped."""
    for number, line in numbered_lines(file):
        cells = next(csv.reader([line], delimiter=max(",;\t|", key=line.count)))
        name = PurePosixPath(next(filter(None, map(str.strip, cells)), "").replace("\\", "/"))
        if name.suffix.lower() in SUFFIXES["audio"] and len(name.parts) > 1:
            yield PurePosixPath(*name.parts[-2:])
        elif name.suffix.lower() in SUFFIXES["audio"] or len(name.parts) > 2:
            raise MmflowError(
                f"{file}, line {number}: start it with a path such as audio/cello/NAME.mp3."
            )
