"""Encoded words and regions, and the encoder of images that gives the regions."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.features.regions import grid_boxes
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders.images import ImageEncoderSettings
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.layers import EncoderStem, Stem, picture_size, pictures
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, require_features

_SURVEYED = 300  # images, whose regions give the mean and the scale
_LEAST_DEVIATION = 0.1  # of the mean deviation, or a value that hardly varies would magnify noise


class Words(NamedTuple):
    """Encoded questions."""

    embedded: Tensor  # (batch, words, width), and zero in the padding
    states: Tensor  # the same, of the LSTM
    mask: Tensor  # (batch, words)
    summary: Tensor  # (batch, width)


class Regions(NamedTuple):
    """Encoded images."""

    values: Tensor  # (batch, regions, width)
    mask: Tensor  # (batch, regions), true at least once in each row
    boxes: Tensor  # (batch, regions, 4)


def remember(lstm: nn.Module) -> None:
    """Start with the forget gate open, so that a question's first words reach its end."""
    for name, bias in lstm.named_parameters():
        if name.startswith("bias_ih"):
            nn.init.constant_(bias.chunk(4)[1], 2)


def last_states(states: Tensor, mask: Tensor) -> Tensor:
    """Each question's state at its last word, from (batch, words, width) to (batch, width)."""
    return states.take_along_dim(mask.sum(1)[:, None, None] - 1, 1)[:, 0]


class ImageSettings(ImageEncoderSettings):
    """The keys of the CNN that is trained on pixels, or of the encoder in its place."""

    channels: int = pydantic.Field(64, ge=2)
    stride: Literal[8, 16, 32] = 16
    layers: NonNegativeInt = 0  # after the last that shrinks the map
    shift: NonNegativeInt = 6  # pixels by which training moves an image, at most


def check_images(config: Any, features: Features) -> None:
    """Refuse features from which an `ImageEncoder` with these settings can make no regions."""
    if config.image_encoder:
        if getattr(config, "detector", None) or "regions" in features:
            raise MmflowError(
                "An `encoder` goes with no `detector` and no `regions`. Take one out."
            )
        require_features({"image": ("picture",)}, features, "An `encoder`")
    elif "regions" not in features:
        require_features({"image": ("picture", "grid", "objects")}, features, "This model")


def survey_images(data: Dataset, rows: Rows) -> Facts:
    """The width, mean and scale of stored regions; or else the size of the pictures."""
    if (images := data.sides.get("images")) and "regions" in images.table.column_names:
        widths = np.unique(images.arrays("regions").lengths // images.arrays("boxes").lengths)
        if len(widths) > 1:
            raise MmflowError(f"Regions have {widths.tolist()} values. Give all of them as many.")
        is_grid = data.manifest["features"].get("image", {}).get("kind") == "grid"
        side = math.isqrt(images.arrays("boxes").lengths[0])
        facts = {"region_values": int(widths[0]), "is_grid": is_grid, "cells": [side, side]}
        return facts | _survey_regions(images, data.rows_in("images")[rows], int(widths[0]))
    return {"size": picture_size(data), "is_grid": True}


def _survey_regions(images: Dataset, rows: Rows, width: int) -> Facts:
    """Images of one kind, such as X-rays, share most of their features, which hides the rest."""
    if not len(rows := np.unique(rows[rows >= 0])):
        return {}
    sample = images.arrays("regions").joined(rows[evenly_spaced(len(rows), _SURVEYED)])
    sample = sample.reshape(-1, width).astype(np.float32)
    deviations = sample.std(axis=0)
    scale = deviations + _LEAST_DEVIATION * deviations.mean() + 1e-6
    return {"region_mean": sample.mean(axis=0), "region_scale": scale}


class ImageEncoder(nn.Module):
    """Encodes a detector's objects, stored regions, or the cells of a map of the pixels."""

    def __init__(self, config: Any, facts: Facts, detector: Detector | None = None) -> None:
        super().__init__()
        self.is_grid = facts["is_grid"] and not detector
        self.stem: Any = None
        self.values, self.shift = facts.get("region_values"), config.shift
        self._detect = detector.detect if detector else None  # its owner holds its weights
        self._standard = facts.get("region_mean"), facts.get("region_scale")
        self._cells: list[int] = facts.get("cells", [])
        channels = config.channels
        if detector:
            self.values = detector.config.width + detector.head.out_channels - 3
        elif config.image_encoder:
            self.stem = EncoderStem(config, facts["size"][0], config.stride)
            channels = self.stem.channels
            self._cells = [math.ceil(side / config.stride) for side in reversed(facts["size"])]
        elif not self.values:
            self.stem = Stem(config.channels, config.stride, config.layers)
        self._cells = self._cells or [
            math.ceil(side // 4 / (config.stride // 4)) for side in reversed(facts["size"])
        ]
        self.project = nn.Linear(self.values or channels, config.width)
        self.place = nn.Linear(4, config.width, bias=False)
        # What a region shows should outweigh where it is, or attention takes long to begin.
        nn.init.kaiming_normal_(self.project.weight)
        nn.init.normal_(self.place.weight, std=0.05)

    def grid(self) -> list[int]:
        """Rows and columns, for a model that cannot do without them."""
        if not self.is_grid:
            raise MmflowError(
                "This model works on a map. Make the image's kind `picture` or `grid`."
            )
        return self._cells

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """Return what `forward` needs for these questions, all of which have an image."""
        images, rows = data.sides["images"], data.rows_in("images")[rows]
        if self.stem:
            rows, places = np.unique(rows, return_inverse=True)  # each picture once
            pixels = torch.from_numpy(pictures(images, rows))
            return {"pixels": pixels, "picture_of": torch.from_numpy(places)}
        if self._detect:
            objects = self._detect(images, rows)
            mask, boxes = objects.at_least_one(), objects.boxes()
            values = np.concatenate([objects.features, 4 * objects.probabilities], axis=2)
        else:
            boxes = images.arrays("boxes").padded(rows)
            counts = images.arrays("boxes").lengths[rows]
            mask = np.arange(boxes.shape[1]) < counts[:, None]
            if (images.arrays("regions").lengths[rows] != counts * self.values).any():
                raise MmflowError(
                    f"The model takes regions of {self.values} values. Give it those."
                )
            values = images.arrays("regions").padded(rows).reshape(*mask.shape, -1)
            mean, scale = self._standard
            if mean is not None:
                values = (values.astype(np.float32) - mean) / scale
        arrays = {"regions": values, "region_mask": mask, "boxes": boxes}
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def forward(self, batch: Batch) -> Regions:
        if self.stem:
            maps = self.stem(batch["pixels"])
            values = maps.permute(0, 2, 3, 1).flatten(1, 2)
            boxes = torch.from_numpy(grid_boxes(*maps.shape[2:])).to(values.device)[None]
            mask = values.new_ones(len(batch["picture_of"]), values.shape[1], dtype=torch.bool)
        else:  # stored features come at any scale
            values = F.rms_norm(batch["regions"].float(), [self.project.in_features], eps=1e-6)
            mask, boxes = batch["region_mask"], batch["boxes"]
        values = F.relu(self.project(values) + self.place(4 * boxes - 2))
        values = values.index_select(0, batch["picture_of"]) if self.stem else values
        return Regions(values, mask, boxes.expand(len(values), -1, -1))
