"""Features: how one modality of an example becomes an array."""

from collections.abc import Mapping
from typing import Any

from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.example import Example

FEATURES = {
    "audio": {
        "log_mel": "mmflow.data.features.audio:LogMel",
        "mfcc": "mmflow.data.features.audio:Mfcc",
        "spectrogram": "mmflow.data.features.audio:Spectrogram",
        "waveform": "mmflow.data.features.audio:Waveform",
    },
}


class Feature(Settings):
    kind: str

    def columns(self) -> dict[str, Any]:
        """The shard columns that `extract` fills, with their Arrow types."""
        raise NotImplementedError

    def extract(self, example: Example) -> dict[str, Any]:
        """A value for each column. Raises `BadMedia` if the example's file cannot be used."""
        raise NotImplementedError


def parse_features(blocks: Mapping[str, Mapping[str, Any]], where: str) -> dict[str, Feature]:
    features = {}
    for modality, block in sorted(blocks.items()):
        if modality not in FEATURES:
            raise MmflowError(f"{where}: unknown key {modality!r}. {suggest(modality, FEATURES)}")
        kinds, place = FEATURES[modality], f"{where}.{modality}"
        # The first kind listed is the default.
        kind = str(block.get("kind", next(iter(kinds))))
        if kind not in kinds:
            raise MmflowError(f"{place}.kind: {kind!r} is unknown. {suggest(kind, kinds)}")
        features[modality] = load_class(kinds[kind], Feature).parse({**block, "kind": kind}, place)
    return features
