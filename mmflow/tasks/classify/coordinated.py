"""Coordinated representations with a data term: one shared layer classifies each embedding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.data.shards import Dataset, Rows
from mmflow.models import coordinated
from mmflow.models.network import Network
from mmflow.tasks.classify.classifier import ClassSettings, CrossEntropy
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction

_LOGIT_SCALE = 10  # embeddings have unit length, which alone would leave the classifier unsure


class Coordinated(Network):
    """Classifies from either of two inputs or from both, and gives their `embeddings`."""

    class Config(coordinated.CoordinatedSettings, ClassSettings):
        pass

    objective_class = CrossEntropy
    embeds = True
    moved_weights = coordinated.MOVED_WEIGHTS

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.space = coordinated.SharedSpace(config, self.sizes)
        self.classifier = nn.Linear(config.width, self.outputs)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        coordinated.require_two_inputs(config, features)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return coordinated.has_both(self.sizes, data, rows)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        return super().targets(data, rows) | coordinated.partners(self.sizes, data, rows)

    def loss(self, batch: Batch) -> dict[str, Any]:
        vectors = self.vectors(batch)
        embeddings = self.space(vectors)
        logits = (_LOGIT_SCALE * self.classifier(points) for points in embeddings.values())
        data_term = sum(self.objective.loss(each.float(), batch) for each in logits)
        terms = self.space.loss_terms(vectors, embeddings, batch, [self.classifier.weight])
        return {"data": data_term} | terms

    def outputs_of(self, batch: Batch) -> Tensor:
        return self._logits(self.space(self.vectors(batch)), batch)

    def infer(self, batch: Batch) -> list[Prediction]:
        embeddings = self.space(self.vectors(batch))
        logits = self._logits(embeddings, batch).cpu().numpy()
        classes = self.objective.decide(self.objective.estimates_from(logits))
        pairs = zip(classes, coordinated.embedding_predictions(embeddings, batch), strict=True)
        return [named | embedded for named, embedded in pairs]

    def _logits(self, embeddings: dict[str, Tensor], batch: Batch) -> Tensor:
        """Those of the mean embedding, of the inputs that each row has."""
        is_present = torch.stack([batch[f"{name} is present"] for name in embeddings])[..., None]
        total = (torch.stack(list(embeddings.values())) * is_present).sum(dim=0)
        return _LOGIT_SCALE * self.classifier(total / is_present.sum(dim=0).clamp(min=1))
