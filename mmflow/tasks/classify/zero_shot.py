"""Classifying a picture by how like it is to a sentence about each class, with no training."""

from typing import Any

import numpy as np
import pydantic

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.models.estimates import Estimating
from mmflow.models.pairs import embed_pictures, embed_texts, paired_input, text_half
from mmflow.tasks.classify.labels import Labels, survey_labels
from mmflow.training.model import Facts, Features, Model, Prediction

_LOGIT_SCALE = 100  # about what CLIP and SigLIP have learned


class ZeroShot(Model, Estimating):
    """Takes nothing from the training rows but the names of their classes."""

    class Config(Settings):
        modalities: list[str] | None = None  # by default, the first input that a pair has embedded
        prompts: list[str] = pydantic.Field(["a photo of a {}."], min_length=1)  # are averaged
        names: dict[str, str] = {}  # the words for a class, where its label is none

        @pydantic.field_validator("prompts")
        @classmethod
        def _have_a_gap(cls, prompts: list[str]) -> list[str]:
            if not all("{}" in prompt for prompt in prompts):
                raise ValueError("put {} into each prompt, where the class's name goes.")
            return prompts

    instant = True
    seeded = False

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        paired_input(features, config.modalities)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts, name = survey_labels(data, rows), paired_input(data.features, config.modalities)
        classes = facts["classes"]
        if facts["column"] != "label":
            raise MmflowError("`zero_shot` picks one class for each example. Use `linear`.")
        for label in sorted(config.names.keys() - set(classes)):
            raise MmflowError(f"`names`: there is no class {label!r}. {suggest(label, classes)}")
        words = [config.names.get(label, label.replace("_", " ")) for label in classes]
        texts = [prompt.replace("{}", word) for word in words for prompt in config.prompts]
        by_prompt = embed_texts(text_half(data.features[name]), texts)
        means = by_prompt.reshape(len(classes), len(config.prompts), -1).mean(axis=1)
        means /= np.linalg.norm(means, axis=1, keepdims=True)
        return facts | {"modalities": [name], "class_embeddings": means}

    def learned_from(self, fold: Fold) -> Rows:
        return fold.train[:0]

    def estimate(self, data: Dataset, rows: Rows) -> np.ndarray:
        (name,), classes = self.facts["modalities"], self.facts["class_embeddings"]
        similarity = np.zeros((len(rows), len(classes)))
        if (is_present := ~data.lacks(name)[rows]).any():
            similarity[is_present] = embed_pictures(data, name, rows[is_present]) @ classes.T
        return Labels(self.facts).probabilities(_LOGIT_SCALE * similarity)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return Labels(self.facts).decide(self.estimate(data, rows))
