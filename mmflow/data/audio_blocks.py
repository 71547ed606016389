"""What both audio decoders share: the blocks that they yield, and their limits."""

import math
from collections.abc import Iterator

import numpy as np

from mmflow.data.example import BadMedia, Span

# Samples as (frames,) or (frames, channels), each block with the file's rate.
Blocks = Iterator[tuple[np.ndarray, int]]


def frame_range(span: Span | None, rate: int) -> tuple[int, float]:
    """Return a segment's first sample and the one after its last, or infinity if it has no end."""
    start, duration = span or (0, None)
    first = round(start * rate)
    if duration is None:
        return first, math.inf
    return first, round((start + duration) * rate)


def refuse_beyond(max_seconds: float, seconds: float) -> None:
    """Raise `BadMedia` if audio that lasts `seconds` is over the limit of `max_seconds`."""
    if seconds > max_seconds:
        raise BadMedia(
            f"lasts {seconds:.0f} s or more, over the limit of {max_seconds:g} s. "
            "Cut it up, or raise the audio features' `max_seconds`"
        )
