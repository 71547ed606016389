"""Retrieval by a published pair such as SigLIP, with no training."""

from typing import Any

import numpy as np
import pydantic

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.data.features import modality_of
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.models.pairs import embed_pictures, embed_texts, paired_input, text_half
from mmflow.training.model import Facts, Features, Model, Prediction


class ZeroShot(Model):
    """The pictures' embeddings are their features. The pair's other half reads the tested texts."""

    class Config(Settings):
        modalities: list[str] | None = pydantic.Field(None, min_length=2, max_length=2)

    instant = True
    seeded = False
    embeds = True

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        _inputs(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        pictures, texts = _inputs(config, data.features)
        return {"modalities": [pictures, texts], "text_half": text_half(data.features[pictures])}

    def learned_from(self, fold: Fold) -> Rows:
        return fold.train[:0]

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        predictions: list[Prediction] = [{"embeddings": {}} for _ in rows]
        pictures, texts = self.facts["modalities"]
        for name in filter(data.features.__contains__, (pictures, texts)):
            if not len(present := np.flatnonzero(~data.lacks(name)[rows])):
                continue
            if name == pictures:
                points = embed_pictures(data, name, rows[present])
            else:
                raw = data.input(name).values("text", rows[present])
                points = embed_texts(self.facts["text_half"], [text or "" for text in raw])
            for position, point in zip(present, points.astype(float).round(4), strict=True):
                predictions[position]["embeddings"][name] = point.tolist()
        return predictions


def _inputs(config: Any, features: Features) -> tuple[str, str]:
    pictures = paired_input(features, config.modalities)
    for name in config.modalities or features:
        if name in features and modality_of(name, features[name]) == "text":
            return pictures, name
    raise MmflowError("`zero_shot` needs a text for each picture. Add one under `features`.")
