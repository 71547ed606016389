"""Published pairs such as SigLIP and CLIP, which embed pictures and texts in one space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.hub import read_config
from mmflow.data.features import modality_of, parse_features
from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Features


def paired_input(features: Features, names: Sequence[str] | None) -> str:
    """Return the name of the input whose features are a pair's embeddings of pictures.

    Args:
        features: The dataset's.
        names: The inputs to choose from; by default, all.
    """
    for name in names or features:
        settings = features.get(name, {})
        if settings.get("kind") != "pretrained" or settings["layers"]:
            continue
        own_pooling = {"image": (None, "embedding"), "video": ("mean",)}
        if settings["pooling"] in own_pooling.get(modality_of(name, settings), ()):
            published = read_config(settings["folder"] or settings["name"], settings["revision"])
            if {"text_config", "vision_config"} <= (published or {}).keys():
                return name
    raise MmflowError(
        "`zero_shot` needs the features of a model that pairs pictures with texts, as in `image: "
        "{kind: pretrained, name: google/siglip-base-patch16-224}`. A video needs `pooling: mean` "
        "too. Set that under the dataset's `features`."
    )


def embed_pictures(data: Dataset, name: str, rows: Rows) -> np.ndarray:
    """Return (rows, width) of unit length, from the features of rows that have this input."""
    vectors: Any = data.vectors(name, rows)
    return _unit_length(np.stack(vectors))


def text_half(picture_features: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a text feature from the same pair as these features of pictures."""
    settings = {key: picture_features[key] for key in ("kind", "name", "folder", "revision")}
    # bfloat16 would be very slow on a machine that lacks it.
    return settings | {"precision": "fp32" if picture_features["precision"] == "fp32" else "auto"}


def embed_texts(settings: Mapping[str, Any], texts: Sequence[str]) -> np.ndarray:
    """Return (texts, width) of unit length, given what `text_half` gave."""
    feature: Any = parse_features({"text": settings}, "zero_shot")["text"]
    return _unit_length(np.stack(feature.encode(texts)))


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
