"""The UCR time series archive.

    NAME/NAME_TRAIN.tsv, NAME/NAME_TEST.tsv    a label, then the values, on each line

`path` is one set's folder, or the archive's with `name` picking the set.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader
from mmflow.data.example import SPLIT_NAMES, BadMedia, Example
from mmflow.data.features.series import parse_numbers

_SUFFIXES = ("", ".tsv", ".txt", ".csv")


def ucr_sets(path: Path) -> dict[str, dict[str, Path]]:
    """Find the data sets below `path`. Each name maps to its files, under "train" and "test"."""
    sets: dict[str, dict[str, Path]] = {}
    # The archive keeps mended copies of some sets further down. The shallowest is the set.
    for file in sorted(find_files(path), key=lambda file: len(file.parts)):
        name, _, part = file.stem.rpartition("_")
        if part.lower() in ("train", "test") and file.suffix.lower() in _SUFFIXES:
            sets.setdefault(name, {}).setdefault(part.lower(), file)
    return sets


class Ucr(Reader):
    """Reads one data set of the UCR archive. Each line is an example, with its label and series."""

    name: str | None = None

    default_features = {"series": {}}

    def examples(self, path: Path) -> Iterator[Example]:
        sets = ucr_sets(path)
        name = self.name or (next(iter(sets)) if len(sets) == 1 else "")
        if name not in sets:
            raise MmflowError(
                f"{path} has no {name or 'single NAME'}_TRAIN.tsv. Pick a set with `name`. "
                + suggest(name, sets)
            )
        for part, file in sets[name].items():
            rows = ((number, line) for number, line in numbered_lines(file) if line.strip(",;"))
            for count, (number, line) in enumerate(rows):
                try:
                    values = parse_numbers(line)
                except BadMedia as reason:
                    raise MmflowError(
                        f"{file}, line {number} {reason}. Mend or delete it."
                    ) from None
                yield Example(
                    id=f"{part}/{count:06}",
                    media={"series": values[1:]},
                    label=f"{values[0]:g}",
                    split=SPLIT_NAMES[part],
                )
