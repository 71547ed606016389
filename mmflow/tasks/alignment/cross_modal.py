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
from mmflow.tasks.alignment.encoder import Encoder, EncoderSettings
from mmflow.tasks.alignment.learned import Sampling, Training
from mmflow.tasks.alignment.synchrony import Synchronizer
from mmflow.tasks.alignment.tcc import CycleSettings, cycle_loss, similarity
from mmflow.training.model import Facts
from mmflow.training.neural import Batch, Neural


class CrossModalTcc(Synchronizer, Neural):
    class Config(Neural.Config, EncoderSettings, Sampling, CycleSettings):
        frames: int = pydantic.Field(40, ge=2, le=2_000)
        sound_channels: PositiveInt = 64
        clock_weight: NonNegativeFloat = 1
        train: Training = Training()

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        for_sound = config.model_copy(update={"backbone": None, "channels": config.sound_channels})
        self.encoders: Any = nn.ModuleDict(
            {
                "audio": Encoder(for_sound, facts["shapes"]["audio"]),
                "video": Encoder(config, facts["shapes"]["video"]),
            }
        )

    def sample(self, data: Dataset, rows: Rows, random: np.random.Generator) -> Batch:
        """Both tracks cover the same stretch of a clip, each at its own pace."""
        clips, batch = clips_of(data, rows), Batch()
        windows = [self.config.window(clip, random) for clip in clips]
        for name, encoder in self.encoders.items():
            positions, steps = zip(*(self.config.draw(w, random) for w in windows), strict=True)
            tracks = [getattr(c, name)(own) for c, own in zip(clips, positions, strict=True)]
            own = encoder.gather(tracks, steps, random)
            moments = np.stack([p[s] for p, s in zip(positions, steps, strict=True)])
            own["moments"] = torch.from_numpy(moments).float()  # in steps of the clip
            batch |= {f"{name}_{key}": value for key, value in own.items()}
        return batch | {"lengths": torch.tensor([len(clip) for clip in clips])}

    def loss(self, batch: Batch) -> Tensor:
        config, sides = self.config, []
        for name, encoder in self.encoders.items():
            embeddings = encoder(
                *(batch[f"{name}_{key}"] for key in ("frames", "clips", "contexts"))
            )
            sides.append((embeddings, batch[f"{name}_moments"]))
        loss = torch.zeros((), device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            for (u, own), (v, others) in sides, reversed(sides):
                loss += cycle_loss(u, v, own / batch["lengths"][:, None], config)
                same_moment = (-(own[:, None] - others[:, :, None]).square() / 2).softmax(dim=1)
                way_out = similarity(v, u, config.temperature)  # (clips, v's steps, u's steps)
                loss += config.clock_weight * F.cross_entropy(way_out, same_moment)
        return loss / 2

    def embed(self, track: Track, modality: str) -> np.ndarray:
        return self.encoders[modality].embed(track)
