"""From samples to the spectrograms that masks apply to, and back."""

import functools
from typing import Self

import pydantic
import torch
from pydantic import PositiveInt

from mmflow.core.settings import Settings


class Spectra(Settings):
    """The settings of a short-time Fourier transform, and the transforms that use them.

    A spectrogram is (..., steps, bins). Once warped for a network, it is (..., steps, rows).
    `window` and `hop` are in samples.
    """

    window: int = pydantic.Field(default=1022, ge=16, le=16_384)
    hop: PositiveInt = 256
    rows: int = pydantic.Field(default=256, ge=2)
    log_frequency: bool = True

    @pydantic.model_validator(mode="after")
    def _windows_overlap(self) -> Self:
        if 2 * self.hop > self.window:
            raise ValueError(f"`hop` can be at most half of `window`, which is {self.window}.")
        return self

    @property
    def size(self) -> int:
        """The size of the FFT: `window` rounded up to a power of two, which is much faster."""
        return 1 << (self.window - 1).bit_length()

    def stft(self, samples: torch.Tensor) -> torch.Tensor:
        """Turn samples, (length,) or (batch, length), into a complex spectrogram."""
        window = torch.hann_window(self.window, device=samples.device)
        options: dict = {"pad_mode": "constant", "return_complex": True}
        return torch.stft(samples, self.size, self.hop, self.window, window, **options).mT

    def masked(self, masks: torch.Tensor, mixture: torch.Tensor, samples: int) -> torch.Tensor:
        """Apply each mask to the mixture, and return the waveforms, with the mixture's phase.

        Args:
            masks: (sources, steps, bins).
            mixture: (steps, bins), the complex spectrogram from `stft`.
            samples: The length of each waveform.

        Returns:
            (sources, samples).
        """
        window = torch.hann_window(self.window, device=mixture.device)
        spectra = (masks * mixture).mT
        return torch.istft(spectra, self.size, self.hop, self.window, window, length=samples)

    def warp(self, magnitudes: torch.Tensor) -> torch.Tensor:
        """Resample the last axis from bins to `rows`, on a log scale if `log_frequency`."""
        return _interpolate(magnitudes, _places(self, magnitudes.device)[0])

    def unwarp(self, masks: torch.Tensor) -> torch.Tensor:
        """Resample the last axis from `rows` back to the FFT's bins."""
        return _interpolate(masks, _places(self, masks.device)[1])


def magnitude(spectra: torch.Tensor) -> torch.Tensor:
    """Return the absolute value of a complex spectrogram.

    This is several times as fast as `abs`, which guards against overflow.
    """
    return spectra.real.square().addcmul_(spectra.imag, spectra.imag).sqrt_()


@functools.cache
def _places(spectra: Spectra, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the fractional bin of each row, and the fractional row of each bin.

    On the log scale, the row at u, from 0 to 1, lies at (21^u - 1) / 20 of the band.
    """
    bins, rows = spectra.size // 2, spectra.rows - 1
    u, f = (torch.linspace(0, 1, count + 1, device=device) for count in (rows, bins))
    if spectra.log_frequency:
        u, f = (21**u - 1) / 20, torch.log1p(20 * f) / torch.log1p(f.new_tensor(20))
    return (u * bins).clamp(0, bins), (f * rows).clamp(0, rows)


def _interpolate(values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Interpolate the last axis linearly at fractional indices."""
    shape = (*values.shape[:-1], len(places))
    below, above = (
        values.gather(-1, index.long().expand(shape)) for index in (places, places.ceil())
    )
    return below.lerp_(above, places.frac())
