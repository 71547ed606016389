"""The embedding network of TCC (Dwibedi et al., 2019), for pixels, maps, vectors or sound.

Each frame passes a stem. A step's context frames are then stacked, and pass two convolutions, max
pooling and two dense layers. No layer is told where in its clip a step lies.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pydantic
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.data.images import shift_frames
from mmflow.data.shards import evenly_spaced
from mmflow.encoders.images import ImageEncoderSettings
from mmflow.tasks.alignment.clips import Track
from mmflow.training.collator import Batch

_STEPS_AT_ONCE = 256
_LARGEST_MAP = 10  # cells across, which a stem on pixels halves its way down to


class EmbedderSettings(ImageEncoderSettings):
    """An `encoder` or a `backbone` is the stem on pixels."""

    context: list[int] = pydantic.Field([-4, -2, 0, 2, 4], min_length=1)  # steps from its own
    channels: PositiveInt = 32  # out of the stem
    width: PositiveInt = 96  # of the convolutions; the dense layers have twice as many
    pool: PositiveInt = 3  # cells across that max pooling leaves
    size: PositiveInt = 128  # of an embedding
    centre: bool = True  # take away the clip's mean, which holds the scene and the look
    dropout: Fraction = 0.1
    shift: Fraction = 0.1  # of the picture, at most, by which training moves a clip
    map_stride: Literal[4, 8, 14, 16, 32] = 16
    tune: Literal["batch_norm", "all"] = "batch_norm"  # of a `backbone`


class Embedder(nn.Module):
    """Embeds each step of a track, whose steps have the `shape` (side, side, depth)."""

    def __init__(self, config: EmbedderSettings, shape: Sequence[int]) -> None:
        super().__init__()
        self.config, (side, _, depth) = config, shape
        self.backbone: Any = None
        self.on_pixels = depth == 3 and side > 1
        stem: list[nn.Module] = []
        if config.image_encoder:
            self.backbone = self._backbone(side)
            side, _, depth = self.backbone.output_shape
        elif self.on_pixels:
            while side > _LARGEST_MAP:
                size = config.channels if stem else config.channels // 2
                stem += [nn.Conv2d(depth, size, 4, 2, 1), nn.ReLU()]
                side, depth = side // 2, size
        self.stem = nn.Sequential(*stem, nn.Conv2d(depth, config.channels, 1))
        kernel, cells = (3 if side > 1 else 1), min(config.pool, (side + 1) // 2)
        self.head = nn.Sequential(
            nn.Conv2d(len(config.context) * config.channels, config.width, kernel, 1, kernel // 2),
            nn.ReLU(),
            nn.Conv2d(config.width, config.width, kernel, 2, kernel // 2),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(cells),
            nn.Flatten(),
            nn.Dropout(config.dropout),
            nn.Linear(config.width * cells**2, 2 * config.width),
            nn.ReLU(),
            nn.Linear(2 * config.width, 2 * config.width),
            nn.ReLU(),
            nn.Linear(2 * config.width, config.size),
        )
        for layer in (*self.stem, *self.head):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)

    def _backbone(self, side: int) -> nn.Module:
        config = self.config
        backbone = config.new_image_encoder(side, config.map_stride)
        for layer in backbone.modules() if config.backbone else ():
            is_norm = isinstance(layer, nn.BatchNorm2d | nn.LayerNorm | nn.GroupNorm)
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad = is_norm or config.tune == "all"
        return backbone

    def gather(
        self, tracks: list[Track], steps: list[np.ndarray], random: np.random.Generator
    ) -> Batch:
        """What `forward` needs to embed as many `steps` of each track, with each frame once."""
        frames, contexts, start = [], [], 0
        for track, track_steps in zip(tracks, steps, strict=True):
            needed, context = self._contexts(track, track_steps)
            reach = round(self.config.shift * track.shape[0])
            frames.append(shift_frames(track[needed], *random.integers(-reach, reach + 1, 2)))
            contexts.append(context + start)
            start += len(needed)
        return {
            "frames": torch.from_numpy(np.concatenate(frames)),
            "clips": torch.from_numpy(np.repeat(range(len(frames)), list(map(len, frames)))),
            "contexts": torch.from_numpy(np.stack(contexts)),
        }

    def forward(self, frames: Tensor, clips: Tensor, contexts: Tensor) -> Tensor:
        """`contexts` is (clips, steps, context), into `frames`. Gives (clips, steps, size)."""
        maps = self._maps(frames)
        members = nn.functional.one_hot(clips, len(contexts)).T.to(maps.dtype)
        maps = _standardized(maps, maps, members, clips) if self.config.centre else maps
        return self._embeddings(maps, contexts.flatten(0, 1)).unflatten(0, contexts.shape[:2])

    @torch.no_grad()
    def embed(self, track: Track) -> np.ndarray:
        """Every step, a block at a time, however long the track is."""
        device, blocks = next(self.parameters()).device, []

        def maps_at(steps: np.ndarray) -> Tensor:
            return self._maps(torch.from_numpy(track[steps]).to(device))

        self.eval()
        sample = maps_at(evenly_spaced(len(track), _STEPS_AT_ONCE))
        members = sample.new_ones(1, len(sample))
        for steps in np.array_split(np.arange(len(track)), -(-len(track) // _STEPS_AT_ONCE)):
            needed, context = self._contexts(track, steps)
            maps = sample[needed] if len(track) <= _STEPS_AT_ONCE else maps_at(needed)
            maps = _standardized(maps, sample, members, 0) if self.config.centre else maps
            blocks.append(self._embeddings(maps, torch.from_numpy(context).to(device)))
        return torch.cat(blocks).cpu().numpy()

    def _contexts(self, track: Track, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps whose frames are needed, and each step's context as places among those."""
        wanted = (steps[:, None] + self.config.context).clip(0, len(track) - 1)
        needed, places = np.unique(wanted, return_inverse=True)
        return needed, places.reshape(wanted.shape)

    def _maps(self, frames: Tensor) -> Tensor:
        """(frames, height, width, depth) to (frames, side, side, channels)."""
        if self.backbone:
            x = self.backbone(frames)
        else:
            x = frames.float() / 64 - 2 if self.on_pixels else frames.float()
        return self.stem(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def _embeddings(self, maps: Tensor, contexts: Tensor) -> Tensor:
        stacked = torch.cat([maps.index_select(0, column) for column in contexts.T], dim=3)
        return self.head(stacked.permute(0, 3, 1, 2)).float()


def _standardized(maps: Tensor, sample: Tensor, members: Tensor, clips: Tensor | int) -> Tensor:
    """With zero mean over time and unit variance. `members` is (clips, sample): whose each is."""
    weights, flat = (members / members.sum(dim=1, keepdim=True)).float(), sample.flatten(1).float()
    with torch.autocast(maps.device.type, enabled=False):
        means = weights @ flat
        variances = weights @ (flat - members.T.float() @ means).square().mean(dim=1)
    scales = (variances + 1e-6).rsqrt()[:, None]
    return ((maps.flatten(1) - means[clips]) * scales[clips]).to(maps.dtype).view_as(maps)
