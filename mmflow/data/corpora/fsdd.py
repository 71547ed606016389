"""The Free Spoken Digit Dataset.

    recordings/DIGIT_SPEAKER_TAKE.wav

Its own test set is takes 0 to 4 of every speaker.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader
from mmflow.data.example import SUFFIXES, Example

_NAME = re.compile(r"(\d)_(.+)_(\d+)")


class Fsdd(Reader):
    """Reads FSDD. Each recording is an example, labelled with its digit and grouped by speaker."""

    def examples(self, path: Path) -> Iterator[Example]:
        folder = path / "recordings" if (path / "recordings").is_dir() else path
        for file in find_files(folder, SUFFIXES["audio"]):
            if not (name := _NAME.fullmatch(file.stem)):
                raise MmflowError(f"{file} is not named DIGIT_SPEAKER_TAKE. Rename or move it.")
            yield Example(
                id=file.stem,
                media={"audio": file},
                label=name[1],
                group=name[2],
                split="test" if int(name[3]) < 5 else "train",
            )
