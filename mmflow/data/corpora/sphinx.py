"""CMU Sphinx corpora, such as AN4.

    etc/NAME_SPLIT.fileids          a recording on each line: its path below wav/, no extension
    etc/NAME_SPLIT.transcription    `<s> THE TEXT </s> (recording)`; the markers are optional
    wav/.../SPEAKER/recording.wav   or any other audio format
    wav/.../SPEAKER/recording.phn   optional: phone boundaries, as in TIMIT, at 16 kHz

The folder that holds a recording is its speaker.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.corpora.audio_files import AudioFinder
from mmflow.data.corpora.timit import read_phones
from mmflow.data.example import Example

# Silence, sentence markers, fillers such as ++NOISE++, and the (2) of a second pronunciation.
_NOT_SPOKEN = re.compile(r"</?s>|<sil>|\+\+\S+\+\+|\(\d+\)", re.IGNORECASE)


class Sphinx(Reader):
    """Reads a CMU Sphinx corpus. Each listed recording is an example, with its transcript."""

    often_partial = True

    def examples(self, path: Path) -> Iterator[Example]:
        listings = list(find_files(path / "etc", ".fileids"))
        if not listings:
            raise MmflowError(
                f"{path} has no etc/*.fileids. Point `path` at the folder with etc/ and wav/."
            )
        audio = AudioFinder()
        for listing in listings:
            transcription = listing.with_suffix(".transcription")
            texts = _read_transcription(transcription)
            split = split_named_in(listing.stem.rpartition("_")[2])
            entries = [
                (number, PurePosixPath(line.replace("\\", "/")))
                for number, line in numbered_lines(listing)
            ]
            for number, entry in entries:
                # Some corpora reuse file names across speakers; their lines come in the same order.
                candidates = texts.get(entry.name.lower())
                if not candidates:
                    raise MmflowError(
                        f"{listing}, line {number}: {transcription.name} has no line that ends in "
                        f"({entry.name}). Add one, or take the recording off the list."
                    )
                phones = audio.find(path / "wav" / entry.parent, entry.name, (".phn",))
                yield Example(
                    id=str(entry),
                    media={"audio": audio.find(path / "wav" / entry.parent, entry.name)},
                    text=candidates.pop(0),
                    group=entry.parent.name or None,
                    split=split,
                    subset=listing.stem,
                    events=read_phones(phones) if phones.suffix.lower() == ".phn" else None,
                )


def _read_transcription(file: Path) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for number, line in numbered_lines(file):
        text, bracket, name = line.rpartition("(")
        if not (bracket and name.endswith(")")):
            raise MmflowError(
                f"{file}, line {number}: end the line with the recording's name in brackets, "
                "as in `HELLO THERE (an251-fash-b)`."
            )
        words = _NOT_SPOKEN.sub(" ", text).split()
        texts.setdefault(PurePosixPath(name[:-1].strip()).name.lower(), []).append(" ".join(words))
    return texts
