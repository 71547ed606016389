"""The Sound of Pixels (Zhao et al., 2018): mix two videos' sounds, and recover each by its look."""

from typing import Any, Literal

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.audiovisual.footage import Footage, survey_footage
from mmflow.tasks.audiovisual.separation.duets import Duet
from mmflow.tasks.audiovisual.separation.spectra import Spectra, magnitude
from mmflow.tasks.audiovisual.vision import FrameNetwork, Vision, convolution
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts
from mmflow.training.neural import Neural
from mmflow.training.sampler import WindowSampler

_EQUALISER_BANDS = 12


class MixtureCollator(Collator):
    """Gives a stretch of each video's `sounds` and `frames`, with how to mix it with another."""

    def __init__(self, config: Any, rate: int) -> None:
        self._config, self._rate = config, rate

    def moments(self, middle: float) -> np.ndarray:
        """Return the times of the frames that show a source whose sound has this middle."""
        count = self._config.frames
        return middle + self._config.frame_gap * (np.arange(count) - (count - 1) / 2)

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """Each row is mixed with the next one from another video, so each is transformed once."""
        size = self._config.steps * self._config.spectra.hop - 1
        sounds, frames = np.zeros((len(rows), size), np.float32), []
        for sound, row in zip(sounds, rows, strict=True):
            video = Footage(data, row)
            start = random.integers(max(len(video.sound) - size, 0) + 1)
            sound[: len(video.sound)] = video.sound[start : start + size]
            shown = video.at(self.moments((start + size / 2) / self._rate))
            frames.append(shown[:, :, :: random.choice([1, -1])])
        decibels = random.normal(0, self._config.colouring, (len(rows), 1, _EQUALISER_BANDS))
        gains = random.uniform(0.25, 0.75, (len(rows), 1, 1)) * 10 ** (decibels / 20)
        names = [group or row for group, row in zip(data.values("group", rows), rows, strict=True)]
        ring = names * 2
        partners = [
            next((at for at in range(place, len(ring)) if ring[at] != name), place) % len(rows)
            for place, name in enumerate(names)
        ]
        heard = (random.random(len(rows)) >= self._config.solos) & (
            partners != np.arange(len(rows))
        )
        arrays = {
            "sounds": sounds,
            "frames": np.stack(frames),
            "partners": partners,
            "heard": heard,
        }
        arrays["gains"] = gains.astype(np.float32)
        return {name: torch.as_tensor(value) for name, value in arrays.items()}


