"""A classifier as an ONNX file."""

from typing import Any

import torch
from torch import Tensor

from mmflow.models.onnx.graph import EstimatesGraph
from mmflow.models.onnx.inputs import constant
from mmflow.tasks.classify.labels import Labels
from mmflow.tasks.classify.linear import SQUARED_TO_LOGITS, Linear
from mmflow.tasks.classify.stacking import LEAST_PROBABILITY


class ClassifierGraph(EstimatesGraph):
    """Gives (1, classes), in the order of the model's fact `classes`."""

    output_name = "probabilities"

    def estimates(self, model: Any, scores: Tensor) -> Tensor:
        labels = Labels(model.facts)
        loss = model.config.loss if isinstance(model, Linear) else None
        if loss == "logistic" and not labels.multiple:
            if scores.shape[1] < len(labels.classes):
                scores = torch.cat([-scores, scores], dim=1)
            scores = -torch.nn.functional.softplus(-scores)
        return _probabilities(SQUARED_TO_LOGITS * scores if loss == "squared" else scores, labels)

    def stacked(self, estimates: list[Tensor], weights: list[float]) -> Tensor:
        labels = Labels(self.model.facts)
        logits = prior = _logits(constant(self.model.facts["shares"]), labels)
        for member, own, weight in zip(self.model.members, estimates, weights, strict=True):
            places = [
                [name == other for other in labels.classes] for name in member.facts["classes"]
            ]
            logits = logits + weight * (_logits(own @ constant(places), labels) - prior)
        return _probabilities(logits, labels)


def _probabilities(logits: Tensor, labels: Labels) -> Tensor:
    return logits.sigmoid() if labels.multiple else logits.softmax(dim=1)


def _logits(probabilities: Tensor, labels: Labels) -> Tensor:
    clipped = probabilities.clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return clipped.logit() if labels.multiple else clipped.log()
