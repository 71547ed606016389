"""Features: how one modality of an example becomes an array."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.example import Example

# The first kind of each modality is its default.
FEATURES = {
    "audio": {
        "log_mel": "mmflow.data.features.audio:LogMel",
        "mfcc": "mmflow.data.features.audio:Mfcc",
        "spectrogram": "mmflow.data.features.audio:Spectrogram",
        "cochleagram": "mmflow.data.features.cochleagram:Cochleagram",
        "waveform": "mmflow.data.features.audio:Waveform",
    },
    "image": {
        "pixels": "mmflow.data.features.image:Pixels",
        "backbone": "mmflow.data.features.backbone:Backbone",
        "picture": "mmflow.data.features.regions:Picture",
        "grid": "mmflow.data.features.regions:Grid",
        "objects": "mmflow.data.features.regions:DetectedObjects",
    },
    "regions": {"stored": "mmflow.data.features.regions:StoredRegions"},
    "series": {"values": "mmflow.data.features.series:Values"},
    "text": {
        "tf_idf": "mmflow.data.features.text:Terms",
        "bag_of_words": "mmflow.data.features.text:Terms",
        "one_hot": "mmflow.data.features.text:WordWindows",
    },
    "video": {
        "pixels": "mmflow.data.features.video:VideoPixels",
        "backbone": "mmflow.data.features.video:VideoBackbone",
        "frames": "mmflow.data.features.frames:FramePixels",
        "frame_backbone": "mmflow.data.features.frames:FrameBackbone",
    },
}
AUDIO_FRAMES = tuple(kind for kind in FEATURES["audio"] if kind != "waveform")
VIDEO_FRAMES = ("frames", "frame_backbone")

Record = dict[str, Any]  # a shard's row

_FINISHED_TOGETHER = 16


class Feature(Settings):
    kind: str

    # As many bytes of compressed audio take as long to extract as one example, however small.
    least_work: ClassVar[int] = 2 << 10
    uses_gpu: ClassVar[bool] = False
    libraries: ClassVar[tuple[str, ...]] = ()  # whose versions can change the features

    def columns(self) -> dict[str, Any]:
        """The shard columns that it fills, with their Arrow types."""
        raise NotImplementedError

    def extract(self, example: Example) -> Record:
        """A value for each column. Raises `BadMedia` if the example's file cannot be used."""
        raise NotImplementedError

    def finish(self, records: list[Record]) -> None:
        """Work that is faster on a batch: changes what `extract` gave, in place."""


def finish_in_batches(
    features: Mapping[str, Feature], records: Iterable[tuple[Record, bool]]
) -> Iterator[Record]:
    """Each record comes with whether it still needs finishing. They leave in the same order."""
    batched = [f for f in features.values() if type(f).finish is not Feature.finish]
    waiting: list[Record] = []
    fresh: list[Record] = []

    def release() -> Iterator[Record]:
        for feature in batched if fresh else ():
            feature.finish(fresh)
        yield from waiting
        waiting.clear()
        fresh.clear()

    for record, is_fresh in records:
        waiting.append(record)
        if is_fresh and batched:
            fresh.append(record)
        if len(fresh) in (0, _FINISHED_TOGETHER):
            yield from release()
    yield from release()


def parse_features(blocks: Mapping[str, Mapping[str, Any]], where: str) -> dict[str, Feature]:
    features = {}
    for modality, block in sorted(blocks.items()):
        if modality not in FEATURES:
            raise MmflowError(f"{where}: unknown key {modality!r}. {suggest(modality, FEATURES)}")
        kinds, place = FEATURES[modality], f"{where}.{modality}"
        kind = str(block.get("kind", next(iter(kinds))))
        if kind not in kinds:
            raise MmflowError(f"{place}.kind: {kind!r} is unknown. {suggest(kind, kinds)}")
        features[modality] = load_class(kinds[kind], Feature).parse({**block, "kind": kind}, place)
    if "regions" in features and "image" in features and "regions" in features["image"].columns():
        raise MmflowError(f"{where}: `image` gives regions too. Make its kind `picture`.")
    return features
