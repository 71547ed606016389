"""Coordinated representations: two modalities, each with its own encoder into one space.

    loss = data term + λ1 · regularisation + λ2 · constraint

The data term classifies each modality's embedding with one shared layer. The constraint ties an
example's two embeddings together, which is what lets one modality retrieve the other.
"""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.classify.collator import VectorCollator, class_loss, survey_standardized
from mmflow.tasks.classify.labels import Labels, survey_labels
from mmflow.tasks.classify.vectors import (
    VectorSettings,
    chosen_modalities,
)
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction
from mmflow.training.neural import Neural
from mmflow.training.train_settings import TrainSettings

_LOGIT_SCALE = 10  # embeddings have unit length, which alone would leave the classifier unsure


class Training(TrainSettings):
    """This model's defaults."""

    batch_size: PositiveInt = 64
    weight_decay: NonNegativeFloat = 0  # `regularization` is this model's own


class Coordinated(Neural):
    """Classifies from either of two inputs or from both, and gives their `embeddings`."""

    class Config(Neural.Config, VectorSettings):
        width: PositiveInt = 32  # of the shared space
        hidden: PositiveInt | None = 128  # units in each encoder; linear ones if unset
        constraint: Literal["triplet", "ranking", "reconstruction"] = "ranking"
        margin: PositiveFloat = 0.2
        regularization: NonNegativeFloat = 1e-4  # λ1
        constraint_weight: NonNegativeFloat = 1  # λ2
        train: Training = Training()

    embeds = True

    def __init__(self, config: Config, facts: Facts) -> None:
        super().__init__(config, facts)
        self.labels, sizes = Labels(facts), facts["sizes"]
        self.collator = VectorCollator(config, facts)
        self.encoders = nn.ModuleDict(
            {name: _layers(size, config.hidden, config.width) for name, size in sizes.items()}
        )
        self.classifier = nn.Linear(config.width, len(self.labels.classes))
        if config.constraint == "reconstruction":
            self.decoders = nn.ModuleDict(
                {name: _layers(config.width, config.hidden, size) for name, size in sizes.items()}
            )

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        if len(names := chosen_modalities(config, features)) != 2:
            raise MmflowError(
                f"`coordinated` needs two modalities, and has {', '.join(names)}. "
                "Name two under the dataset's `features`, or under `modalities`."
            )

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_labels(data, rows) | survey_standardized(config, data, rows)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The embedding of each modality in the batch: (batch, width), of unit length."""
        return {
            name: F.normalize(encoder(batch[name]).float(), dim=1)
            for name, encoder in self.encoders.items()
            if name in batch
        }

    def loss(self, batch: Batch) -> dict[str, Any]:
        config, ((first, a), (second, b)) = self.config, self(batch).items()
        data_term = sum(class_loss(_LOGIT_SCALE * self.classifier(z), batch) for z in (a, b))
        regularization = sum(p.square().sum() for p in self.parameters() if p.ndim > 1)
        if config.constraint == "reconstruction":  # each modality from the other's embedding
            constraint = (a - b).square().sum(dim=1).mean()
            constraint += _relative_error(self.decoders[first](b), batch[first])
            constraint += _relative_error(self.decoders[second](a), batch[second])
        else:
            hinges = triplet if config.constraint == "triplet" else ranking
            constraint = hinges(a, b, config.margin)
        return {
            "data": data_term,
            "regularization": config.regularization * regularization,
            "constraint": config.constraint_weight * constraint,
        }

    def infer(self, batch: Batch) -> list[Prediction]:
        embeddings = self(batch)
        logits = _LOGIT_SCALE * self.classifier(torch.stack(list(embeddings.values())).mean(dim=0))
        points = {name: z.double().round(decimals=4).tolist() for name, z in embeddings.items()}
        return [
            prediction
            | {
                "embeddings": {
                    name: modality_points[row] for name, modality_points in points.items()
                }
            }
            for row, prediction in enumerate(
                self.labels.decide(self.labels.probabilities(logits.cpu().numpy()))
            )
        ]


def triplet(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """max(0, m + |a - b|² - |a - b'|²) for one other example b', and the same the other way."""
    together = (a - b).square().sum(dim=1)
    apart = [(x - y.roll(1, dims=0)).square().sum(dim=1) for x, y in ((a, b), (b, a))]
    return (margin + together - torch.stack(apart)).relu().mean(dim=1).sum() * (len(a) > 1)


def ranking(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """Σ max(0, m - a·b + a·b') over the batch's other examples b', and the same the other way."""
    similarity = a @ b.T
    matching = similarity.diagonal()
    by_row = (margin - matching[:, None] + similarity).relu()
    by_column = (margin - matching + similarity).relu()
    hinges = by_row + by_column
    return (hinges.sum() - hinges.diagonal().sum()) / len(a)


def _relative_error(guess: Tensor, truth: Tensor) -> Tensor:
    """So that a modality's size and scale do not decide its weight."""
    return (guess - truth).square().sum() / truth.square().sum().clamp(min=1e-6)


def _layers(inputs: int, hidden: int | None, outputs: int) -> nn.Module:
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
