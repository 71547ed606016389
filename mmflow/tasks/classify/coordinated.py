"""Coordinated representations with a data term: one shared layer classifies each embedding."""

from typing import Any

import torch
from torch import Tensor, nn

from mmflow.models import coordinated
from mmflow.tasks.classify.classifier import ClassSettings, CrossEntropy
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction

_LOGIT_SCALE = 10  # embeddings have unit length, which alone would leave the classifier unsure


class Coordinated(coordinated.Coordinated):
    """Classifies from either of two inputs or from both, and gives their `embeddings`."""

    class Config(coordinated.Coordinated.Config, ClassSettings):
        pass

    objective_class = CrossEntropy

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.classifier = nn.Linear(config.width, self.outputs)

    def loss_terms(
        self, vectors: dict[str, Tensor], embeddings: dict[str, Tensor], batch: Batch
    ) -> dict[str, Any]:
        logits = (_LOGIT_SCALE * self.classifier(points) for points in embeddings.values())
        data_term = sum(self.objective.loss(each.float(), batch) for each in logits)
        return {"data": data_term} | super().loss_terms(vectors, embeddings, batch)

    def outputs_of(self, batch: Batch) -> Tensor:
        return self._logits(self(self.vectors(batch)), batch)

    def predictions_of(self, embeddings: dict[str, Tensor], batch: Batch) -> list[Prediction]:
        logits = self._logits(embeddings, batch).cpu().numpy()
        classes = self.objective.decide(self.objective.estimates_from(logits))
        pairs = zip(classes, super().predictions_of(embeddings, batch), strict=True)
        return [named | embedded for named, embedded in pairs]

    def _logits(self, embeddings: dict[str, Tensor], batch: Batch) -> Tensor:
        """Those of the mean embedding, of the inputs that each row has."""
        is_present = torch.stack([batch[f"{name} is present"] for name in embeddings])[..., None]
        total = (torch.stack(list(embeddings.values())) * is_present).sum(dim=0)
        return _LOGIT_SCALE * self.classifier(total / is_present.sum(dim=0).clamp(min=1))
