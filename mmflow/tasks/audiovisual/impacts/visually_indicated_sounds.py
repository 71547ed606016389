"""Visually Indicated Sounds (Owens et al., 2016): a CNN and an LSTM regress the cochleagram."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from mmflow.core.settings import Fraction
from mmflow.data.images import shift_frames
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.data.windows import overlapping
from mmflow.tasks.audiovisual.footage import Footage, shown_at
from mmflow.tasks.audiovisual.impacts.foley import Foley, survey_hits
from mmflow.tasks.audiovisual.impacts.hits import around
from mmflow.tasks.audiovisual.vision import FrameNetwork, Vision
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Prediction
from mmflow.training.neural import Neural
from mmflow.training.sampler import WindowSampler

_SURVEYED = 200  # videos that the principal components come from


class WindowCollator(Collator):
    """Gives a random stretch of each video's `frames`, and the `components` of its sound.

    Attributes:
        steps: Of the cochleagram, in a stretch.
        lag: The further steps that the LSTM runs for.
    """

    def __init__(self, config: Any, facts: Facts) -> None:
        self._shift, self._facts, self._rate = config.shift, facts, facts["audio"]["rate"]
        self.lag = round(config.lag * self._rate)
        self.steps = max(4, round(config.seconds * self._rate))

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        windows, mirrored, sounds = [], [], []
        for video in (Footage(data, row) for row in rows):
            start = int(random.integers(max(len(video.sound) - self.steps, 0) + 1))
            frames, shown = self.window(video.frames, video.times, start)
            most = round(self._shift * frames.shape[1])
            frames = shift_frames(frames, *random.integers(-most, most + 1, 2))
            windows.append((frames, shown))
            mirrored.append(bool(random.choice([False, True])))
            sounds.append(video.sound.take(start + np.arange(self.steps), axis=0, mode="clip"))
        components = (np.stack(sounds) - self._facts["mean"]) @ self._facts["axes"].T
        return _batch(windows) | {
            "mirrored": torch.tensor(mirrored),
            "components": torch.from_numpy(components),
        }

    def window(self, frames: np.ndarray, times: np.ndarray, start: int) -> tuple[Any, Any]:
        """The frames of one run with a neighbour at each end, and which of them each step shows."""
        shown = shown_at(times, (start + np.arange(self.steps + self.lag)) / self._rate)
        numbers = np.arange(shown[0] - 1, shown[-1] + 2)
        return frames.take(numbers, axis=0, mode="clip"), shown - shown[0]


class VisuallyIndicatedSounds(Neural):
    """One CNN sees motion and another colour. An LSTM turns both into the sound's components."""

    class Config(Neural.Config):
        vision: Vision = Vision(channels=[16, 32, 64, 64])
        width: PositiveInt = 128
        layers: PositiveInt = 1
        components: PositiveInt = 10
        seconds: PositiveFloat = 1.5  # that the LSTM runs for
        lag: NonNegativeFloat = 0.09  # seconds by which its output trails, so that it sees ahead
        epsilon: PositiveFloat = 0.3  # errors well above it count as outliers
        shift: Fraction = (
            0.06  # the most that a training window is moved, as a share of the picture
        )

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.foley, self.collator = Foley(facts), WindowCollator(config, facts)
        self.lag, self.steps = self.collator.lag, self.collator.steps
        self.sampler = WindowSampler(self.steps)
        self.motion = FrameNetwork(config.vision, facts["size"], motion=True)
        self.colour = FrameNetwork(config.vision, facts["size"])
        self.lstm = nn.LSTM(2 * self.motion.width, config.width, config.layers, batch_first=True)
        self.head = nn.Linear(config.width, len(facts["axes"]))
        self.to(memory_format=torch.channels_last)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_hits(data, rows)
        heard = data.arrays("audio").joined(rows[evenly_spaced(len(rows), _SURVEYED)])
        axes = np.linalg.eigh(np.cov(heard.T))[1].T[::-1][: config.components]
        return facts | {"mean": heard.mean(axis=0), "axes": axes.astype(np.float32)}

    def forward(self, batch: Batch) -> torch.Tensor:
        """The principal components, (batch, steps, components)."""
        frames, shown = batch["frames"], batch["shown"]
        grey = frames[..., 0] // 4 + frames[..., 1] // 2 + frames[..., 2] // 4
        # A space-time frame has the grey frames before, at and after it as its three channels.
        spacetime = torch.stack([grey[:, :-2], grey[:, 1:-1], grey[:, 2:]], dim=-1)
        motion = self.motion(spacetime.flatten(end_dim=1)).amax(dim=(2, 3))
        example = torch.arange(len(shown), device=shown.device)[:, None]
        motion = motion.unflatten(0, spacetime.shape[:2])[example, shown]  # at the sound's rate
        colour = self.colour(frames[:, 1]).amax(dim=(2, 3))[:, None].expand_as(motion)
        return self.head(self.lstm(torch.cat([motion, colour], dim=2))[0][:, self.lag :]).float()

    def loss(self, batch: Batch) -> torch.Tensor:
        frames, mirrored = batch["frames"], batch["mirrored"][:, None, None, None, None]
        batch = batch | {"frames": torch.where(mirrored, frames.flip(3), frames)}
        errors = (self(batch) - batch["components"]).square().sum(dim=2)
        return (self.config.epsilon + errors).log().mean()

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.foley.hits_of(self, data, rows)

    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return (times, steps, bands): what is compared with the real hits at these times."""
        return around(track, times, self.foley.ear.rate)

    @torch.no_grad()
    def track(self, frames: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
        """In overlapping runs, since the LSTM has never run for longer than `seconds`."""
        parts = []
        for window in overlapping([np.arange(steps)], self.steps, self.steps // 4):
            batch = self.on_device(_batch([self.collator.window(frames, times, window.start)]))
            parts.append(self.eval()(batch)[0, window.kept].cpu().numpy())
        return (np.concatenate(parts) @ self.facts["axes"] + self.facts["mean"]).clip(min=0)


def _batch(windows: list[tuple[np.ndarray, np.ndarray]]) -> Batch:
    """Stack the windows. A shorter one repeats its last frame."""
    places = np.arange(max(len(frames) for frames, _ in windows))
    stacked = np.empty((len(windows), len(places), *windows[0][0].shape[1:]), np.uint8)
    for slot, (frames, _) in zip(stacked, windows, strict=True):
        frames.take(places, axis=0, mode="clip", out=slot)
    return {
        "frames": torch.from_numpy(stacked),
        "shown": torch.from_numpy(np.stack([shown for _, shown in windows])),
    }