class SoundOfPixels(Neural):
    """A picture's features weigh the components into which a U-Net divides a sound."""

    class Config(Neural.Config):
        vision: Vision = Vision()
        frames: PositiveInt = 1  # that show a source, around the middle of its sound
        frame_gap: NonNegativeFloat = 3  # seconds
        spectra: Spectra = Spectra()
        steps: PositiveInt = 64  # of the spectrogram, in a training mixture
        width: PositiveInt = 16  # of the U-Net's first level
        levels: int = pydantic.Field(default=6, ge=2, le=9)
        components: PositiveInt = 16  # the paper's K
        # `official` is the binary mask of the authors' code, which is applied as 0 or 1.
        mask: Literal["binary", "ratio", "official"] = "binary"
        weighted: bool = True
        colouring: NonNegativeFloat = 5  # decibels by which a random equaliser varies each source
        solos: Fraction = 0.1  # of mixtures, in which one source is silent

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.rate: int = facts["audio"]["sample_rate"]
        self.spectra: Spectra = config.spectra
        self.collator = MixtureCollator(config, self.rate)
        self.sampler = WindowSampler(config.steps * self.spectra.hop)
        self.video = FrameNetwork(config.vision, facts["size"], maps=True)
        self.project = nn.Conv2d(self.video.width, config.components, 1)
        self.audio = UNet(config.width, config.levels, config.components)
        self.scale = nn.Parameter(torch.ones(config.components))
        self.bias = nn.Parameter(torch.tensor(-2.0))  # so that a pixel that shows nothing is quiet
        self.to(memory_format=torch.channels_last)

    def look(self, frames: torch.Tensor) -> torch.Tensor:
        """(videos, frames, height, width, 3) to each cell's v_k: (videos, rows, columns, K)."""
        maps = self.project(self.video(frames.flatten(end_dim=1))).permute(0, 2, 3, 1)
        return maps.unflatten(0, frames.shape[:2]).amax(dim=1).sigmoid()

    def synthesise(self, looks: torch.Tensor, mixtures: torch.Tensor) -> torch.Tensor:
        """Σ a_k v_k s_k + b. From (batch, n, K) and (batch, steps, rows), n masks' logits each."""
        components = self.audio(mixtures)  # (batch, steps, rows, K)
        logits = (looks * self.scale) @ components.flatten(1, 2).mT
        return logits.unflatten(2, mixtures.shape[1:]).float() + self.bias

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_footage(data)

    def mix(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Warped magnitudes: the mixtures (batch, steps, rows), and sources (batch, 2, ...)."""
        source_spectra, heard = self.spectra.stft(batch["sounds"]), batch["heard"][:, None, None]
        gains = F.interpolate(batch["gains"], self.spectra.rows, mode="linear", align_corners=True)
        torch.view_as_real(source_spectra).mul_(
            self.spectra.unwarp(gains)[..., None].repeat(1, 1, 1, 2)
        )
        alone = self.spectra.warp(magnitude(source_spectra))
        other = torch.view_as_real(source_spectra)[batch["partners"]].mul_(heard[..., None])
        mixtures = self.spectra.warp(magnitude(torch.view_as_complex(other).add_(source_spectra)))
        return mixtures, torch.stack([alone, alone[batch["partners"]] * heard], dim=1)

    def target_masks(self, mixtures: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
        """Return the mask of each source, given what `mix` gave."""
        if self.config.mask == "binary":
            return (sources > sources.flip(1)).float()
        ratios = sources / (mixtures[:, None] + 1e-10)
        return ratios.clamp(max=5) if self.config.mask == "ratio" else (ratios > 0.5).float()

    def loss(self, batch: Batch) -> torch.Tensor:
        mixtures, sources = self.mix(batch)
        looks = self.look(batch["frames"]).amax(dim=(1, 2))
        logits = self.synthesise(torch.stack([looks, looks[batch["partners"]]], dim=1), mixtures)
        targets = self.target_masks(mixtures, sources)
        if self.config.mask == "ratio":
            errors = (logits.sigmoid() - targets).abs()
        else:
            errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        weights = mixtures.log1p().clamp(1e-3, 10)[:, None] if self.config.weighted else 1
        return (weights * errors).mean()

    @torch.no_grad()
    def masks(self, looks: torch.Tensor, mixture: torch.Tensor) -> torch.Tensor:
        """Warped masks for (n, K) looks, from a complex spectrogram."""
        warped = self.spectra.warp(magnitude(mixture))
        return self.synthesise(looks[None], warped[None])[0].sigmoid()

    def sounds_of(self, looks: torch.Tensor, samples: np.ndarray) -> np.ndarray:
        """Return (n, samples): what of a sound belongs to each of (n, K) looks."""
        mixture = self.spectra.stft(torch.tensor(samples, device=self.device))
        masks = self.spectra.unwarp(self.masks(looks, mixture))
        if self.config.mask == "official":
            masks = (masks > 0.5).float()
        return self.spectra.masked(masks, mixture, len(samples)).cpu().numpy()

    @torch.no_grad()
    def separate(self, duet: Duet) -> np.ndarray:
        """Return (2, samples): the sound of each of a duet's videos."""
        pairs = zip(duet.videos, duet.middles, strict=True)
        frames = np.stack([video.at(self.collator.moments(middle)) for video, middle in pairs])
        looks = self.eval().look(torch.from_numpy(frames).to(self.device)).amax(dim=(1, 2))
        return self.sounds_of(looks, duet.mixture)


class UNet(nn.Module):
    """Magnitudes (batch, steps, rows) to the components s_k, (batch, steps, rows, K)."""

    def __init__(self, width: int, levels: int, components: int) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(levels)]
        self.down = nn.ModuleList(
            convolution(*pair, 4, 2, 1) for pair in zip([1, *widths], widths, strict=False)
        )
        sizes = [widths[-1], *(2 * level_width for level_width in widths[-2:0:-1])]
        self.up = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(size, level_width, 4, 2, 1, bias=False),
                nn.BatchNorm2d(level_width),
                nn.ReLU(),
            )
            for size, level_width in zip(sizes, widths[-2::-1], strict=True)
        )
        self.last = nn.ConvTranspose2d(2 * width, components, 4, 2, 1)

    def forward(self, magnitudes: torch.Tensor) -> torch.Tensor:
        (steps, rows), multiple = magnitudes.shape[1:], 2 ** len(self.down)
        level = magnitudes.mean(dim=(1, 2), keepdim=True) + 1e-10  # so that gain does not matter
        x = F.pad(magnitudes / level, (0, -rows % multiple, 0, -steps % multiple))
        x, skips = (x + 0.01).log()[:, None], []
        for layer in self.down:
            skips.append(x := layer(x))
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            x = torch.cat([layer(x), skip], dim=1)
        return self.last(x).permute(0, 2, 3, 1)[:, :steps, :rows]
