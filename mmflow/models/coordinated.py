"""Coordinated representations: two inputs, each with its own encoder into one space.

    loss = λ1 · regularisation + λ2 · constraint

The constraint ties an example's two embeddings together, which lets one input retrieve the other.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows
from mmflow.models.identities import input_identities
from mmflow.models.network import Network, NetworkTraining
from mmflow.training.collator import Batch
from mmflow.training.model import Features, Prediction

MOVED_WEIGHTS = {
    "encoders": "space.projections",
    "projections": "space.projections",
    "decoders": "space.decoders",
}


class CoordinatedTraining(NetworkTraining):
    """This model's defaults."""

    batch_size: PositiveInt = 64
    lr: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0  # `regularization` is this model's own


class CoordinatedSettings(Network.Config):
    """The keys of `coordinated` in every task."""

    width: PositiveInt = 32  # of the shared space
    hidden: PositiveInt | None = 128  # units in each projection; linear ones if unset
    dropout: Fraction = 0  # of the projections' inputs
    constraint: Literal["contrastive", "triplet", "ranking", "reconstruction"] = "ranking"
    margin: PositiveFloat = 0.2
    temperature: PositiveFloat = 0.07  # of `contrastive`
    regularization: NonNegativeFloat = 1e-4  # λ1
    constraint_weight: NonNegativeFloat = 1  # λ2
    train: CoordinatedTraining = CoordinatedTraining()


class SharedSpace(nn.Module):
    """Projects either of two inputs into one space.

    Args:
        config: The network's settings.
        sizes: By each input's name, the number of values in its vector.
    """

    def __init__(self, config: Any, sizes: dict[str, int]) -> None:
        super().__init__()
        self.config = config
        self.projections = nn.ModuleDict(
            {name: _layers(size, config.hidden, config.width) for name, size in sizes.items()}
        )
        if config.constraint == "reconstruction":
            self.decoders = nn.ModuleDict(
                {name: _layers(config.width, config.hidden, size) for name, size in sizes.items()}
            )

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The embedding of each input: (batch, width), of unit length."""
        embeddings = {}
        for name, vectors in inputs.items():
            kept = F.dropout(vectors, self.config.dropout, self.training)
            embeddings[name] = F.normalize(self.projections[name](kept).float(), dim=1)
        return embeddings

    def loss_terms(
        self,
        vectors: dict[str, Tensor],
        embeddings: dict[str, Tensor],
        batch: Batch,
        further_weights: Sequence[Tensor] = (),
    ) -> dict[str, Any]:
        """Return the named terms of the loss.

        Args:
            vectors: Each input, (batch, size).
            embeddings: What `forward` gave for those.
            batch: With the targets that `partners` gave.
            further_weights: Those of layers above this one, which are regularised too.
        """
        config, ((first, a), (second, b)) = self.config, embeddings.items()
        if config.constraint == "reconstruction":  # each input from the other's embedding
            constraint = (a - b).square().sum(dim=1).mean()
            constraint += _relative_error(self.decoders[first](b), vectors[first].detach())
            constraint += _relative_error(self.decoders[second](a), vectors[second].detach())
        elif config.constraint == "contrastive":
            constraint = contrastive(a, b, config.temperature, batch["the partners"])
        else:
            hinges = triplet if config.constraint == "triplet" else ranking
            constraint = hinges(a, b, config.margin)
        weights = [*self.parameters(), *further_weights]
        regularization = sum(each.square().sum() for each in weights if each.ndim > 1)
        return {
            "regularization": config.regularization * regularization,
            "constraint": config.constraint_weight * constraint,
        }


def require_two_inputs(config: Any, features: Features) -> None:
    """Refuse settings that leave any other number of inputs."""
    if len(names := config.modalities or list(features)) != 2:
        raise MmflowError(
            f"`coordinated` needs two modalities, and has {', '.join(names)}. "
            "Name two under the dataset's `features`, or under `modalities`."
        )


def has_both(names: Iterable[str], data: Dataset, rows: Rows) -> np.ndarray:
    """(rows,), true for those that lack neither input."""
    return ~np.any([data.lacks(name)[rows] for name in names], axis=0)


def partners(names: Iterable[str], data: Dataset, rows: Rows) -> Batch:
    """`the partners` is true where two rows share one input, as two captions do an image."""
    identities = np.stack([input_identities(data, name)[rows] for name in names])
    shares_an_input = (identities[:, :, None] == identities[:, None]).any(axis=0)
    return {"the partners": torch.from_numpy(shares_an_input)}


def embedding_predictions(embeddings: dict[str, Tensor], batch: Batch) -> list[Prediction]:
    """Each row's `embeddings`, of the inputs that it has."""
    predictions: list[Prediction] = []
    for name, points in embeddings.items():
        predictions = predictions or [{"embeddings": {}} for _ in range(len(points))]
        rounded = points.double().round(decimals=4).tolist()
        for row in batch[f"{name} is present"].nonzero()[:, 0].tolist():
            predictions[row]["embeddings"][name] = rounded[row]
    return predictions


def contrastive(a: Tensor, b: Tensor, temperature: float, partners: Tensor) -> Tensor:
    """The cross-entropy of finding each row's own other half in the batch, both ways, as in CLIP.

    Rows that are `partners` of each other, (batch, batch), are no wrong answers for one another.
    """
    is_own = torch.eye(len(a), dtype=torch.bool, device=a.device)
    logits = ((a @ b.T).float() / temperature).masked_fill(partners & ~is_own, -torch.inf)
    own = torch.arange(len(a), device=a.device)
    return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2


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
