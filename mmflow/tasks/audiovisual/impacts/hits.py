"""Hits: when they happen, and the half second of cochleagram around each."""

from dataclasses import dataclass

import numpy as np

from mmflow.tasks.audiovisual.footage import Footage

_BEFORE, _AFTER = 0.1, 0.4  # seconds around a hit
_RISE, _APART = 0.035, 0.25  # seconds that an onset takes, and the least between two
_CLEAR = 0.25  # of a video's strongest onset: what counts as a hit where none is labelled


def offsets(rate: float) -> np.ndarray:
    """Return the offsets, in steps, of the window from 0.1 s before a hit to 0.4 s after it.

    `rate` is the number of steps, or of samples, in a second.
    """
    return np.arange(-round(_BEFORE * rate), round(_AFTER * rate))


def around(values: np.ndarray, times: np.ndarray, rate: float) -> np.ndarray:
    """Cut out the window around each hit. Beyond its ends, a signal repeats its edge value.

    Args:
        values: (steps, ...), a signal such as a cochleagram or a waveform.
        times: (hits,), in seconds.
        rate: The steps of `values` in a second.

    Returns:
        (hits, window steps, ...).
    """
    return values.take((times * rate).round().astype(int)[:, None] + offsets(rate), 0, mode="clip")


def loudness(cochleagram: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm over the bands of a cochleagram, which are its last axis."""
    return np.linalg.norm(cochleagram, axis=-1)


def onsets(cochleagram: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Detect onsets as the peaks in how steeply the loudness rises.

    Args:
        cochleagram: (steps, bands).
        rate: Its steps in a second.

    Returns:
        The time of each onset in seconds, and the rise in loudness there.
    """
    from scipy.signal import find_peaks

    reach = max(1, round(_RISE * rate))
    level = np.pad(loudness(cochleagram), reach, "edge")
    rise = np.convolve(level, np.sign(np.arange(reach, -reach - 1, -1)) / reach, "valid")
    steps, peaks = find_peaks(rise, height=1e-3, distance=max(1, _APART * rate))
    return steps / rate, peaks["peak_heights"]


@dataclass(frozen=True)
class Hits:
    """The hits in a video, with times in seconds from the start of its sound."""

    times: np.ndarray
    materials: np.ndarray  # "" where it is not known
    stretch: tuple[float, float]  # the time that labels cover, often less than the video


def hits_in(video: Footage, rate: int) -> Hits:
    """Return the video's annotated hits, or if it has none, the clear onsets of its sound.

    `rate` is the number of steps in a second of the video's cochleagram.
    """
    if events := video.data.table["events"][video.row].as_py():
        numbers = video.data.arrays("frame_numbers")[video.row]
        start = video.data.table["sound_start"][video.row].as_py()
        times = np.array(
            [
                e["seconds"] - start
                if e["frame"] is None
                else np.interp(e["frame"], numbers, video.times)
                for e in events
            ]
        )
        materials = np.array([event["name"] or "" for event in events])
        return Hits(times, materials, (times.min() - _AFTER, times.max() + _AFTER))
    times, rises = onsets(video.sound, rate)
    times = times[rises >= _CLEAR * rises.max(initial=0)]
    return Hits(times, np.full(len(times), ""), (0, np.inf))
