"""Speed perturbation and SpecAugment (Park et al., 2019), on a padded batch of features."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt

from mmflow.core.settings import Fraction, Settings


class Augment(Settings):
    """Settings and operations for augmenting a padded batch of audio features.

    The methods take `features` of shape (batch, frames, bands), and `lengths` of shape (batch,),
    which count each example's frames without padding.
    """

    speed: Fraction = 0.12  # the largest change of tempo, up or down
    warp: Fraction = 0.06  # the largest stretch of the frequency axis, as by another vocal tract
    frequency_masks: NonNegativeInt = 2
    frequency_mask_width: Fraction = 0.18  # at most, as a fraction of the bands
    time_masks: NonNegativeFloat = 1.0  # in each 100 frames
    time_mask_frames: NonNegativeInt = 10  # at most

    def change_speed(
        self, features: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw a random tempo for each example, which `stretch` then applies.

        Returns:
            The tempo factors, where above 1 is faster, and the new lengths. Both are (batch,).
        """
        factors = _around_one(self.speed, len(features), features.device)
        return factors, (lengths / factors).long().clamp(min=1)

    def stretch(
        self, features: torch.Tensor, lengths: torch.Tensor, tempo: torch.Tensor, frames: int
    ) -> torch.Tensor:
        """Resample the features in time by `tempo`, and in frequency by a random warp.

        Args:
            features: (batch, old frames, bands).
            lengths: (batch,), the lengths before the change of speed.
            tempo: (batch,), the factors from `change_speed`.
            frames: The padded length of the result.

        Returns:
            (batch, frames, bands).
        """
        batch, _, bands = features.shape
        device = features.device
        time = torch.arange(frames, device=device) * tempo[:, None]
        time = torch.minimum(time, lengths[:, None] - 1)
        example = torch.arange(batch, device=device)[:, None]
        before, after = features[example, time.long()], features[example, time.ceil().long()]
        features = torch.lerp(before, after, time.frac()[..., None])
        if not self.warp:
            return features
        band = torch.arange(bands, device=device)
        source = (band * _around_one(self.warp, batch, device)[:, None]).clamp(max=bands - 1)
        weights = (1 - (source[:, None, :] - band[:, None]).abs()).clamp(min=0)
        with torch.autocast(device.type, enabled=False):
            return features @ weights

    def mask(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Zero random runs of bands and of frames. Features are centred, so zero is the mean."""
        _, frames, bands = features.shape
        full = torch.full_like(lengths, bands)
        counts = torch.full_like(lengths, self.frequency_masks)
        kept_bands = _kept(bands, full, counts, int(self.frequency_mask_width * bands))
        counts = (lengths * self.time_masks / 100).ceil()
        kept_frames = _kept(frames, lengths, counts, self.time_mask_frames)
        return features * kept_bands[:, None, :] * kept_frames[:, :, None]


def _around_one(spread: float, count: int, device: torch.device) -> torch.Tensor:
    return 1 + spread * (2 * torch.rand(count, device=device) - 1)


def _kept(size: int, lengths: torch.Tensor, counts: torch.Tensor, widest: int) -> torch.Tensor:
    """Return a (batch, size) mask that is 0 within `counts` random runs in each length, else 1.

    The runs are at most `widest` long.
    """
    shape, device = (len(lengths), int(counts.max())), lengths.device
    width = torch.randint(widest + 1, shape, device=device)
    width *= torch.arange(shape[1], device=device) < counts[:, None]
    start = (torch.rand(shape, device=device) * (lengths[:, None] - width + 1).clamp(min=0)).long()
    position = torch.arange(size, device=device)[None, :, None]
    inside = (position >= start[:, None]) & (position < (start + width)[:, None])
    return (~inside.any(dim=2)).float()
