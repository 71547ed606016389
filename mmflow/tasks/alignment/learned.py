"""Aligners that learn from pairs of clips of one action. They see no events."""

from typing import Any

import numpy as np
import pydantic
import torch
from pydantic import PositiveFloat, PositiveInt

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings, Share
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.alignment.aligner import Aligner
from mmflow.tasks.alignment.clips import Clip, Track, clips_of
from mmflow.tasks.alignment.encoder import Encoder, EncoderSettings
from mmflow.training.model import Facts, Features, require_features
from mmflow.training.neural import Batch, Neural, TrainSettings


class Training(TrainSettings):
    epochs: PositiveInt = 100
    batch_size: PositiveInt = 4
    lr: PositiveFloat = 2e-3


class Sampling(Settings):
    """How a clip is seen in one step of training."""

    frames: int = pydantic.Field(20, ge=2, le=2_000)
    crop: float = pydantic.Field(0.05, ge=0, lt=0.5)  # of each end, at most
    speed: Share = 0.2  # the largest change of pace, up or down

    def window(self, clip: Clip, random: np.random.Generator) -> tuple[float, float]:
        start, end = random.uniform(0, self.crop, 2) * (len(clip) - 1)
        return start, len(clip) - 1 - end

    def draw(
        self, window: tuple[float, float], random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the retimed clip, and one of its steps from each equal stretch."""
        start, end = window
        count = round((end - start) * random.uniform(1 - self.speed, 1 + self.speed)) + 1
        steps = (np.arange(self.frames) + random.random(self.frames)) * count / self.frames
        return np.linspace(start, end, count), steps.astype(int)


class Learned(Aligner, Neural):
    class Config(Aligner.Config, Neural.Config, EncoderSettings, Sampling):
        train: Training = Training()

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        if config.backbone:
            require_features({"video": ("frames",)}, features, "Tuning a `backbone`")

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = Encoder(config, facts["shape"])
        self._partners: dict[str, list[Clip]] = {}

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Also notes the clips that partners are drawn from."""
        clips, self._partners = clips_of(data, rows), {}
        for clip in clips:
            self._partners.setdefault(clip.action, []).append(clip)
        if len(self._partners) == len(clips) > 1:
            raise MmflowError(
                "No two training clips have the same `label`, so none can be paired. "
                "Label each clip with its action."
            )
        return np.ones(len(rows), bool)

    def sample(self, data: Dataset, rows: Rows, random: np.random.Generator) -> Batch:
        """A clip that is alone of its action in the batch brings a partner along."""
        clips = clips_of(data, rows)
        actions = [clip.action for clip in clips]
        for clip in [clip for clip in clips if actions.count(clip.action) == 1]:
            others = [other for other in self._partners[clip.action] if other.row != clip.row]
            clips.append(others[random.integers(len(others))] if others else clip)
        draws = [self.config.draw(self.config.window(clip, random), random) for clip in clips]
        tracks = [clip.video(positions) for clip, (positions, _) in zip(clips, draws, strict=True)]
        pairs = [
            (a, b)
            for a, first in enumerate(clips)
            for b, second in enumerate(clips)
            if a != b and first.action == second.action
        ]
        times = np.stack([steps / len(positions) for positions, steps in draws])
        batch = self.encoder.gather(tracks, [steps for _, steps in draws], random)
        return batch | {"pairs": torch.tensor(pairs), "times": torch.from_numpy(times).float()}

    def loss(self, batch: Batch) -> torch.Tensor:
        embeddings = self.encoder(batch["frames"], batch["clips"], batch["contexts"])
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.pair_loss(embeddings, batch["times"], *batch["pairs"].T)

    def pair_loss(
        self, embeddings: torch.Tensor, times: torch.Tensor, a: torch.Tensor, b: torch.Tensor
    ) -> torch.Tensor:
        """Embeddings are (clips, steps, size), at times from 0 to 1. Clip a[n] pairs with b[n]."""
        raise NotImplementedError

    def embed(self, video: Track) -> np.ndarray:
        return self.encoder.embed(video)
