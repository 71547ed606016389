"""What a reader yields."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mmflow.core.errors import MmflowError

Split = Literal["train", "validation", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class BadMedia(MmflowError):
    """A file that cannot be used. The message is the reason; the caller knows the file."""


@dataclass(slots=True)
class Example:
    id: str
    media: dict[str, Path] = field(default_factory=dict)  # by modality, such as "audio"
    text: str | None = None
    label: str | None = None
    group: str | None = None  # the speaker or the like; splits keep a group on one side
    split: Split | None = None  # the corpus's own
    span: tuple[float, float | None] | None = None  # start and duration within the media, seconds
