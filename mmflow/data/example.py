"""What a reader yields."""

from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal, cast

from mmflow.core.errors import MmflowError

Event = dict[str, Any]  # a `name`, and either its `frame` from 0 or its `seconds`
Split = Literal["train", "validation", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# In order of preference, where one recording is there in several formats.
_AUDIO = (".flac", ".wav", ".sph", ".aiff", ".aif", ".ogg", ".opus", ".mp3", ".m4a")
_VIDEO = (".mp4", ".mkv", ".webm", ".mov", ".avi", ".mpg", ".mpeg", ".m4v")
SUFFIXES = {
    "audio": _AUDIO + _VIDEO,
    "image": (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"),
    "regions": (".npz",),
    "series": (".tsv", ".csv", ".txt"),
    "text": (".txt",),
    "video": _VIDEO,
}


def files_of(source: Any) -> tuple[Path, ...]:
    if isinstance(source, PurePath):
        return (cast(Path, source),)
    return source if isinstance(source, tuple) else ()


class BadMedia(MmflowError):
    """A file that cannot be used. The message is the reason; the caller knows the file."""


@dataclass(slots=True)
class Example:
    id: str
    # By modality, such as "audio": a path, or an array for an image or series with no file.
    # A video can be a folder of frames, which the listing turns into a tuple of their paths.
    media: dict[str, Any] = field(default_factory=dict)
    text: str | None = None
    label: str | None = None
    group: str | None = None  # the speaker or the like; splits keep a group on one side
    split: Split | None = None  # the corpus's own
    span: tuple[float, float | None] | None = None  # start and duration within the media, seconds
    labels: list[str] | None = None  # in place of `label`, where any number can apply
    tags: list[str] | None = None  # in place of `label`: one for each word of `text.split()`
    frames: tuple[int, int] | None = None  # the first and last of the video's that are used
    events: list[Event] | None = None  # by default, from NAME.events.csv beside the video
    anomaly: bool | None = None

    def files(self) -> list[Path]:
        """On a disk or in a bucket."""
        return [file for source in self.media.values() for file in files_of(source)]

    def file(self) -> Path | None:
        return next(iter(self.files()), None)
