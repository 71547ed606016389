"""Audio features. Frame `i` is centred on sample `i * hop`, with silence beyond both ends."""

import functools
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pydantic
from pydantic import PositiveFloat, PositiveInt

from mmflow.data.audio import load_audio
from mmflow.data.example import Example
from mmflow.data.features import Feature

POWER_FLOOR = np.float32(1e-10)  # keeps the log of digital silence finite
_BLOCK_FRAMES = 256  # few enough that a block's spectra stay in the processor's cache


class Waveform(Feature):
    """Mono float32 samples, of shape (samples,). The other audio features build on this class."""

    sample_rate: int = pydantic.Field(16_000, ge=1_000, le=192_000)
    max_seconds: PositiveFloat = 600

    libraries = ("av", "scipy", "soundfile", "soxr")

    def columns(self) -> dict[str, Any]:
        return {"audio": self.array_type(), "seconds": pa.float64(), "source_rate": pa.int32()}

    def extract(self, example: Example) -> dict[str, Any]:
        samples, source_rate = load_audio(
            example.media["audio"],
            self.sample_rate,
            self.max_seconds,
            example.span,
            example.channel,
        )
        seconds = len(samples) / self.sample_rate
        return self.arrays(samples) | {"seconds": seconds, "source_rate": source_rate}

    def arrays(self, samples: np.ndarray) -> dict[str, Any]:
        """Return the value of each array column, given samples of shape (samples,)."""
        return {"audio": self.compute(samples)}

    def array_type(self) -> pa.DataType:
        """Return the Arrow type of the `audio` column."""
        return pa.large_list(pa.float32())

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Compute the `audio` column from float32 samples at `sample_rate`, of shape (samples,)."""
        return samples


class Spectrogram(Waveform):
    """Natural log of the power in each frequency bin, shape (frames, window // 2 + 1)."""

    window_ms: float = pydantic.Field(20, ge=2, le=1_000)
    hop_ms: float = pydantic.Field(10, ge=1, le=1_000)

    # Half precision halves the shards, and is within 0.01 of any log power.
    dtype: ClassVar[type] = np.float16

    @property
    def window(self) -> int:
        """The window's length in samples. It is even, so that the last bin is at half the rate."""
        return 2 * round(self.sample_rate * self.window_ms / 2000)

    @property
    def hop(self) -> int:
        """The samples from one frame to the next."""
        return round(self.sample_rate * self.hop_ms / 1000)

    @property
    def width(self) -> int:
        """The number of values in each frame."""
        return self.window // 2 + 1

    def array_type(self) -> pa.DataType:
        return pa.large_list(pa.list_(pa.from_numpy_dtype(self.dtype), self.width))

    def compute(self, samples: np.ndarray) -> np.ndarray:
        import scipy.fft

        window, hop = self.window, self.hop
        padded = np.zeros(len(samples) + window, np.float32)
        padded[window // 2 : window // 2 + len(samples)] = samples
        count = 1 + len(samples) // hop
        frames = np.ndarray((count, window), np.float32, padded, strides=(4 * hop, 4))
        result: np.ndarray = np.empty((count, self.width), self.dtype)
        for start in range(0, count, _BLOCK_FRAMES):
            block = slice(start, start + _BLOCK_FRAMES)
            magnitude = np.abs(scipy.fft.rfft(frames[block] * _hann(window)))
            result[block] = self.from_power(np.square(magnitude, out=magnitude))
        return result

    def from_power(self, power: np.ndarray) -> np.ndarray:
        """Convert power spectra (frames, bins) to features (frames, width), perhaps in place."""
        power += POWER_FLOOR
        return np.log(power, out=power)


class LogMel(Spectrogram):
    """Natural log of the power in Slaney's mel bands, shape (frames, mels)."""

    mels: int = pydantic.Field(80, ge=1, le=1_024)

    @pydantic.model_validator(mode="after")
    def _no_empty_band(self) -> Self:
        if not self.filters.any(axis=0).all():
            raise ValueError(
                f"a {self.window_ms:g} ms window is too short to fill {self.mels} mel bands at "
                f"{self.sample_rate} Hz. Lower `mels` or raise `window_ms`."
            )
        return self

    @property
    def width(self) -> int:
        return self.mels

    @property
    def filters(self) -> np.ndarray:
        """The weight of each frequency bin in each band, (bins, mels)."""
        return _mel_filters(self.sample_rate, self.window, self.mels)

    def from_power(self, power: np.ndarray) -> np.ndarray:
        filters = _sparse_mel_filters(self.sample_rate, self.window, self.mels)
        return super().from_power(filters @ power.T).T


class Mfcc(LogMel):
    """The orthonormal DCT-II of the log-mel bands, shape (frames, coefficients)."""

    mels: int = pydantic.Field(40, ge=1, le=1_024)
    coefficients: PositiveInt = 13

    dtype = np.float32  # the first coefficient is too large for half precision to be exact

    @pydantic.model_validator(mode="after")
    def _enough_bands(self) -> Self:
        if self.coefficients > self.mels:
            raise ValueError(f"`coefficients` can be at most `mels`, which is {self.mels}.")
        return self

    @property
    def width(self) -> int:
        return self.coefficients

    def from_power(self, power: np.ndarray) -> np.ndarray:
        import scipy.fft

        return scipy.fft.dct(super().from_power(power), norm="ortho")[:, : self.coefficients]


@functools.cache
def _hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)


@functools.cache
def _sparse_mel_filters(sample_rate: int, window: int, mels: int) -> Any:
    """Shape (mels, bins). A bin feeds two bands at most, so a dense product is mostly zeros."""
    import scipy.sparse

    return scipy.sparse.csr_array(_mel_filters(sample_rate, window, mels).T)


def _mel_filters(sample_rate: int, window: int, mels: int) -> np.ndarray:
    """Triangles of unit area, shape (bins, mels). Spaced evenly to 1 kHz, then by ratio."""
    log_step, nyquist = np.log(6.4) / 27, sample_rate / 2
    top = 15 + np.log(nyquist / 1000) / log_step if nyquist > 1000 else nyquist * 3 / 200
    mel = np.linspace(0, top, mels + 2)
    edges = np.where(mel < 15, mel * 200 / 3, 1000 * np.exp(log_step * (mel - 15)))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(window, 1 / sample_rate)[:, None]
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return (triangles.clip(min=0) * 2 / (high - low)).astype(np.float32)
