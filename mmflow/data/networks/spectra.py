"""Power spectra in torch, by operations that every ONNX runtime has."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class PowerSpectra(nn.Module):
    """The short-time Fourier transform under a Hann window, as a convolution.

    Args:
        window: Its length in samples, which is even.
        hop: The samples from one frame to the next. Frame `i` is centred on sample `i * hop`.
        padding: What lies beyond both ends: "constant" for silence, or "reflect".
    """

    basis: Tensor

    def __init__(self, window: int, hop: int, padding: str = "constant") -> None:
        super().__init__()
        self.hop, self.padding = hop, padding
        waves = np.fft.rfft(np.diag(np.hanning(window + 1)[:-1])).T  # (bins, window)
        basis = np.concatenate([waves.real, waves.imag])[:, None]
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        """From (batch, samples) to (batch, 1 + samples // hop, window // 2 + 1)."""
        half = self.basis.shape[2] // 2
        with torch.autocast(samples.device.type, enabled=False):
            padded = F.pad(samples[:, None].float(), (half, half), self.padding)
            real, imaginary = F.conv1d(padded, self.basis, stride=self.hop).chunk(2, dim=1)
        return (real.square() + imaginary.square()).mT
