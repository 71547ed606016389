"""A whole image as regions, for questions about it: pixels, a backbone's grid, or objects.

Each kind fills `image_size`, and `picture` for figures. All but pixels fill `regions`, shape
(regions, values), and `boxes`: left, top, right and bottom, as shares of the image.
"""

import functools
import zipfile
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
import pydantic
from PIL import Image

from mmflow.core.hub import HubModel
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record
from mmflow.data.features.pretrained import PretrainedFeature, TimmFeature
from mmflow.data.images import load_image

Side = Annotated[int, pydantic.Field(ge=16, le=2_048)]
_THUMBNAIL = (120, 120)
_MOST_REGIONS = 1_000
_LARGEST_FILE = 256 << 20  # bytes, unpacked
_REGION_COLUMNS = {
    "regions": pa.large_list(pa.float16()),  # flat, since its width is known only from the data
    "boxes": pa.large_list(pa.list_(pa.float32(), 4)),
}


def grid_boxes(height: int, width: int) -> np.ndarray:
    """Return the box of each cell of a feature map, row by row.

    Returns:
        Float32 of shape (height * width, 4): left, top, right and bottom, as fractions.
    """
    top, left = np.mgrid[:height, :width].reshape(2, -1)
    return (np.stack([left, top, left + 1, top + 1], 1) / ([width, height] * 2)).astype(np.float32)


def _picture_columns(width: int) -> dict[str, Any]:
    picture = pa.large_list(pa.list_(pa.uint8(), width * 3))
    return {"picture": picture, "image_size": pa.large_list(pa.int32())}


def _load(example: Example) -> Image.Image:
    return load_image(example.media["image"], least_side=None)


def _picture_record(image: Image.Image, size: tuple[int, int]) -> Record:
    pixels = np.asarray(image.resize(size)).reshape(size[1], -1)
    return {"picture": pixels, "image_size": np.array(image.size, np.int32)}


class Picture(Feature):
    """The whole image stretched to `size`, as uint8 RGB of shape (height, width * 3)."""

    size: tuple[Side, Side] = (240, 160)  # width and height

    least_work = 16 << 10
    libraries: ClassVar[tuple[str, ...]] = ("pillow",)

    def columns(self) -> dict[str, Any]:
        return _picture_columns(self.size[0])

    def extract(self, example: Example) -> Record:
        return _picture_record(_load(example), self.size)


class Grid(TimmFeature):
    """A region for each cell of a timm backbone's feature map. The image is stretched square."""

    size: Side = 224
    map_stride: int = 16
    cells: pydantic.PositiveInt | None = None  # along a side, to which the map is averaged down

    least_work = 96 << 10
    libraries: ClassVar[tuple[str, ...]] = ("pillow", "timm", "torch")

    def columns(self) -> dict[str, Any]:
        return _picture_columns(_THUMBNAIL[0]) | _REGION_COLUMNS

    def extract(self, example: Example) -> Record:
        image = _load(example)
        record = _picture_record(image, _THUMBNAIL)
        return record | {"regions": np.asarray(image.resize([self.size] * 2))}

    def finish(self, records: list[Record]) -> None:
        backbone = self.network(self.size, self.map_stride)
        maps = backbone.embed(np.stack([record["regions"] for record in records]), np.float16)
        if self.cells and self.cells < maps.shape[1]:
            maps = _averaged_down(maps, self.cells)
        for record, feature_map in zip(records, maps, strict=True):
            record |= {"regions": feature_map.ravel(), "boxes": grid_boxes(*feature_map.shape[:2])}


def _averaged_down(maps: np.ndarray, cells: int) -> np.ndarray:
    """From (images, side, side, values) to (images, cells, cells, values)."""
    import torch

    by_channel = torch.from_numpy(maps).float().permute(0, 3, 1, 2)
    pooled = torch.nn.functional.adaptive_avg_pool2d(by_channel, cells)
    return pooled.permute(0, 2, 3, 1).half().numpy()


class DetectedObjects(PretrainedFeature, HubModel):
    """A region for each of a DETR-family detector's top objects, with its last hidden state."""

    name: str = "facebook/detr-resnet-50"
    objects: int = pydantic.Field(default=36, ge=1, le=_MOST_REGIONS)

    least_work = 4 << 20
    libraries: ClassVar[tuple[str, ...]] = ("pillow", "torch", "transformers")

    def columns(self) -> dict[str, Any]:
        return _picture_columns(_THUMBNAIL[0]) | _REGION_COLUMNS

    def extract(self, example: Example) -> Record:
        image = _load(example)
        detector = _detector(self.source, self.revision, self.precision)
        states, boxes = detector.detect(image, self.objects)
        return _picture_record(image, _THUMBNAIL) | {"regions": states.ravel(), "boxes": boxes}


@functools.cache
def _detector(source: str, revision: str | None, precision: str) -> Any:
    from mmflow.data.networks.hub_detector import HubDetector

    return HubDetector(source, revision, precision)


class StoredRegions(Feature):
    """Region features that were computed elsewhere, in an .npz file for each image.

    The file holds `features` (regions, values) and `boxes`; or, as OpenVQA saves them, `x` (values,
    regions) and `bbox`. Boxes are fractions of the image, or pixels if the file also has `image_w`
    and `image_h`.
    """

    least_work = 64 << 10

    def columns(self) -> dict[str, Any]:
        return _REGION_COLUMNS

    def extract(self, example: Example) -> Record:
        try:
            path = example.media["regions"]
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _LARGEST_FILE:
                    raise BadMedia(f"unpacks to over {_LARGEST_FILE >> 20} MB. Keep fewer regions")
            with np.load(path) as file, np.errstate(all="ignore"):
                regions = (file["x"].T if "x" in file else file["features"]).astype(np.float16)
                boxes = file["bbox" if "bbox" in file else "boxes"].astype(np.float32)
                if "image_w" in file:
                    boxes /= [file["image_w"].item(), file["image_h"].item()] * 2
        except (KeyError, ValueError, OSError, zipfile.BadZipFile) as error:
            raise BadMedia(f"is no .npz file with `features` and `boxes` ({error})") from None
        if regions.ndim != 2 or boxes.shape != (len(regions), 4) or not regions.size:
            raise BadMedia(f"has features {regions.shape} and boxes {boxes.shape}. Give a row each")
        if len(regions) > _MOST_REGIONS:
            raise BadMedia(f"has over {_MOST_REGIONS:,} regions. Keep the surest")
        if not np.isfinite(regions).all():
            raise BadMedia("has features that are not finite in float16. Scale them down")
        if not (np.abs(boxes) < 2).all():
            raise BadMedia("has boxes in pixels. Add `image_w` and `image_h`")
        return {"regions": regions.ravel(), "boxes": boxes}
