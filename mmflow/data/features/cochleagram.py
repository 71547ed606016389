"""The cochleagram (McDermott and Simoncelli, 2011): compressed envelopes of ERB-spaced bands."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic

from mmflow.data.features.audio import Waveform

_LOWEST = 20  # hertz
_INVERSION_ROUNDS = 3


class Cochleagram(Waveform):
    """Compressed band envelopes, of shape (steps, bands + 2). Step `i` starts at `i / rate`.

    The two extra bands are a low-pass and a high-pass. The `waveform` column keeps the samples too.
    """

    bands: int = pydantic.Field(default=40, ge=2, le=256)
    rate: int = pydantic.Field(default=90, ge=10, le=1_000)  # steps a second
    compression: float = pydantic.Field(default=0.3, gt=0, le=1)

    def columns(self) -> dict[str, Any]:
        return super().columns() | {"waveform": pa.large_list(pa.float16())}

    def array_type(self) -> pa.DataType:
        return pa.large_list(pa.list_(pa.float32(), self.bands + 2))

    def arrays(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        return {"audio": self.compute(samples), "waveform": samples.astype(np.float16)}

    def compute(self, samples: np.ndarray) -> np.ndarray:
        steps = -(-len(samples) * self.rate // self.sample_rate)
        envelopes = [np.abs(band).mean(axis=1)[:steps] for *_, band in self._subbands(samples)]
        return np.stack(envelopes, axis=1) ** np.float32(self.compression)

    def invert(self, cochleagram: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Synthesize audio by imposing a cochleagram's envelopes on noise, in a few iterations.

        Args:
            cochleagram: Envelopes as `compute` returns them, of shape (steps, bands + 2).
            random: The source of the noise.

        Returns:
            Samples at `sample_rate`, of shape (samples,).
        """
        import scipy.fft

        envelopes = cochleagram.clip(min=0) ** (1 / self.compression)
        samples = random.standard_normal(len(envelopes) * self.sample_rate // self.rate, np.float32)
        size = self._seconds(samples) * self.sample_rate
        for _ in range(_INVERSION_ROUNDS):
            spectrum = np.zeros(size // 2 + 1, np.complex64)
            for target, (bins, gain, band) in zip(
                envelopes.T, self._subbands(samples), strict=True
            ):
                scale = np.pad(target, (0, len(band) - len(target))) / (abs(band).mean(1) + 1e-12)
                middles = np.arange(len(band)) + 0.5
                scale = np.interp(np.arange(band.size) / band.shape[1], middles, scale)
                band_spectrum = scipy.fft.fft(band.ravel() * scale, norm="forward")
                spectrum[bins] += band_spectrum[: len(gain)] * gain / 2
            samples = scipy.fft.irfft(spectrum, size, norm="forward")[: len(samples)]
        return samples

    def _seconds(self, samples: np.ndarray) -> int:
        """Return the padded length in whole seconds, so that it holds a whole number of steps.

        The silence after the sound keeps its two ends apart in the FFT.
        """
        import scipy.fft

        return scipy.fft.next_fast_len(int(len(samples) / self.sample_rate + 1.25), real=True)

    def _subbands(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each band's bins, its gain in them, and its analytic signal as (steps, points).

        Moving a band down to 0 Hz leaves its envelope as it is, and then few points can hold it.
        """
        import scipy.fft

        seconds = self._seconds(samples)
        spectrum = 2 * scipy.fft.rfft(samples, seconds * self.sample_rate, norm="forward")
        lowest, highest = _erbs(_LOWEST), _erbs(self.sample_rate / 2)
        places = (_erbs(np.arange(len(spectrum)) / seconds) - lowest) / (highest - lowest)
        places = places.clip(min=0) * (self.bands + 1)
        for centre in range(self.bands + 2):  # half cosines, whose squares sum to 1
            bins = slice(*np.searchsorted(places, [centre - 1, centre + 1]))
            gain = np.cos(np.pi / 2 * (places[bins] - centre)).astype(np.float32)
            steps = seconds * self.rate
            points = scipy.fft.next_fast_len(2 * len(gain) // steps + 4)
            band = scipy.fft.ifft(spectrum[bins] * gain, steps * points, norm="forward")
            yield bins, gain, band.reshape(steps, points)


def _erbs(hertz: Any) -> Any:
    """Convert hertz to Glasberg and Moore's ERB scale."""
    return 9.265 * np.log1p(hertz / (24.7 * 9.265))
