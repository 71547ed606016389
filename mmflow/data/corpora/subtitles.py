"""Long recordings, each beside its subtitles. Every cue or labelled interval is an example.

    .../NAME.mp3    or any other audio or video file
    .../NAME.srt    or NAME.vtt, NAME.TextGrid, or with a language, as in NAME.en.vtt

A folder named after a split gives it.
"""

import html
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import find_files, read_lines
from mmflow.data.corpora import Reader
from mmflow.data.example import SPLIT_NAMES, SUFFIXES, Example, parse_clock

_SUBTITLES = (".srt", ".vtt", ".textgrid")
_TIMES = re.compile(r"\s*(\S+?)\s*-+>\s*(\S+)")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^>]+)>")
_MARKUP = re.compile(r"</?(?:[ibuvc]|font|lang|ruby|rt)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.I)
_FINE_TIERS = re.compile(r"(.* - )?(words?|phones?|phonemes?|syllables?)", re.IGNORECASE)


class Cue(NamedTuple):
    """One subtitle or labelled interval, with its times in seconds."""

    start: float
    end: float
    text: str
    speaker: str | None = None


class Subtitles(Reader):
    """Reads recordings with subtitles beside them. Each cue's segment is an example."""

    suffix: str | None = None  # such as .en.vtt, where a recording has several subtitles
    tiers: list[str] | None = None  # of a TextGrid; by default, all but its words and phones

    def examples(self, path: Path) -> Iterator[Example]:
        folder, files = (path, find_files(path))
        if path.is_file():
            stem = path.name.partition(".")[0]
            folder = path.parent
            files = (f for f in sorted(folder.iterdir()) if f.name.startswith(f"{stem}."))
        pairs = self._paired(list(files))
        if not any(subtitles for _, subtitles in pairs):
            raise MmflowError(f"{path} holds no .srt, .vtt or .TextGrid file. Check `path`.")
        for recording, subtitles in pairs:
            *folders, _ = parts = recording.parts[len(folder.parts) :]
            name = "/".join(parts)
            subset = next((f for f in folders if f.lower() in SPLIT_NAMES), None)
            split = SPLIT_NAMES.get((subset or "").lower())
            cues = self._cues(subtitles) if subtitles else []
            if not cues:
                yield Example(name, split=split, skipped="has no subtitles")
            for number, cue in enumerate(cues, start=1):
                skipped = "is a cue without words" if not cue.text else None
                yield Example(
                    id=f"{name}:{number:05}",
                    media={"audio": recording, "video": recording},
                    text=cue.text,
                    group=cue.speaker,
                    split=split,
                    span=(cue.start, round(cue.end - cue.start, 9)),
                    subset=subset,
                    metadata={"recording": name},
                    skipped=skipped if cue.end > cue.start else "is a cue that ends as it starts",
                )

    def _paired(self, files: list[Path]) -> list[tuple[Path, Path | None]]:
        """Each recording with its subtitles. A recording may be absent, or lack them."""
        suffixes = SUFFIXES["video" if "video" in self.modalities else "audio"]
        recordings: dict[Path, Path] = {}
        for suffix in suffixes:  # in the order of preference
            for file in (file for file in files if file.suffix.lower() == suffix):
                recordings.setdefault(file.with_suffix(""), file)
        subtitles: dict[Path, Path] = {}
        wanted = self.suffix.lower() if self.suffix else _SUBTITLES
        for file in (file for file in files if file.name.lower().endswith(wanted)):
            stem = file.with_suffix("")
            if stem not in recordings and stem.with_suffix("") in recordings:
                stem = stem.with_suffix("")
            if subtitles.setdefault(stem, file) != file:
                raise MmflowError(
                    f"{subtitles[stem]} and {file} are both of one recording. Choose a kind, as in "
                    f"`suffix: {file.name.removeprefix(stem.name)}`."
                )
        return [
            (recordings.get(stem, stem), subtitles.get(stem)) for stem in recordings | subtitles
        ]

    def _cues(self, file: Path) -> list[Cue]:
        if file.suffix.lower() == ".textgrid":
            return _read_textgrid(file, self.tiers)
        return list(_read_cues(file))


def _read_cues(file: Path) -> Iterator[Cue]:
    """Yield the cues of an SRT or WebVTT file. In both, a cue is a line of times and then text."""
    numbered = enumerate(read_lines(file), start=1)
    lines = [(number, line.strip()) for number, line in numbered]
    timed = [index for index, (_, line) in enumerate(lines) if "-->" in line]
    for index, following in itertools.pairwise([*timed, len(lines)]):
        number, line = lines[index]
        match = _TIMES.match(line)
        start, end = map(parse_clock, match.groups() if match else ["", ""])
        if not 0 <= start <= end:
            raise MmflowError(
                f"{file}, line {number}: write its times as in `00:01:02,500 --> 00:01:04,000`."
            )
        text_lines = list(
            itertools.takewhile(bool, (text for _, text in lines[index + 1 : following]))
        )
        reaches_next_cue = following < len(lines) and index + len(text_lines) + 1 == following
        if reaches_next_cue and text_lines and text_lines[-1].isdecimal():
            text_lines.pop()  # the next cue's number, where no blank line comes before it
        text = " ".join(text_lines)
        voices = set(_VOICE.findall(text))
        words = html.unescape(_MARKUP.sub("", text)).split()
        yield Cue(start, end, " ".join(words), voices.pop().strip() if len(voices) == 1 else None)


def _read_textgrid(file: Path, wanted: list[str] | None) -> list[Cue]:
    """Read a TextGrid. Several tiers stand for speakers, as in the Montreal Forced Aligner."""
    from praatio import textgrid

    try:
        with tempfile.NamedTemporaryFile() as copy:  # praatio cannot open a file in a bucket
            Path(copy.name).write_bytes(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            grid = textgrid.openTextgrid(copy.name, False, "silence", "rename")
    except Exception as error:
        raise MmflowError(f"{file} is no TextGrid ({error}). Save it again from Praat.") from None
    tiers = {tier.name: tier for tier in grid.tiers if tier.tierType == "IntervalTier"}
    coarse = [name for name in tiers if not _FINE_TIERS.fullmatch(name)]
    names = [name for name in wanted or coarse if name in tiers]
    if not names:
        raise MmflowError(
            f"{file} has no tier of utterances. Name one under `tiers`. "
            + suggest((wanted or [""])[0], tiers)
        )
    return sorted(
        Cue(entry.start, entry.end, " ".join(entry.label.split()), name if names[1:] else None)
        for name in names
        for entry in tiers[name].entries
    )
