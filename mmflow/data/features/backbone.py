"""Pooled features of a timm backbone."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pydantic

from mmflow.data.example import Example
from mmflow.data.features import Record
from mmflow.data.features.image import Pictures
from mmflow.data.features.pretrained import TimmFeature


class Backbone(Pictures, TimmFeature):
    """A timm backbone's pooled output, as float32 of shape (features,). Frames are averaged."""

    size: int | None = pydantic.Field(default=None, ge=16, le=2_048)  # the backbone's own if unset

    least_work = 96 << 10
    libraries: ClassVar[tuple[str, ...]] = ("pillow", "timm", "torch")

    def columns(self) -> dict[str, Any]:
        return {self.column: pa.large_list(pa.float32())}

    def extract(self, example: Example) -> Record:
        backbone = self.network(self.size).backbone
        images = self.pictures(example, backbone.view["input_size"][-1])
        return {self.column: np.stack([backbone.crop(image) for image in images])}

    def finish(self, records: list[Record]) -> None:
        pixels = np.concatenate([record[self.column] for record in records])
        features = self.network(self.size).embed(pixels)
        for record, frames in zip(records, np.split(features, len(records)), strict=True):
            record[self.column] = frames.mean(axis=0).ravel()
