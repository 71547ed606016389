"""CMU ARCTIC (Kominek and Black, 2003), a folder for each speaker.

    etc/txt.done.data    `( arctic_a0001 "The text." )`
    wav/NAME.wav         or any other audio format
    lab/NAME.lab         optional: after a line `#`, each phone's end, a number, and its name

`path` is a speaker's folder, or any folder above several. The events are the starts of the phones.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader
from mmflow.data.corpora.audio_files import AudioFinder
from mmflow.data.example import Event, Example

_PROMPT = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
_PHONE = re.compile(r"(\d+(?:\.\d*)?)\s+\d+\s+(\S+).*")


class Arctic(Reader):
    """Reads CMU ARCTIC. Each recorded prompt is an example, with its text and any phone times."""

    often_partial = True

    def examples(self, path: Path) -> Iterator[Example]:
        if not (listings := list(find_files(path, "txt.done.data"))):
            raise MmflowError(
                f"{path} has no etc/txt.done.data. Point `path` at a speaker's folder."
            )
        finder = AudioFinder()
        for listing in listings:
            speaker_folder = listing.parent.parent
            group = speaker_folder.name if listings[1:] else None  # a lone speaker must be split
            for number, line in numbered_lines(listing):
                if not (prompt := _PROMPT.fullmatch(line)):
                    raise MmflowError(
                        f'{listing}, line {number}: write it as in ( a0001 "Text." ).'
                    )
                labels = finder.find(speaker_folder / "lab", prompt[1], (".lab",))
                yield Example(
                    id=(speaker_folder / prompt[1]).relative_to(path).as_posix(),
                    media={"audio": finder.find(speaker_folder / "wav", prompt[1])},
                    text=prompt[2].replace('\\"', '"'),
                    group=group,
                    events=_phones(labels) if labels.suffix.lower() == ".lab" else None,
                )


def _phones(file: Path) -> list[Event]:
    lines, phones, start = list(numbered_lines(file)), [], 0.0
    header = next((index for index, (_, line) in enumerate(lines) if line == "#"), -1)
    for number, line in lines[header + 1 :]:
        if not (phone := _PHONE.fullmatch(line)):
            raise MmflowError(f"{file}, line {number}: write it as in `0.215 125 pau`.")
        phones.append({"name": phone[2], "seconds": start})
        start = float(phone[1])
    return phones
