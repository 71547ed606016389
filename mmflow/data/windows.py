"""Cutting a stream of any length into overlapping windows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    start: int  # in the stream
    values: np.ndarray
    kept: slice  # of `values`. End to end, these parts are the stream


def overlapping(blocks: Iterable[np.ndarray], size: int, margin: int) -> Iterator[Window]:
    """Windows of `size`, but for the last. What each keeps has a `margin` on both sides."""
    held: list[np.ndarray] = []
    start = count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count > size:
            values = held[0] if len(held) == 1 else np.concatenate(held)
            yield Window(start, values[:size], slice(margin if start else 0, size - margin))
            held = [values[size - 2 * margin :]]
            start, count = start + size - 2 * margin, len(held[0])
    if count:
        yield Window(start, np.concatenate(held), slice(margin if start else 0, count))


def cut_at_pauses(blocks: Iterable[np.ndarray], rate: int, seconds: float) -> Iterator[np.ndarray]:
    """Pieces of sound of up to `seconds`. Each ends in the quietest place of its second half."""
    held: list[np.ndarray] = []
    count, longest, pause = 0, round(seconds * rate), round(min(0.2, seconds / 4) * rate)
    for block in blocks:
        held.append(block)
        count += len(block)
        while count > longest:
            samples = held[0] if len(held) == 1 else np.concatenate(held)
            energy = np.cumsum(np.square(samples[longest // 2 : longest], dtype=float))
            cut = longest // 2 + (energy[pause:] - energy[:-pause]).argmin() + pause // 2
            yield samples[:cut]
            held, count = [samples[cut:]], len(samples) - cut
    yield np.concatenate(held) if count else np.zeros(1, np.float32)
