"""Features: how one input of an example becomes an array."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pydantic

from mmflow.core.code import (
    digest_sources,
    load_class,
    read_sources,
    resolve,
    user_file,
    write_sources,
)
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hashing import digest
from mmflow.core.machine import user_cache
from mmflow.core.settings import Settings
from mmflow.data.example import BadMedia, Example

# The first kind of each modality is its default.
FEATURES = {
    "array": {"values": "mmflow.data.features.arrays:ArrayValues"},
    "audio": {
        "log_mel": "mmflow.data.features.audio:LogMel",
        "mfcc": "mmflow.data.features.audio:Mfcc",
        "spectrogram": "mmflow.data.features.audio:Spectrogram",
        "cochleagram": "mmflow.data.features.cochleagram:Cochleagram",
        "waveform": "mmflow.data.features.audio:Waveform",
        "pretrained": "mmflow.data.features.embeddings:AudioEmbedding",
    },
    "categories": {"one_hot": "mmflow.data.features.cells:Categories"},
    "image": {
        "pixels": "mmflow.data.features.image:Pixels",
        "backbone": "mmflow.data.features.backbone:Backbone",
        "picture": "mmflow.data.features.regions:Picture",
        "grid": "mmflow.data.features.regions:Grid",
        "objects": "mmflow.data.features.regions:DetectedObjects",
        "pretrained": "mmflow.data.features.image_embeddings:ImageEmbedding",
    },
    "numbers": {"values": "mmflow.data.features.cells:Numbers"},
    "regions": {"stored": "mmflow.data.features.regions:StoredRegions"},
    "series": {"values": "mmflow.data.features.series:Values"},
    "text": {
        "tf_idf": "mmflow.data.features.text:Terms",
        "bag_of_words": "mmflow.data.features.text:Terms",
        "one_hot": "mmflow.data.features.text:WordWindows",
        "pretrained": "mmflow.data.features.embeddings:TextEmbedding",
    },
    "video": {
        "pixels": "mmflow.data.features.video:VideoPixels",
        "backbone": "mmflow.data.features.video:VideoBackbone",
        "frames": "mmflow.data.features.frames:FramePixels",
        "frame_backbone": "mmflow.data.features.frames:FrameBackbone",
        "pretrained": "mmflow.data.features.image_embeddings:VideoEmbedding",
    },
}
AUDIO_FRAMES = tuple(kind for kind in FEATURES["audio"] if kind not in ("waveform", "pretrained"))
VIDEO_FRAMES = ("frames", "frame_backbone")

Record = dict[str, Any]  # a shard's row


class Feature(Settings):
    """The settings and the code that turn one input of an example into columns of a shard."""

    kind: str  # a name in FEATURES, or my_file.py:Name
    modality: str = pydantic.Field("", exclude=True)
    code: dict[str, str] = pydantic.Field({}, exclude=True, repr=False)  # a user's, by file name

    # As many bytes of compressed audio take as long to extract as one example, however small.
    least_work: ClassVar[int] = 2 << 10
    finished_together: ClassVar[int] = 16  # the most records that `finish` gets
    uses_gpu: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions can change the features

    def columns(self) -> dict[str, Any]:
        """Return the shard columns that this feature fills, with their Arrow types."""
        raise NotImplementedError

    def extract(self, example: Example) -> Record:
        """Return a value for each column. Raises `BadMedia` if the example's file cannot be used.

        Whatever the input's name, it is in `example.text` or in `example.media[self.modality]`.
        """
        raise NotImplementedError

    def finish(self, records: list[Record]) -> None:
        """Do any work that is faster on a batch, by changing the records of `extract` in place."""

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a feature of the same class with these settings instead, after validating them."""
        return self.model_validate({**settings, "modality": self.modality, "code": self.code})

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"code": digest_sources(self.code)}

    def __reduce__(self) -> Any:
        """A user's class cannot be imported in another process, so its code travels with it."""
        return _rebuilt, (self.model_dump(), self.modality, self.code)


