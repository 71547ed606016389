"""TIMIT (Garofolo et al., 1993).

    SPLIT/REGION/SPEAKER/SENTENCE.WAV    beside SENTENCE.TXT (or .WRD) and SENTENCE.PHN

Each line of those two has a first sample, an end sample, and the text or a phone. The events are
the starts of the phones.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.corpora.audio_files import AudioFinder
from mmflow.data.example import Event, Example

_RATE = 16_000
# Lee and Hon's 39 classes. The glottal stop, which they leave out, goes to the phone before it.
_FOLDED = {"ao": "aa", "ax": "ah", "ax-h": "ah", "axr": "er", "hv": "hh", "ix": "ih", "el": "l"}
_FOLDED |= {"em": "m", "en": "n", "nx": "n", "eng": "ng", "zh": "sh", "ux": "uw"}
_FOLDED |= dict.fromkeys(["pcl", "tcl", "kcl", "bcl", "dcl", "gcl", "h#", "pau", "epi"], "sil")


class Timit(Reader):
    """Reads TIMIT. Each recorded sentence is an example, with its text and its phones."""

    fold: bool = True  # the 61 phones into 39
    with_sa: bool = False  # the two sentences that every speaker reads, in both splits

    often_partial = True

    def examples(self, path: Path) -> Iterator[Example]:
        finder = AudioFinder()
        if not (files := list(find_files(path, ".phn"))):
            raise MmflowError(f"{path} holds no .PHN file. Point `path` at the folder with TRAIN/.")
        for file in files:
            parts = file.parts[-4:]
            name = "/".join([*parts[:-1], file.stem]).lower()
            if file.stem.lower().startswith("sa") and not self.with_sa:
                yield Example(name, skipped="is read by every speaker. `with_sa: true` uses it")
                continue
            phones = read_phones(file)
            if self.fold:
                kept = (phone for phone in phones if phone["name"] != "q")
                phones = [
                    phone | {"name": _FOLDED.get(phone["name"], phone["name"])} for phone in kept
                ]
            words = finder.find(file.parent, file.stem, (".txt", ".wrd"))
            if not words.is_file():
                raise MmflowError(
                    f"{file} has no {file.stem}.TXT or .WRD beside it. Copy one there."
                )
            texts = _spans(words)
            yield Example(
                id=name,
                media={"audio": finder.find(file.parent, file.stem)},
                text=" ".join(text for _, text in texts),
                group=file.parent.name.lower(),
                split=split_named_in(parts[0]),
                events=phones,
            )


def read_phones(file: Path) -> list[Event]:
    """Read a .PHN file as an event at the start of each phone, counting samples at 16 kHz."""
    return [{"name": name.lower(), "seconds": start / _RATE} for start, name in _spans(file)]


def _spans(file: Path) -> Iterator[tuple[int, str]]:
    for number, line in numbered_lines(file):
        start, *rest = line.split(maxsplit=2)
        if not (start.isdecimal() and len(rest) == 2 and rest[0].isdecimal()):
            raise MmflowError(f"{file}, line {number}: write it as in `0 3050 sil`.")
        yield int(start), rest[1]
