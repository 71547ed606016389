"""Aligners that learn from pairs of clips of one action. They see no events."""

from typing import Any

import numpy as np
import pydantic
import torch
from pydantic import PositiveFloat, PositiveInt

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Fraction, Settings
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.alignment.clips import Clip, Track, clips_of
from mmflow.tasks.alignment.encoder import Embedder, EmbedderSettings
from mmflow.tasks.alignment.typical import AlignerSettings, TypicalClips, survey_video
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Features, Prediction, Run, require_features
from mmflow.training.neural import Neural
from mmflow.training.train_settings import TrainSettings
from mmflow.training.trainer import Loss


class Training(TrainSettings):
    """The defaults of the models that align."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 4
    lr: PositiveFloat = 2e-3


class Sampling(Settings):
    """How a clip is seen in one step of training."""

    frames: int = pydantic.Field(20, ge=2, le=2_000)
    crop: float = pydantic.Field(0.05, ge=0, lt=0.5)  # of each end, at most
    speed: Fraction = 0.2  # the largest change of pace, up or down

    def window(self, clip: Clip, random: np.random.Generator) -> tuple[float, float]:
        """The first and the last position of a randomly cropped clip."""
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


class PairCollator(Collator):
    """Gives what the embedder needs of retimed clips, their steps' `times`, and their `pairs`."""

    def __init__(self, config: Any, embedder: Embedder) -> None:
        self._config, self._embedder = config, embedder
        self._partners: dict[str, list[Clip]] = {}

    def draw_partners_from(self, clips: list[Clip]) -> None:
        """Note the training clips. Raises if no two of them show the same action."""
        self._partners = {}
        for clip in clips:
            self._partners.setdefault(clip.action, []).append(clip)
        if len(self._partners) == len(clips) > 1:
            raise MmflowError(
                "No two training clips have the same `label`, so none can be paired. "
                "Label each clip with its action."
            )

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """A clip that is alone of its action in the batch brings a partner along."""
        clips = clips_of(data, rows)
        actions = [clip.action for clip in clips]
        for clip in [clip for clip in clips if actions.count(clip.action) == 1]:
            others = [other for other in self._partners[clip.action] if other.row != clip.row]
            clips.append(others[random.integers(len(others))] if others else clip)
        draws = [self._config.draw(self._config.window(clip, random), random) for clip in clips]
        tracks = [clip.video(positions) for clip, (positions, _) in zip(clips, draws, strict=True)]
        pairs = [
            (a, b)
            for a, first in enumerate(clips)
            for b, second in enumerate(clips)
            if a != b and first.action == second.action
        ]
        times = np.stack([steps / len(positions) for positions, steps in draws])
        batch = self._embedder.gather(tracks, [steps for _, steps in draws], random)
        return batch | {"pairs": torch.tensor(pairs), "times": torch.from_numpy(times).float()}


class Learned(Neural):
    """A subclass defines `pair_loss`."""

    class Config(AlignerSettings, Neural.Config, EmbedderSettings, Sampling):
        train: Training = Training()

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.encoder = Embedder(config, facts["shape"])
        self.collator = PairCollator(config, self.encoder)
        self.typical = TypicalClips(self.embed, facts, config.phases)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        if config.image_encoder:
            require_features({"video": ("frames",)}, features, "An `encoder` or a `backbone`")

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_video(data, rows)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        self.collator.draw_partners_from(clips_of(data, rows))
        return super().learnable(data, rows)

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        self.typical.forget()
        summary = super().fit(data, fold, run)
        return summary | self.typical.remember(clips_of(data, fold.train))

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.typical.describe(data, rows)

    def loss(self, batch: Batch) -> Loss:
        embeddings = self.encoder(batch["frames"], batch["clips"], batch["contexts"])
        with torch.autocast(embeddings.device.type, enabled=False):
            return self.pair_loss(embeddings, batch["times"], *batch["pairs"].T)

    def pair_loss(
        self, embeddings: torch.Tensor, times: torch.Tensor, a: torch.Tensor, b: torch.Tensor
    ) -> Loss:
        """Embeddings are (clips, steps, size), at times from 0 to 1. Clip a[n] pairs with b[n]."""
        raise NotImplementedError

    def embed(self, video: Track) -> np.ndarray:
        """Return (steps, size) embeddings, as float32."""
        return self.encoder.embed(video)
