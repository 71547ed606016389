"""TCC across modalities: a sound's steps cycle through its picture's, and the other way round.

Cycles hold as well if sound and picture are matched a little late or early throughout. A second
term settles that from their common clock: the way out should lead to the same moment.
"""

from typing import Any

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.alignment.clips import Track, clips_of
from mmflow.tasks.alignment.encoder import Embedder, EmbedderSettings
from mmflow.tasks.alignment.learned import Sampling, Training
from mmflow.tasks.alignment.synchronizer import sound_lags, survey_tracks
from mmflow.tasks.alignment.tcc import CycleSettings, cycle_loss, similarity
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Prediction
from mmflow.training.neural import Neural


class TrackCollator(Collator):
    """Gives what each modality's embedder needs, under keys that start with that modality."""

    def __init__(self, config: Any, embedders: Any) -> None:
        self._config, self._embedders = config, embedders

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """Both tracks cover the same stretch of a clip, each at its own pace."""
        clips = clips_of(data, rows)
        windows = [self._config.window(clip, random) for clip in clips]
        for name, encoder in self._embedders.items():
            positions, steps = zip(*(self._config.draw(w, random) for w in windows), strict=True)
            tracks = [getattr(c, name)(places) for c, places in zip(clips, positions, strict=True)]
            gathered = encoder.gather(tracks, steps, random)
            moments = np.stack([p[s] for p, s in zip(positions, steps, strict=True)])
            gathered["moments"] = torch.from_numpy(moments).float()  # in steps of the clip
            batch |= {f"{name}_{key}": value for key, value in gathered.items()}
        return batch | {"lengths": torch.tensor([len(clip) for clip in clips])}


class CrossModalTcc(Neural):
    """An embedder for the sound and one for the picture, into one space."""

    class Config(Neural.Config, EmbedderSettings, Sampling, CycleSettings):
        frames: int = pydantic.Field(40, ge=2, le=2_000)
        sound_channels: PositiveInt = 64
        clock_weight: NonNegativeFloat = 1
        train: Training = Training()

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        for_sound = config.model_copy(
            update={"encoder": None, "backbone": None, "channels": config.sound_channels}
        )
        self.encoders: Any = nn.ModuleDict(
            {
                "audio": Embedder(for_sound, facts["shapes"]["audio"]),
                "video": Embedder(config, facts["shapes"]["video"]),
            }
        )
        self.collator = TrackCollator(config, self.encoders)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_tracks(data, rows)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return sound_lags(self, data, rows)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        config, sides = self.config, []
        for name, encoder in self.encoders.items():
            embeddings = encoder(
                *(batch[f"{name}_{key}"] for key in ("frames", "clips", "contexts"))
            )
            sides.append((embeddings, batch[f"{name}_moments"]))
        cycle, clock = torch.zeros(2, device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            for (u, u_moments), (v, others) in sides, reversed(sides):
                cycle = cycle + cycle_loss(u, v, u_moments / batch["lengths"][:, None], config)
                apart = u_moments[:, None] - others[:, :, None]
                same_moment = (-apart.square() / 2).softmax(dim=1)
                way_out = similarity(v, u, config.temperature)  # (clips, v's steps, u's steps)
                clock = clock + F.cross_entropy(way_out, same_moment)
        return {"cycle": cycle / 2, "clock": config.clock_weight * clock / 2}

    def embed(self, track: Track, modality: str) -> np.ndarray:
        """Return (steps, size) embeddings of an `audio` or a `video` track."""
        return self.encoders[modality].embed(track)
