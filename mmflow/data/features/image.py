"""Raw pixels."""

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pydantic
from PIL import Image

from mmflow.data.example import Example
from mmflow.data.features import Feature, Record
from mmflow.data.images import centre_square, load_image


class Pictures(Feature):
    """The base of image features. Video features override `pictures` to give several frames."""

    column: ClassVar[str] = "image"
    least_work = 8 << 10
    libraries: ClassVar[tuple[str, ...]] = ("pillow",)

    def pictures(self, example: Example, least_side: int) -> list[Image.Image]:
        """Decode the example's images. `least_side` is as for `load_image`."""
        return [load_image(example.media["image"], least_side)]


class Pixels(Pictures):
    """The centre square as uint8 RGB, of shape (size, size * 3). A video's frames are stacked."""

    size: int = pydantic.Field(default=32, ge=1, le=1_024)

    def columns(self) -> dict[str, Any]:
        return {self.column: pa.large_list(pa.list_(pa.uint8(), self.size * 3))}

    def extract(self, example: Example) -> Record:
        squares = [centre_square(image, self.size) for image in self.pictures(example, self.size)]
        return {self.column: np.concatenate(squares).reshape(-1, self.size * 3)}
