"""The base of networks that classify an example from any number of inputs."""

from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import EncoderSpec
from mmflow.tasks.classify.collator import VectorCollator, class_loss, survey_standardized
from mmflow.tasks.classify.encoded_input import EncodedInput, form_of, survey_input
from mmflow.tasks.classify.labels import Labels, survey_labels
from mmflow.tasks.classify.vectors import VectorSettings, chosen_modalities
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction
from mmflow.training.neural import Neural
from mmflow.training.train_settings import TrainSettings


class ClassifierTraining(TrainSettings):
    """Defaults that suit a small head, and any published weights below it."""

    batch_size: PositiveInt = 32
    lr: PositiveFloat = 1e-3
    backbone_lr: PositiveFloat | None = 3e-5


class Classifier(Neural):
    """A subclass builds its layers from `sizes` and `classes`, and defines `forward`.

    Attributes:
        sizes: By each input's name, the number of values in its vector.
        classes: The names of the classes, in the order of the logits.
    """

    class Config(Neural.Config, VectorSettings):
        encoders: dict[str, EncoderSpec] = {}  # by input. Any other input is taken as a vector
        train: ClassifierTraining = ClassifierTraining()

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self._labels, self.classes = Labels(facts), facts["classes"]
        encoded = [
            EncodedInput(name, config.encoders[name], facts) for name in sorted(config.encoders)
        ]
        self.encoded_inputs = nn.ModuleList(encoded)
        sizes = facts["sizes"] | {each.name: each.encoder.width for each in encoded}
        self.sizes: dict[str, int] = {name: sizes[name] for name in facts["modalities"]}
        self.collator = _InputCollator(config, facts, encoded)

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return (batch, classes) logits, given each input's (batch, size) vectors by its name."""
        raise NotImplementedError

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        names = config.modalities or list(features)
        for name, encoder in config.encoders.items():
            if name not in names or name not in features:
                raise MmflowError(f"`encoders`: there is no input {name!r}. {suggest(name, names)}")
            form_of(name, features[name], encoder)
        if vectors := _for_vectors(config, features):
            chosen_modalities(vectors, features)
        if features.get("text", {}).get("kind") == "one_hot":
            raise MmflowError("This model classifies whole examples. For tags, use `linear`.")

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts: Facts = survey_labels(data, rows) | {"sizes": {}}
        if vectors := _for_vectors(config, data.features):
            facts |= survey_standardized(vectors, data, rows)
        for name, encoder in config.encoders.items():
            facts |= survey_input(name, encoder, data, rows)
        names = [name for name in data.features if name in (config.modalities or data.features)]
        optional = [name for name in names if data.lacks(name).any()]
        return facts | {"modalities": names, "optional": optional}

    def logits(self, batch: Batch) -> Tensor:
        """Return (batch, classes), after each input has passed its encoder, if it has one."""
        encoded = {each.name: each(batch) for each in self.encoded_inputs}
        return self({name: (batch | encoded)[name] for name in self.sizes}).float()

    def loss(self, batch: Batch) -> Tensor:
        return class_loss(self.logits(batch), batch)

    def infer(self, batch: Batch) -> list[Prediction]:
        return self._labels.decide(self._labels.probabilities(self.logits(batch).cpu().numpy()))


def _for_vectors(config: Any, features: Features) -> Any:
    """The same settings for only the inputs that have no encoder, or None if there are none."""
    names = [name for name in config.modalities or features if name not in config.encoders]
    return config.model_copy(update={"modalities": names}) if names else None


class _InputCollator(VectorCollator):
    def __init__(self, config: Any, facts: Facts, encoded: list[EncodedInput]) -> None:
        super().__init__(config, facts)
        self._encoded = encoded

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        batch = super().inputs(data, rows)
        for encoded in self._encoded:
            batch |= encoded.collate(data, rows)
        return batch

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        return sum((each.lengths(data, rows) for each in self._encoded), np.ones(len(rows)))
