"""The encoders that models share: a question as words, and an image as regions."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.features.regions import grid_boxes
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.layers import Stem, picture_size, pictures
from mmflow.tasks.vqa.wording import PADDING, UNKNOWN
from mmflow.training.model import Facts
from mmflow.training.neural import Batch


class Words(NamedTuple):
    embedded: Tensor  # (batch, words, width)
    states: Tensor  # the same, of the LSTM
    mask: Tensor  # (batch, words)
    summary: Tensor  # (batch, width)


class Regions(NamedTuple):
    values: Tensor  # (batch, regions, width)
    mask: Tensor  # (batch, regions), true at least once in each row
    boxes: Tensor  # (batch, regions, 4)


class WordEncoder(nn.Module):
    """An LSTM that runs forwards, so that padding never reaches a word's state."""

    def __init__(self, words: int, width: int, recurrent: bool = True) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width, PADDING)
        nn.init.zeros_(self.embedding.weight[UNKNOWN])  # training never meets it
        self.lstm = nn.LSTM(width, width, batch_first=True) if recurrent else None
        if self.lstm:
            remember(self.lstm)

    def forward(self, words: Tensor) -> Words:
        embedded, mask = self.embedding(words), words != PADDING
        states = self.lstm(embedded)[0] if self.lstm else embedded
        states = F.rms_norm(states.float(), states.shape[2:], eps=1e-6)  # or products start tiny
        return Words(embedded, states, mask, last_states(states, mask))


def remember(lstm: nn.Module) -> None:
    """Start with the forget gate open, so that a question's first words reach its end."""
    for name, bias in lstm.named_parameters():
        if name.startswith("bias_ih"):
            nn.init.constant_(bias.chunk(4)[1], 2)


def last_states(states: Tensor, mask: Tensor) -> Tensor:
    return states.take_along_dim(mask.sum(1)[:, None, None] - 1, 1)[:, 0]


def note_images(data: Dataset) -> Facts:
    """The width of stored regions; or else the size of the pictures."""
    if (images := data.sides.get("images")) and "regions" in images.table.column_names:
        widths = np.unique(images.arrays("regions").lengths // images.arrays("boxes").lengths)
        if len(widths) > 1:
            raise MmflowError(f"Regions have {widths.tolist()} values. Give all of them as many.")
        is_grid = data.manifest["features"].get("image", {}).get("kind") == "grid"
        side = math.isqrt(images.arrays("boxes").lengths[0])
        return {"region_values": int(widths[0]), "is_grid": is_grid, "cells": [side, side]}
    return {"size": picture_size(data), "is_grid": True}


class RegionEncoder(nn.Module):
    """Of a detector's objects, of stored regions, or of the cells of a CNN that trains with it."""

    def __init__(self, config: Any, facts: Facts, detector: Detector | None = None) -> None:
        super().__init__()
        self.is_grid, self.stem = facts["is_grid"] and not detector, None
        self.values = facts.get("region_values")
        if detector:
            self.values = detector.config.width + detector.head.out_channels - 3
        elif not self.values:
            self.stem = Stem(config.channels, config.stride, config.layers)
        self._cells = facts.get("cells") or [
            math.ceil(side // 4 / (config.stride // 4)) for side in reversed(facts["size"])
        ]
        self.project = nn.Linear(self.values or config.channels, config.width)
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

    def inputs(self, data: Dataset, rows: Rows, detector: Detector | None = None) -> Batch:
        images, rows = data.sides["images"], data.rows_in("images")[rows]
        if self.stem:
            rows, places = np.unique(rows, return_inverse=True)  # each picture once
            pixels = torch.from_numpy(pictures(images, rows))
            return {"pixels": pixels, "picture_of": torch.from_numpy(places)}
        if detector:
            objects = detector.detect(images, rows)
            mask, boxes = objects.at_least_one(), objects.boxes()
            values = np.concatenate([objects.features, 4 * objects.chances], axis=2)
        else:
            boxes = images.arrays("boxes").padded(rows)
            counts = images.arrays("boxes").lengths[rows]
            mask = np.arange(boxes.shape[1]) < counts[:, None]
            if (images.arrays("regions").lengths[rows] != counts * self.values).any():
                raise MmflowError(
                    f"The model takes regions of {self.values} values. Give it those."
                )
            values = images.arrays("regions").padded(rows).reshape(*mask.shape, -1)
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
