"""Separators that see no picture."""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.tasks.audiovisual.separation.duets import Duet
from mmflow.tasks.audiovisual.separation.spectra import Spectra, magnitude
from mmflow.training.model import Facts, Model

_SPECTRA = Spectra()
_VIDEOS, _SAMPLES = 24, 1 << 15  # of each label, and of each video, that a dictionary learns from
_ROUNDS = 40


class Mixture(Model):
    """Separates nothing: each source is the mixture."""

    instant, seeded = True, False

    def separate(self, duet: Duet) -> np.ndarray:
        """Return (2, samples)."""
        return np.stack([duet.mixture] * 2)


class Masking(Model):
    """Divides the mixture's spectrogram in proportion to what a subclass's `weights` give."""

    instant, seeded = True, False

    def weights(self, duet: Duet, mixture: torch.Tensor) -> torch.Tensor:
        """Return (2, steps, bins), given the mixture's magnitudes."""
        raise NotImplementedError

    def separate(self, duet: Duet) -> np.ndarray:
        """Return (2, samples)."""
        mixture = _SPECTRA.stft(torch.from_numpy(duet.mixture))
        weights = self.weights(duet, magnitude(mixture))
        masks = weights / weights.sum(dim=0).clamp(min=1e-20)
        return _SPECTRA.masked(masks, mixture, len(duet.mixture)).numpy()


class IdealRatioMask(Masking):
    """Gives each source its true fraction of every bin."""

    def weights(self, duet: Duet, mixture: torch.Tensor) -> torch.Tensor:
        return magnitude(_SPECTRA.stft(torch.from_numpy(duet.sources)))


class IdealBinaryMask(Masking):
    """Gives every bin to the source that is truly louder in it."""

    def weights(self, duet: Duet, mixture: torch.Tensor) -> torch.Tensor:
        true = magnitude(_SPECTRA.stft(torch.from_numpy(duet.sources)))
        return (true == true.amax(dim=0)).float()


class Nmf(Masking):
    """Explains the mixture with a dictionary of spectra for each source's label."""

    class Config(Model.Config):
        components: PositiveInt = 48

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        labels, dictionaries = np.array([name or "" for name in data.values("label", rows)]), []
        facts: Facts = {"labels": np.unique(labels).tolist()}
        for label in facts["labels"]:
            class_rows = rows[labels == label]
            sounds = (
                data.arrays("audio")[row]
                for row in class_rows[evenly_spaced(len(class_rows), _VIDEOS)]
            )
            middles = [sound[max(len(sound) - _SAMPLES, 0) // 2 :][:_SAMPLES] for sound in sounds]
            heard = magnitude(_SPECTRA.stft(torch.from_numpy(np.concatenate(middles))))[::2]
            loud = heard[heard.sum(dim=1) >= heard.sum(dim=1).median()]
            start = loud[np.linspace(0, len(loud) - 1, config.components).astype(int)]
            dictionaries.append(_factorize(heard, start + 0.1 * heard.mean(), learn=True)[1])
        return facts | {"dictionaries": torch.stack(dictionaries).numpy()}

    def weights(self, duet: Duet, mixture: torch.Tensor) -> torch.Tensor:
        known, named = self.facts["labels"], duet.videos[0].data.table["label"]
        labels = [named[video.row].as_py() or "" for video in duet.videos]
        if not set(labels) <= set(known):
            return torch.ones(2, *mixture.shape)
        spectra = torch.from_numpy(self.facts["dictionaries"][list(map(known.index, labels))])
        gains = _factorize(mixture, spectra.flatten(end_dim=1), learn=False)[0]
        return gains.unflatten(1, (2, -1)).transpose(0, 1) @ spectra


def _factorize(heard: torch.Tensor, spectra: torch.Tensor, learn: bool) -> tuple[Any, Any]:
    """Lee and Seung's updates for KL divergence: (steps, bins) ≈ gains @ spectra.

    The floor keeps out denormal numbers, on which a processor is very slow.
    """
    gains, floor = torch.ones(len(heard), len(spectra)), 1e-9
    spectra = spectra.clamp(min=floor)
    for _ in range(_ROUNDS):
        gains.mul_(heard / (gains @ spectra) @ spectra.T / spectra.sum(dim=1)).clamp_(min=floor)
        if learn:
            change = gains.T @ (heard / (gains @ spectra)) / gains.sum(dim=0)[:, None]
            spectra.mul_(change).clamp_(min=floor)
    return gains, spectra
