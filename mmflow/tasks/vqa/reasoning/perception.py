"""NS-CL's perception: a feature for each object, and its likeness to each concept's embedding."""

import weakref
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.data.clevr.world import World
from mmflow.data.questions import RELATIONS
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.layers import EncoderStem, Stem, mlp, pictures
from mmflow.tasks.vqa.reasoning.soft_executor import Concepts
from mmflow.training.collator import Batch

_SPACE = 64
_MARGIN, _TEMPERATURE = 0.15, 0.25
_REACH = 0.015  # of the image's width: the Gaussian within which a frozen map is pooled


class Embedded(nn.Module):
    """An operator maps features into a space in which each of its concepts is a direction."""

    def __init__(self, operator: nn.Module, concepts: int) -> None:
        super().__init__()
        self.operator, self.concepts = operator, nn.Parameter(torch.randn(concepts, _SPACE) / 8)

    def forward(self, features: Tensor) -> Tensor:
        cosines = F.normalize(self.operator(features), dim=-1) @ F.normalize(self.concepts).T
        return (cosines - _MARGIN) / ((1 - _MARGIN) * _TEMPERATURE)


class FrozenFeatures(nn.Module):
    """Pixels and a pretrained backbone's maps around each object. Computed once for an image."""

    def __init__(self, config: Any, width: int) -> None:
        super().__init__()
        self.backbone = config.new_image_encoder(width, 16)
        self.requires_grad_(False)
        self.size = 3 + sum(m.shape[1] for m in self.backbone.pyramid(self.backbone.blank(), 3))
        self._known: weakref.WeakKeyDictionary[Dataset, Any] = weakref.WeakKeyDictionary()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def of(self, images: Dataset, row: int, centres: np.ndarray) -> np.ndarray:
        """Return (objects, size) features around the centres in one image."""
        if row not in (known := self._known.setdefault(images, {})):
            device = next(self.parameters()).device
            pixels = torch.from_numpy(pictures(images, np.array([row]))).to(device)
            maps = [pixels.permute(0, 3, 1, 2) / 64, *self.backbone.pyramid(pixels, 3)]
            at = torch.from_numpy(centres).to(device)
            known[row] = (
                torch.cat([_pooled(level_map[0], at) for level_map in maps], 1).cpu().numpy()
            )
        return known[row]


def _pooled(maps: Tensor, centres: Tensor) -> Tensor:
    """(channels, rows, columns) to (objects, channels)."""
    weights = []
    for axis, size in enumerate(maps.shape[:0:-1]):
        gaps = torch.arange(size, device=maps.device) + 0.5 - centres[:, axis, None] * size
        weights.append((-((gaps / max(_REACH * maps.shape[2], 0.5)) ** 2) / 2).softmax(1))
    return torch.einsum("cyx,ox,oy->oc", maps, *weights)


class Perception(nn.Module):
    """Gives each object's log probability of each attribute value, and each pair's relations."""

    def __init__(self, config: Any, world: World, picture_width: int) -> None:
        super().__init__()
        self._values, self._large = len(world.values), world.number_of("size", "large")
        self.frozen: Any = None
        self.stem: Any = None
        if not config.image_encoder:
            self.stem, size = Stem(config.channels, 8, 1), config.channels
        elif config.encoder and config.encoder.tune:
            self.stem = EncoderStem(config, picture_width, 8)
            size = self.stem.channels
        else:
            self.frozen = FrozenFeatures(config, picture_width)
            size = self.frozen.size
        self.norm, self.dropout = nn.BatchNorm1d(size + 1), nn.Dropout(config.dropout)
        self.attributes = nn.ModuleList(
            Embedded(nn.Linear(size + 1, _SPACE), len(values))
            for values in world.attributes.values()
        )
        self.relations = Embedded(mlp(6, _SPACE, _SPACE), len(RELATIONS))

    def inputs(self, images: Dataset, rows: Rows, centres: np.ndarray, real: np.ndarray) -> Batch:
        """Return what `forward` needs of some images, whose objects are at `centres`."""
        arrays = {"centres": centres, "real": real}
        if self.frozen:
            arrays["features"] = np.zeros((*real.shape, self.frozen.size), np.float32)
            for image_features, row, at, found in zip(
                arrays["features"], rows, centres, real, strict=True
            ):
                image_features[found] = self.frozen.of(images, row, at[found])
        else:
            arrays["pixels"] = pictures(images, rows)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def forward(self, batch: Batch) -> Concepts:
        real, centres = batch["real"], 2 * batch["centres"] - 1
        if self.stem:
            maps = self.stem(batch["pixels"]).float()
            features = F.grid_sample(maps, centres[:, None], align_corners=False)[:, :, 0].mT
        else:
            features = batch["features"]
        with torch.autocast(real.device.type, enabled=False):
            features = torch.cat([features, centres[..., 1:]], 2)[real]  # the far look smaller
            # Twice, since batch statistics need two objects; they stay the same.
            features = self.dropout(self.norm(features.repeat(2, 1))[: len(features)])
            values = centres.new_zeros(*real.shape, self._values)
            values[real] = torch.cat([head(features).log_softmax(1) for head in self.attributes], 1)
            large = torch.zeros_like(centres[..., :1])  # such an object's centre is higher up
            if self._large is not None:
                large = values[..., self._large, None].exp().detach()
            places = torch.cat([centres, large], 2)
            gaps, middles = (
                places[:, None] - places[:, :, None],
                places[:, None] + places[:, :, None],
            )
            pairs = torch.cat([gaps * gaps.new_tensor([8, 8, 0.3]), middles / 4], 3)
            return Concepts(real, values, self.relations(pairs).permute(0, 3, 1, 2))
