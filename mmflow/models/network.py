"""The base of networks that take any number of named inputs, each with or without an encoder."""

from typing import Any, ClassVar

import numpy as np
import pydantic
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.features import modality_of
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import EncoderSettings, EncoderSpec, parse_encoder
from mmflow.models.augmentation import augmentation_for
from mmflow.models.collator import InputCollator, survey_standardized
from mmflow.models.encoded_input import EncodedInput, form_of, survey_input
from mmflow.models.estimates import Estimating
from mmflow.models.head import Head, Steps
from mmflow.models.objective import Objective
from mmflow.models.vectors import VectorSettings, chosen_modalities
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction, Run
from mmflow.training.neural import Neural
from mmflow.training.sampler import plan_inference
from mmflow.training.train_settings import TrainSettings
from mmflow.training.trainer import Loss


class NetworkTraining(TrainSettings):
    """Defaults that suit a small head, and any published weights below it."""

    batch_size: PositiveInt = 32
    lr: PositiveFloat = 1e-3
    backbone_lr: PositiveFloat | None = 3e-5


class Network(Neural, Estimating):
    """An encoder for each input, a head, and a task's objective.

    A subclass sets `objective_class`. It either sets `head_class` too, or builds its own layers and
    defines `forward`.

    Attributes:
        sizes: By each input's name, the number of values in its vector.
        outputs: How many values `forward` must give for an example.
    """

    class Config(Neural.Config, VectorSettings):
        encoders: dict[str, EncoderSpec] = {}  # by input. Any other input is taken as a vector
        augment: dict[str, dict[str, Any]] = {}  # by input, each of which needs an encoder
        train: NetworkTraining = NetworkTraining()

        @pydantic.field_validator("augment", mode="before")
        @classmethod
        def _names_stand_for_defaults(cls, value: Any) -> Any:
            value = [value] if isinstance(value, str) else value
            return {name: {} for name in value} if isinstance(value, list) else value

    objective_class: ClassVar[type[Objective]] = Objective
    head_class: ClassVar[type[Head]] = Head

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        encoders = _encoders(config, facts.get("default_encoders", {}))
        pooled = self.head_class.pools_inputs(config)
        encoded = [
            EncodedInput(name, encoders[name], facts, pooled, config.augment.get(name))
            for name in sorted(encoders)
        ]
        self.encoded_inputs: Any = nn.ModuleList(encoded)
        sizes = facts["sizes"] | {each.name: each.encoder.width for each in encoded}
        self.sizes: dict[str, int] = {name: sizes[name] for name in facts["modalities"]}
        self.objective = self.objective_class(config, facts)
        self.outputs = self.objective.outputs
        self.collator = InputCollator(config, facts, encoded, self.objective.targets)
        if self.head_class is not Head:
            self.layers = self.head_class(config, self.sizes, self.outputs)

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        """Return (batch, outputs), given each input's (batch, size) vectors by its name."""
        raise NotImplementedError

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        names = config.modalities or list(features)
        encoders = _encoders(config, cls.head_class.default_encoders(config, features))
        for name, encoder in encoders.items():
            if name not in names or name not in features:
                raise MmflowError(f"`encoders`: there is no input {name!r}. {suggest(name, names)}")
            form_of(name, features[name], encoder)
        for name, block in config.augment.items():
            _check_augmentation(name, block, encoders, features)
        if vectors := _for_vectors(config, features, encoders):
            chosen_modalities(vectors, features)
        if features.get("text", {}).get("kind") == "one_hot":
            raise MmflowError("This model takes whole examples. For tags on words, use `linear`.")

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        defaults = cls.head_class.default_encoders(config, data.features)
        encoders = _encoders(config, defaults)
        facts = cls.objective_class.survey(data, rows) | {"sizes": {}, "default_encoders": defaults}
        if vectors := _for_vectors(config, data.features, encoders):
            facts |= survey_standardized(vectors, data, rows)
        for name, encoder in encoders.items():
            facts |= survey_input(name, encoder, data, rows)
        names = [name for name in data.features if name in (config.modalities or data.features)]
        hides_inputs = cls.head_class.hides_inputs(config)
        optional = [name for name in names if hides_inputs or data.lacks(name).any()]
        return facts | {"modalities": names, "optional": optional}

    def removable_inputs(self) -> list[str]:
        return list(self.sizes) if self.head_class.does_without_inputs else []

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        for encoded in self.encoded_inputs:
            encoded.cache_frozen_work(data, run, self.config.train.precision == "auto")

    def steps(self, batch: Batch) -> Steps:
        """Return each input that the batch has, after its encoder if it has one."""
        encoders = {each.name: each for each in self.encoded_inputs}
        found = {}
        for name in self.sizes:
            if (is_present := batch.get(f"{name} is present")) is None:
                continue
            if name in encoders:
                found[name] = encoders[name](batch)
            else:
                found[name] = batch[name][:, None], is_present.long()
        return found

    def vectors(self, batch: Batch) -> dict[str, Tensor]:
        """Return each input of the batch as (batch, size), with zeros where a row lacks it."""
        return {name: states[:, 0] for name, (states, _) in self.steps(batch).items()}

    def outputs_of(self, batch: Batch) -> Tensor:
        """Return (batch, outputs)."""
        if self.head_class is Head:
            return self(self.vectors(batch)).float()
        return self.layers(self.steps(batch)).float()

    def loss(self, batch: Batch) -> Loss:
        return self.objective.loss(self.outputs_of(batch), batch)

    def infer(self, batch: Batch) -> list[Prediction]:
        outputs = self.outputs_of(batch).cpu().numpy()
        return self.objective.decide(self.objective.estimates_from(outputs))

    @torch.no_grad()
    def estimate(self, data: Dataset, rows: Rows) -> np.ndarray:
        self.eval()
        outputs = np.zeros((len(rows), self.outputs), np.float32)
        for positions in plan_inference(self.lengths(data, rows), self.config.train.batch_size):
            batch = self.on_device(self.inputs(data, rows[positions]))
            outputs[positions] = self.outputs_of(batch).cpu().numpy()
        return self.objective.estimates_from(outputs)


def _encoders(config: Any, defaults: dict[str, dict[str, Any]]) -> dict[str, EncoderSettings]:
    return {name: parse_encoder(block) for name, block in defaults.items()} | config.encoders


def _for_vectors(config: Any, features: Features, encoders: dict[str, EncoderSettings]) -> Any:
    """The same settings for only the inputs that have no encoder, or None if there are none."""
    names = [name for name in config.modalities or features if name not in encoders]
    return config.model_copy(update={"modalities": names}) if names else None


def _check_augmentation(
    name: str, block: dict[str, Any], encoders: dict[str, EncoderSettings], features: Features
) -> None:
    if name not in encoders:
        raise MmflowError(
            f"`augment`: {name!r} is no input with an encoder. Name one for it under `encoders`."
        )
    form = form_of(name, features[name], encoders[name])
    if not (kind := augmentation_for(form, modality_of(name, features[name]))):
        raise MmflowError(
            f"`augment` changes only pictures, videos and sounds. Take {name} out of it."
        )
    kind.parse(block, f"augment.{name}")
