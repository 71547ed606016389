"""Where in a picture its sounds come from."""

import numpy as np
import torch

from mmflow.tasks.audiovisual.separation.sound_of_pixels import SoundOfPixels
from mmflow.tasks.audiovisual.separation.spectra import magnitude

_HEAT = np.array([255, 240, 170])


@torch.no_grad()
def looks_of(model: SoundOfPixels, frames: np.ndarray) -> torch.Tensor:
    """(frames, height, width, 3) to (rows, columns, K)."""
    return model.look(torch.tensor(frames, device=model.device)[None])[0]


def overlaps(model: SoundOfPixels, looks: torch.Tensor, samples: np.ndarray) -> np.ndarray:
    """(cells, cells): products of the cells' spectrograms. The diagonal holds their energies."""
    spectra = model.spectra
    mixture = spectra.stft(torch.tensor(samples, device=model.device))
    bins = spectra.warp(torch.arange(mixture.shape[1], device=model.device).float())
    # A high row stands for more bins than a low one.
    weights = spectra.warp(magnitude(mixture)) * torch.gradient(bins)[0].sqrt()
    sounds = model.masks(looks.flatten(end_dim=1), mixture).mul_(weights).flatten(1)
    return (sounds @ sounds.T).double().cpu().numpy()


def pick_sources(products: np.ndarray, count: int) -> list[int]:
    """Cells that are both loud and unlike each other."""
    loudness = np.sqrt(products.diagonal())
    if count == 1:
        return [int(loudness.argmax())]
    unlike = np.outer(loudness, loudness) - products
    chosen = list(map(int, np.unravel_index(unlike.argmax(), unlike.shape)))
    while len(chosen) < count:
        chosen.append(int(unlike[chosen].min(axis=0).argmax()))
    return chosen


def lit(picture: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """The picture, dimmed, and glowing in proportion to each cell's energy."""
    from PIL import Image

    glow = Image.fromarray((energies / max(energies.max(), 1e-20)).astype(np.float32))
    share = np.asarray(glow.resize(picture.shape[1::-1], Image.Resampling.BILINEAR))[..., None]
    return (picture * (0.5 - 0.2 * share) + 0.7 * share * _HEAT).astype(np.uint8)
