"""Visually Indicated Sounds (Owens et al., 2016): a CNN and an LSTM regress the cochleagram."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.data.windows import overlapping
from mmflow.tasks.audiovisual.impacts.foley import Foley, survey_hits
from mmflow.tasks.audiovisual.impacts.frozen_frames import TICK, FrozenFrames, FrozenVision
from mmflow.tasks.audiovisual.impacts.hits import around, loudness
from mmflow.tasks.audiovisual.impacts.windows import (
    CONTEXT,
    FeatureCollator,
    WindowCollator,
    stacked,
)
from mmflow.tasks.audiovisual.vision import FrameNetwork, Vision
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction, Run
from mmflow.training.neural import Neural
from mmflow.training.sampler import WindowSampler

_SURVEYED = 200  # videos that the principal components come from


class VisuallyIndicatedSounds(Neural):
    """One CNN sees motion and another colour. An LSTM turns both into the sound's components."""

    class Config(Neural.Config):
        vision: Vision = Vision(channels=[16, 32, 64, 64])
        frozen: FrozenVision | None = None  # a pretrained network in place of `vision`
        dropout: Fraction = 0.6  # of its features
        width: PositiveInt = 128
        layers: PositiveInt = 1
        components: PositiveInt = 10
        seconds: PositiveFloat = 1.5  # that the LSTM runs for
        lag: NonNegativeFloat = 0.09  # seconds by which its output trails, so that it sees ahead
        epsilon: PositiveFloat = 0.3  # errors well above it count as outliers
        shift: Fraction = 0.06  # of the picture, at most, by which a training window is moved
        # If set, a video's hits get the training hits' usual loudness, and vary by this power.
        contrast: Fraction | None = None

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.foley, width = Foley(facts, self.at_hits), config.width
        self.frozen: FrozenFrames | None = None
        if config.frozen:
            self.frozen = FrozenFrames(config.frozen, facts["size"], facts["audio"]["rate"])
            self.collator = FeatureCollator(config, facts, self.frozen)
            self.context = nn.Linear(len(CONTEXT) * self.frozen.widths[0], width)
            nn.init.zeros_(self.context.weight)  # few hits could not unlearn a random start
            inputs = width + self.frozen.widths[1]
        else:
            self.collator = WindowCollator(config, facts)
            self.motion = FrameNetwork(config.vision, facts["size"], motion=True)
            self.colour = FrameNetwork(config.vision, facts["size"])
            inputs = 2 * self.motion.width
        self.sampler = WindowSampler(self.collator.steps)
        self.lstm = nn.LSTM(inputs, width, config.layers, batch_first=True)
        self.head = nn.Linear(width, len(facts["axes"]))
        self.to(memory_format=torch.channels_last)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_hits(data, rows)
        heard = data.arrays("audio").joined(rows[evenly_spaced(len(rows), _SURVEYED)])
        axes = np.linalg.eigh(np.cov(heard.T))[1].T[::-1][: config.components]
        return facts | {"mean": heard.mean(axis=0), "axes": axes.astype(np.float32)}

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        if self.frozen:
            self.frozen.cache(data, run)

    def forward(self, batch: Batch) -> torch.Tensor:
        """The principal components, (batch, steps, components)."""
        if self.frozen:
            return self._from_features(*batch["features"].split(self.frozen.widths, dim=2))
        return self._from_pixels(batch["frames"], batch["shown"])

    def _from_features(self, motion: torch.Tensor, colour: torch.Tensor) -> torch.Tensor:
        """Each tick is seen in its context, and the LSTM adds to what that gives."""
        contexts = motion.unfold(1, len(CONTEXT), 1).flatten(2)
        ticks = self.context(F.dropout(contexts, self.config.dropout, self.training))
        size = TICK * (ticks.shape[1] - 1) + 1
        steps = F.interpolate(ticks.mT, size, mode="linear", align_corners=True).mT[:, :-1]
        colour = F.dropout(colour[:, :1], self.config.dropout, self.training)
        both = torch.cat([steps, colour.expand(-1, steps.shape[1], -1)], dim=2)
        return self.head(steps + self.lstm(both)[0]).float()

    def _from_pixels(self, frames: torch.Tensor, shown: torch.Tensor) -> torch.Tensor:
        grey = frames[..., 0] // 4 + frames[..., 1] // 2 + frames[..., 2] // 4
        # A space-time frame has the grey frames before, at and after it as its three channels.
        spacetime = torch.stack([grey[:, :-2], grey[:, 1:-1], grey[:, 2:]], dim=-1)
        motion = self.motion(spacetime.flatten(end_dim=1)).amax(dim=(2, 3))
        example = torch.arange(len(shown), device=shown.device)[:, None]
        motion = motion.unflatten(0, spacetime.shape[:2])[example, shown]  # at the sound's rate
        colour = self.colour(frames[:, 1]).amax(dim=(2, 3))[:, None].expand_as(motion)
        states = self.lstm(torch.cat([motion, colour], dim=2))[0]
        return self.head(states[:, self.collator.lag :]).float()

    def loss(self, batch: Batch) -> torch.Tensor:
        if not self.frozen:
            frames, mirrored = batch["frames"], batch["mirrored"][:, None, None, None, None]
            batch = batch | {"frames": torch.where(mirrored, frames.flip(3), frames)}
        errors = (self(batch) - batch["components"]).square().sum(dim=2)
        return (self.config.epsilon + errors).log().mean()

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.foley.hits_of(self, data, rows)

    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return (times, steps, bands): what is compared with the real hits at these times."""
        hits = around(track, times, self.foley.ear.rate)
        if self.config.contrast is None or not len(hits):
            return hits
        # A regression that is unsure when a hit comes spreads it out, and so makes it too quiet.
        peaks = loudness(hits).max(axis=1) + 1e-6
        usual = np.median(loudness(self.facts["hits"]).max(axis=1))
        wanted = usual * (peaks / np.median(peaks)) ** self.config.contrast
        return hits * (wanted / peaks)[:, None, None]

    @torch.no_grad()
    def track(self, frames: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
        """In overlapping runs, since the LSTM has never run for longer than `seconds`."""
        parts, length = [], self.collator.steps
        features = self.frozen and self.frozen.of(frames, times, steps)
        margin = length // 4 // TICK * TICK if self.frozen else length // 4
        for window in overlapping([np.arange(steps)], length, margin):
            if self.frozen:
                batch = {"features": self.collator.window(features, window.start)[None]}
            else:
                batch = stacked([self.collator.window(frames, times, window.start)])
            parts.append(self.eval()(self.on_device(batch))[0, window.kept].cpu().numpy())
        return (np.concatenate(parts) @ self.facts["axes"] + self.facts["mean"]).clip(min=0)
