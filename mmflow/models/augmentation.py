"""Random changes to a training batch of pictures, videos, waveforms or frames."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from mmflow.core.settings import Fraction, Settings
from mmflow.encoders import Form
from mmflow.encoders.sequences import frame_mask
from mmflow.encoders.spec_augment import Augment


class PictureAugmentation(Settings):
    """A random crop, mirroring, and changes of brightness, contrast and saturation."""

    crop: float = Field(0.7, gt=0, le=1)  # the least fraction of the area that is kept
    flip: bool = False  # which would make a label such as `left` wrong
    colour: Fraction = 0.2  # the largest change, as a fraction

    def apply(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Change uint8 (batch, height, width, 3)."""
        count, device = len(values), values.device
        side = torch.sqrt(self.crop + (1 - self.crop) * torch.rand(count, device=device))
        is_mirrored = (torch.rand(count, device=device) < 0.5) & self.flip
        transform = torch.zeros(count, 2, 3, device=device)
        transform[:, 0, 0], transform[:, 1, 1] = torch.where(is_mirrored, -side, side), side
        transform[:, :, 2] = (1 - side[:, None]) * _uniform(1, count, 2, device=device)
        pixels = values.permute(0, 3, 1, 2).float()
        grid = F.affine_grid(transform, list(pixels.shape), align_corners=False)
        pixels = F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
        brightness, contrast, saturation = 1 + _uniform(
            self.colour, 3, count, 1, 1, 1, device=device
        )
        pixels = torch.lerp(pixels.mean(dim=1, keepdim=True), pixels, saturation)
        pixels = torch.lerp(pixels.mean(dim=(1, 2, 3), keepdim=True), pixels, contrast)
        pixels = (pixels * brightness).round().clamp(0, 255)
        return pixels.permute(0, 2, 3, 1).to(torch.uint8), lengths


class VideoAugmentation(Settings):
    """A random shift and mirroring, which are the same for all frames of a clip."""

    shift: Fraction = 0.05  # the largest, as a fraction of a side
    flip: bool = False

    def apply(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Change uint8 (batch, frames, size, size, 3). The edges repeat into what is freed."""
        count, frames, size = values.shape[:3]
        device = values.device
        shifts = (size * _uniform(self.shift, 2, count, 1, device=device)).round().long()
        rows, columns = (torch.arange(size, device=device) + shifts).clamp(0, size - 1)
        is_mirrored = (torch.rand(count, 1, device=device) < 0.5) & self.flip
        columns = torch.where(is_mirrored, columns.flip(1), columns)
        pixels = (size * rows[:, :, None] + columns[:, None]).flatten(1)
        places = (3 * pixels[..., None] + torch.arange(3, device=device)).flatten(1)
        moved = values.flatten(2).gather(2, places[:, None].expand(-1, frames, -1))
        return moved.view(values.shape), lengths


class WaveformAugmentation(Settings):
    """A random gain, a later start, and white noise."""

    gain: NonNegativeFloat = 6  # the largest change, in dB
    trim: Fraction = 0.1  # the largest fraction that is cut off the start
    noise: tuple[float, float] | None = (15, 40)  # the range of the signal-to-noise ratio, in dB

    def apply(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Change (batch, samples), and return it with its new lengths."""
        (count, longest), device = values.shape, values.device
        starts = (self.trim * lengths * torch.rand(count, device=device)).long()
        places = (starts[:, None] + torch.arange(longest, device=device)).clamp(max=longest - 1)
        lengths = lengths - starts
        is_real = frame_mask(lengths, longest)
        samples = values.gather(1, places) * is_real
        if self.noise:
            low, high = self.noise
            ratio = low + (high - low) * torch.rand(count, 1, device=device)
            level = (samples.square().sum(dim=1, keepdim=True) / lengths[:, None]).sqrt()
            noise = torch.randn(count, longest, device=device) * is_real
            samples = samples + noise * level * _amplitude(-ratio)
        return samples * _amplitude(_uniform(self.gain, count, 1, device=device)), lengths


class FrameAugmentation(Augment):
    """Speed perturbation and SpecAugment, as the speech models have them."""

    def apply(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Change (batch, frames, bands), and return it with its new lengths."""
        tempo, new_lengths = self.change_speed(values, lengths)
        frames = math.ceil(values.shape[1] / (1 - self.speed))
        values = self.mask(self.stretch(values, lengths, tempo, frames), new_lengths)
        return values * frame_mask(new_lengths, frames)[..., None], new_lengths


def augmentation_for(form: Form, modality: str) -> type[Settings] | None:
    """Return the class that augments an input which reaches its encoder in this form, if any."""
    if form == "sequence":
        return FrameAugmentation if modality == "audio" else None
    if form == "waveform":
        return WaveformAugmentation
    if form == "video":
        return VideoAugmentation
    return PictureAugmentation if form == "image" else None


def _uniform(reach: float, *shape: int, device: torch.device) -> Tensor:
    return reach * (2 * torch.rand(*shape, device=device) - 1)


def _amplitude(decibels: Tensor) -> Tensor:
    return 10 ** (decibels / 20)
