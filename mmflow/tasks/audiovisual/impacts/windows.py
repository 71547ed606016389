"""Stretches of a video and of its sound, as batches: of pixels, or of frozen features."""

from typing import Any

import numpy as np
import torch

from mmflow.data.images import shift_frames
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.audiovisual.footage import Footage, shown_at
from mmflow.tasks.audiovisual.impacts.frozen_frames import TICK, FrozenFrames
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts

CONTEXT = np.arange(-8, 7)  # the ticks around its own that each one sees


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
        return stacked(windows) | {
            "mirrored": torch.tensor(mirrored),
            "components": _components(sounds, self._facts),
        }

    def window(self, frames: np.ndarray, times: np.ndarray, start: int) -> tuple[Any, Any]:
        """The frames of one run with a neighbour at each end, and which of them each step shows."""
        shown = shown_at(times, (start + np.arange(self.steps + self.lag)) / self._rate)
        numbers = np.arange(shown[0] - 1, shown[-1] + 2)
        return frames.take(numbers, axis=0, mode="clip"), shown - shown[0]


class FeatureCollator(Collator):
    """Gives a random stretch of each video's frozen `features`, and its sound's `components`.

    Attributes:
        steps: Of the cochleagram, in a stretch.
    """

    def __init__(self, config: Any, facts: Facts, frozen: FrozenFrames) -> None:
        self._facts, self._frozen = facts, frozen
        self.steps = TICK * max(2, round(config.seconds * facts["audio"]["rate"] / TICK))

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        windows, sounds = [], []
        for row in rows:
            sound = data.arrays("audio")[row]
            start = TICK * int(random.integers(max(len(sound) - self.steps, 0) // TICK + 1))
            windows.append(self.window(self._frozen.of_row(data, row), start))
            sounds.append(sound.take(start + np.arange(self.steps), axis=0, mode="clip"))
        return {"features": torch.stack(windows), "components": _components(sounds, self._facts)}

    def window(self, features: np.ndarray, start: int) -> torch.Tensor:
        """The ticks of a stretch that begins at the step `start`, with their context."""
        ticks = start // TICK + np.arange(CONTEXT[0], self.steps // TICK + 1 + CONTEXT[-1])
        return torch.from_numpy(features.take(ticks, axis=0, mode="clip")).float()


def _components(sounds: list[np.ndarray], facts: Facts) -> torch.Tensor:
    return torch.from_numpy((np.stack(sounds) - facts["mean"]) @ facts["axes"].T)


def stacked(windows: list[tuple[np.ndarray, np.ndarray]]) -> Batch:
    """Stack the windows. A shorter one repeats its last frame."""
    places = np.arange(max(len(frames) for frames, _ in windows))
    pixels = np.empty((len(windows), len(places), *windows[0][0].shape[1:]), np.uint8)
    for slot, (frames, _) in zip(pixels, windows, strict=True):
        frames.take(places, axis=0, mode="clip", out=slot)
    return {
        "frames": torch.from_numpy(pixels),
        "shown": torch.from_numpy(np.stack([shown for _, shown in windows])),
    }
