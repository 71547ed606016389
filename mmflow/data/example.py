"""The `Example` that a reader yields, and the split names and file suffixes that readers share."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal, cast

from mmflow.core.errors import MmflowError

Event = dict[str, Any]  # a `name`, and either its `frame` from 0 or its `seconds`
Span = tuple[float, float | None]  # a start and a duration in seconds; None runs to the end
Split = Literal["train", "validation", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
# In order of preference, where one recording is there in several formats.
_AUDIO: tuple[str, ...] = (
    ".flac",
    ".wav",
    ".sph",
    ".aiff",
    ".aif",
    ".ogg",
    ".opus",
    ".mp3",
    ".m4a",
)
_AUDIO += (".aac", ".wma", ".oga", ".amr", ".au", ".caf", ".w64", ".mp2", ".wv", ".mka", ".3ga")
_VIDEO: tuple[str, ...] = (".mp4", ".mkv", ".webm", ".mov", ".avi", ".mpg", ".mpeg", ".m4v")
_VIDEO += (".wmv", ".flv", ".mts", ".m2ts", ".ts", ".3gp", ".ogv")
_IMAGE: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
_IMAGE += (".jfif", ".jpe", ".avif", ".pbm", ".pnm")
IN_CELLS = ("text", "numbers", "categories")  # the modalities whose values a listing holds itself
SUFFIXES = {
    "array": (".npy", ".npz", ".csv", ".tsv"),
    "audio": _AUDIO + _VIDEO,
    "image": _IMAGE,
    "regions": (".npz",),
    "series": (".tsv", ".csv", ".txt"),
    "text": (".txt",),
    "video": _VIDEO,
}


def files_of(source: Any) -> tuple[Path, ...]:
    """Return the paths in a value of `Example.media`: one file, a video's frames, or none."""
    if isinstance(source, PurePath):
        return (cast(Path, source),)
    return source if isinstance(source, tuple) else ()


def parse_clock(text: str) -> float:
    """Return the seconds in a time such as 1:02:03.5, 02:03,5 or 3.5, or NaN for any other text."""
    if not re.fullmatch(r"(\d{1,6}:){0,2}\d{1,9}([.,]\d+)?", text, re.ASCII):
        return math.nan
    parts = reversed(text.replace(",", ".").split(":"))
    return round(sum(float(part) * 60**power for power, part in enumerate(parts)), 9)


class BadMedia(MmflowError):
    """Raised when a file or a value cannot be used.

    The message gives only the reason, as in "is empty". The caller puts the file's name before it.
    """


class NoSoundTrack(BadMedia):
    """Raised for a video that is whole, and silent."""


@dataclass(slots=True)
class Example:
    """One row of a dataset, as a reader lists it."""

    id: str
    # By the input's name or its modality: a path, or the values of an input that has no file.
    # A video can be a folder of frames, which the listing turns into a tuple of their paths.
    media: dict[str, Any] = field(default_factory=dict)
    text: str | None = None
    label: str | None = None
    group: str | None = None  # the speaker or the like; splits keep a group on one side
    split: Split | None = None  # the corpus's own
    span: Span | None = None  # the segment of its audio and video that is used
    labels: list[str] | None = None  # in place of `label`, where any number can apply
    tags: list[str] | None = None  # in place of `label`: one for each word of `text.split()`
    frames: tuple[int, int] | None = None  # the first and last of the video's that are used
    events: list[Event] | None = None  # by default, from NAME.events.csv beside the video
    anomaly: bool | None = None
    channel: int | None = None  # of its audio, from 0; by default, all are averaged
    targets: list[float] | None = None  # in place of `label`: numbers to predict
    subset: str | None = None  # the corpus's name for its split, such as "test-other"
    metadata: dict[str, Any] | None = None  # anything else, which is kept as text
    skipped: str | None = None  # why it is listed and not used, as in "has no transcript"

    def files(self) -> list[Path]:
        """Return the paths of the example's media, on a disk or in a bucket."""
        return [file for source in self.media.values() for file in files_of(source)]

    def file(self) -> Path | None:
        """Return the example's first file, or None if it has no files."""
        return next(iter(self.files()), None)