class VectorFeature(Feature):
    """A feature that gives one vector for an example, or one for each of its frames."""

    def compute(self, example: Example) -> Any:
        """Return numbers of shape (values,) or (frames, values), with NaN for a gap."""
        raise NotImplementedError

    def columns(self) -> dict[str, Any]:
        return {
            f"{self.modality}_values": pa.large_list(pa.float32()),
            f"{self.modality}_shape": pa.large_list(pa.int32()),
        }

    def extract(self, example: Example) -> Record:
        return self.record_of(self.compute(example))

    def record_of(self, numbers: Any) -> Record:
        """Return the columns that hold what `compute` gave."""
        with np.errstate(over="ignore"):
            values = np.asarray(numbers, np.float32)
        if values.ndim > 2:  # such as landmarks, of shape (frames, points, 2)
            values = values.reshape(len(values), values[:1].size)
        if not values.size:
            raise BadMedia("gives no values")
        shape = values.shape or (1,)  # a lone number is a vector of one value
        values = np.where(np.isfinite(values), values, np.float32(np.nan)).reshape(shape)
        return {
            f"{self.modality}_values": values.ravel(),
            f"{self.modality}_shape": np.array(values.shape, np.int32),
        }


def _rebuilt(settings: dict[str, Any], modality: str, code: dict[str, str]) -> Feature:
    feature_class = _class_of(modality, settings["kind"], code)
    return feature_class.model_validate(settings | {"modality": modality, "code": code})


def _class_of(modality: str, kind: str, code: dict[str, str]) -> type[Feature]:
    if not code:
        return load_class(FEATURES[modality][kind], Feature)
    folder = user_cache() / "features" / digest(code)
    write_sources(code, folder)
    return load_class(f"{folder / Path(kind).name}", Feature)


def modality_of(name: str, settings: Mapping[str, Any]) -> str:
    """Return an input's modality, which is its name unless its settings give one."""
    return settings.get("modality", name)


def is_users_kind(kind: str) -> bool:
    """Return whether a feature's `kind` names the user's own code, as in my_file.py:Name."""
    return user_file(kind) is not None


def parse_features(blocks: Mapping[str, Mapping[str, Any]], where: str) -> dict[str, Feature]:
    """Build each input's feature from its settings.

    Args:
        blocks: Each input's settings, by the input's name.
        where: The location of these settings, which error messages begin with.

    Returns:
        The features by input name, sorted by that name.
    """
    return {name: _parse(name, block, where) for name, block in sorted(blocks.items())}


def _parse(name: str, block: Mapping[str, Any], where: str) -> Feature:
    modality = str(modality_of(name, block))
    if modality not in FEATURES:
        if "modality" in block:
            raise MmflowError(
                f"{where}.{name}.modality: {modality!r} is unknown. {suggest(modality, FEATURES)}"
            )
        raise MmflowError(
            f"{where}: unknown key {name!r}. {suggest(name, FEATURES)} An input with a name of "
            "your own needs a `modality`."
        )
    kinds, place = FEATURES[modality], f"{where}.{name}"
    kind, code = str(block.get("kind", next(iter(kinds)))), {}
    reference = resolve(kind, kinds, f"{place}.kind")
    if file := user_file(reference):
        load_class(reference, Feature)  # so that a mistake in it is shown in the user's own file
        kind, code = Path(reference).name, read_sources(file)
    settings = {**block, "kind": kind, "modality": modality, "code": code}
    return _class_of(modality, kind, code).parse(settings, place)


def dump_features(features: Mapping[str, Feature]) -> dict[str, dict[str, Any]]:
    """Return each input's settings, in the form that a manifest and a model's card store."""
    return {
        name: ({} if name == feature.modality else {"modality": feature.modality})
        | feature.model_dump(mode="json")
        for name, feature in features.items()
    }
