"""Noise and reverberation for a waveform, from the user's own recordings or generated."""

import functools
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic
from pydantic import PositiveFloat

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.core.settings import Settings, UserPath
from mmflow.data.audio import stream_audio
from mmflow.data.example import SUFFIXES, BadMedia
from mmflow.data.shards import Dataset, Rows

_TALKERS = 6  # in babble
_LONGEST_SECONDS = 600  # that are used of each of the user's recordings
_DIRECT_TO_REVERBERANT = (-5, 10)  # dB, in a generated room


class NoiseSource(Settings):
    """Where noise comes from."""

    kind: Literal["babble", "white", "pink"] = "babble"
    folder: UserPath | None = None  # of recordings, in place of `kind`

    def draw(
        self, data: Dataset, row: int, talkers: Rows, random: np.random.Generator
    ) -> np.ndarray:
        """Return as many samples of noise as a row's waveform has, at any level.

        Args:
            data: A dataset of waveforms.
            row: The utterance that will get the noise.
            talkers: The rows of which babble is made. It leaves out the utterance itself.
            random: Makes every choice.
        """
        waveforms = data.arrays("audio")
        count = int(waveforms.lengths[row])
        if self.folder:
            return _looped(_any_recording(self.folder, data, random), count, random)
        if self.kind == "babble":
            drawn = random.choice(talkers, min(_TALKERS + 1, len(talkers)), replace=False)
            if not len(others := drawn[drawn != row][:_TALKERS]):
                raise MmflowError("Babble needs other utterances, and there are none. Use `pink`.")
            voices = (waveforms[other] / _level(waveforms[other]) for other in others)
            return np.sum([_looped(voice, count, random) for voice in voices], axis=0)
        white = random.standard_normal(count, np.float32)
        if self.kind == "white":
            return white
        spectrum = np.fft.rfft(white)
        spectrum[0] = 0
        spectrum[1:] /= np.sqrt(np.arange(1, len(spectrum)))
        return np.fft.irfft(spectrum, count)


class TrainingNoise(NoiseSource):
    """The block `augment.noise`."""

    snr: tuple[float, float] = (0, 20)  # the range of the signal-to-noise ratio, in dB
    probability: float = pydantic.Field(0.5, gt=0, le=1)


class NoisyTests(NoiseSource):
    """An experiment's `test_noise`."""

    snr: list[float] = pydantic.Field(min_length=1)  # a test at each of these, in dB

    @pydantic.field_validator("snr", mode="before")
    @classmethod
    def _one_is_a_list(cls, ratios: Any) -> Any:
        return [ratios] if isinstance(ratios, int | float) else ratios


class Reverberation(Settings):
    """The block `augment.reverb`."""

    seconds: tuple[PositiveFloat, PositiveFloat] = (0.2, 0.8)  # for a generated echo to fall 60 dB
    folder: UserPath | None = None  # of impulse responses, in place of generated ones
    probability: float = pydantic.Field(0.3, gt=0, le=1)

    def response(self, data: Dataset, random: np.random.Generator) -> np.ndarray:
        """Return a room's impulse response, at the sample rate of a dataset of waveforms."""
        if self.folder:
            return _any_recording(self.folder, data, random)
        count = 2 + round(random.uniform(min(self.seconds), max(self.seconds)) * _sample_rate(data))
        echo = random.standard_normal(count) * np.logspace(0, -3, count)
        echo *= 10 ** (-random.uniform(*_DIRECT_TO_REVERBERANT) / 20) / np.linalg.norm(echo)
        echo[0] = 1
        return echo


def with_noise(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Add noise whose mean power is `snr` dB below that of the samples."""
    gain = _level(samples) / _level(noise) * 10 ** (-snr / 20)
    return (samples + gain * noise).astype(np.float32)


def with_reverberation(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve with an impulse response. The sound keeps its length, its timing and its level."""
    import scipy.signal

    direct = int(np.abs(response).argmax())
    heard = scipy.signal.fftconvolve(samples, response)[direct : direct + len(samples)]
    return (heard * (_level(samples) / _level(heard))).astype(np.float32)


def _level(samples: np.ndarray) -> float:
    return max(float(np.sqrt(np.square(samples, dtype=float).mean())), 1e-10)


def _looped(samples: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    return samples[(random.integers(len(samples)) + np.arange(count)) % len(samples)]


def _sample_rate(data: Dataset) -> int:
    return data.features["audio"]["sample_rate"]


def _any_recording(folder: Path, data: Dataset, random: np.random.Generator) -> np.ndarray:
    files = recordings_in(folder)
    return _recording(files[random.integers(len(files))], _sample_rate(data))


@functools.cache
def recordings_in(folder: Path) -> list[Path]:
    """Return the sound files below a folder, in order, or the one file that the path names."""
    files = find_files(folder) if folder.is_dir() else [folder]
    if not (found := sorted(file for file in files if file.suffix.lower() in SUFFIXES["audio"])):
        raise MmflowError(f"{folder} holds no recordings. Name a folder of sound files.")
    return found


@functools.lru_cache(maxsize=32)
def _recording(file: Path, sample_rate: int) -> np.ndarray:
    blocks, count = [], 0
    try:
        for block in stream_audio(file, sample_rate):
            blocks.append(block)
            if (count := count + len(block)) >= _LONGEST_SECONDS * sample_rate:
                break
    except BadMedia as reason:
        raise MmflowError(f"{file} {reason}. Take it out of its folder.") from None
    if not (samples := np.concatenate(blocks)).any():
        raise MmflowError(f"{file} is silent. Take it out of its folder.")
    return samples
