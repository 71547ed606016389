"""Phone boundaries: an utterance's events, each of which starts a phone."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset
from mmflow.tasks.speech.text import plain_phone

_SILENCES = {"sil", "pau", "sp", "h#", "epi", "<eps>"}

Boundaries = list[tuple[float, str]]  # each phone's start and name; silence is ""


def given_boundaries(data: Dataset, row: int) -> Boundaries:
    """Return the start, in seconds, and the name of each phone that the corpus marks in a row.

    Names are as `plain_phone` gives them, and silence is "". Events without a time are left out.
    """
    events: Any = data.values("events", np.array([row]))[0] or []
    named = ((event["seconds"], plain_phone(event["name"] or "")) for event in events)
    return [
        (start, "" if name in _SILENCES else name) for start, name in named if start is not None
    ]


def frame_period(data: Dataset) -> float:
    """Return the seconds from one frame of the audio's features to the next."""
    audio = data.features["audio"]
    return round(audio["sample_rate"] * audio["hop_ms"] / 1000) / audio["sample_rate"]


def at_frames(boundaries: Boundaries, frames: int, period: float) -> np.ndarray:
    """Return the name of the phone at the middle of each frame, or "" before the first phone.

    Args:
        boundaries: The phones in order of time.
        frames: The number of frames.
        period: The seconds between frames. Frame i is centred on `i * period`.
    """
    starts = [start for start, _ in boundaries]
    places = np.searchsorted(starts, np.arange(frames) * period, "right")
    return np.array(["", *(name for _, name in boundaries)])[places]
