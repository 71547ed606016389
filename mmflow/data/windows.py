"""Cutting a stream of any length into overlapping windows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """One window of a stream. The `kept` slices of successive windows cover it exactly once."""

    start: int  # in the stream
    values: np.ndarray
    kept: slice  # of `values`. End to end, these parts are the stream


def overlapping(blocks: Iterable[np.ndarray], size: int, margin: int) -> Iterator[Window]:
    """Cut a stream into overlapping windows along its first axis.

    Args:
        blocks: The stream, as consecutive arrays of any length.
        size: The length of a window. The last one may be shorter.
        margin: The context on each side of a window's `kept` slice, except at the stream's ends.
            Neighbouring windows overlap by twice this, which must be less than `size`.
    """
    buffer: list[np.ndarray] = []
    start = count = 0
    for block in blocks:
        buffer.append(block)
        count += len(block)
        while count > size:
            values = buffer[0] if len(buffer) == 1 else np.concatenate(buffer)
            yield Window(start, values[:size], slice(margin if start else 0, size - margin))
            buffer = [values[size - 2 * margin :]]
            start, count = start + size - 2 * margin, len(buffer[0])
    if count:
        yield Window(start, np.concatenate(buffer), slice(margin if start else 0, count))


def cut_at_pauses(blocks: Iterable[np.ndarray], rate: int, seconds: float) -> Iterator[np.ndarray]:
    """Cut a stream of audio into pieces, at the quietest place in the second half of each window.

    Args:
        blocks: Consecutive mono samples, each of shape (samples,).
        rate: The sample rate.
        seconds: The length of the window, and so of the longest piece.
    """
    buffer: list[np.ndarray] = []
    count, longest, pause = 0, round(seconds * rate), round(min(0.2, seconds / 4) * rate)
    for block in blocks:
        buffer.append(block)
        count += len(block)
        while count > longest:
            samples = buffer[0] if len(buffer) == 1 else np.concatenate(buffer)
            energy = np.cumsum(np.square(samples[longest // 2 : longest], dtype=float))
            cut = longest // 2 + (energy[pause:] - energy[:-pause]).argmin() + pause // 2
            yield samples[:cut]
            buffer, count = [samples[cut:]], len(samples) - cut
    yield np.concatenate(buffer) if count else np.zeros(1, np.float32)
