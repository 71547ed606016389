"""Greatest Hits (Owens et al., 2016): a drumstick hits and scratches things.

    NAME_denoised.mp4 or NAME_mic.mp4     a `_thumb` copy will do; a .wav beside it is its sound
    NAME_times.txt                        `seconds material action reaction`; a label can be None
    train.txt, test.txt                   optional: a NAME on each line

Each hit is an event, named by its material.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader
from mmflow.data.example import SPLIT_NAMES, Event, Example

_VIDEOS = ("_denoised.mp4", "_denoised_thumb.mp4", "_mic.mp4", "_mic_thumb.mp4", ".mp4")
_TIMES = "_times.txt"
_HIT = re.compile(
    r'"?(\d+(?:[.,]\d+)?(?:e[+-]?\d+)?)"?(?:[\s,;|]+"?([^\s,;|"]*).*)?', re.IGNORECASE
)


class GreatestHits(Reader):
    """Reads Greatest Hits. Each video is an example, whose events are the drumstick's hits."""

    often_partial = True
    default_features = {"audio": {"kind": "cochleagram"}, "video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        files = {file.name.lower(): file for file in find_files(path)}
        splits = {
            line.lower(): split
            for name, split in SPLIT_NAMES.items()
            if f"{name}.txt" in files
            for _, line in numbered_lines(files[f"{name}.txt"])
        }
        timings = [file for name, file in files.items() if name.endswith(_TIMES)]
        if not timings:
            raise MmflowError(
                f"{path} holds no *{_TIMES}. Check `path`; for plain videos, use `corpus: videos`."
            )
        for timing in timings:
            name = timing.name[: -len(_TIMES)]
            key = name.lower()
            ending = next((end for end in _VIDEOS if key + end in files), _VIDEOS[0])
            video = files.get(key + ending, timing.with_name(name + ending))
            sound = files.get(key + ending.replace("_thumb", "").replace(".mp4", ".wav"), video)
            media = {"audio": sound, "video": video}
            yield Example(name, media, group=name, split=splits.get(key), events=_hits(timing))


def _hits(file: Path) -> list[Event]:
    hits: list[Event] = []
    for number, line in numbered_lines(file):
        hit = _HIT.fullmatch(line)
        time = float(hit[1].replace(",", ".")) if hit else math.nan
        if hit and math.isfinite(time):
            material = (hit[2] or "none").lower()
            hits.append({"name": None if material == "none" else material, "seconds": time})
        elif line.strip(",;|") and (hits or not line.lstrip('"# ')[:1].isalpha()):  # not a header
            raise MmflowError(f"{file}, line {number}: write it as in `2.67 wood hit static`.")
    return sorted(hits, key=lambda hit: hit["seconds"])
