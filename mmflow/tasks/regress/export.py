"""A regressor as an ONNX file."""

from typing import Any

from torch import Tensor

from mmflow.models.onnx.graph import EstimatesGraph
from mmflow.models.onnx.inputs import constant


class RegressorGraph(EstimatesGraph):
    """Gives (1, targets), in the targets' own units."""

    output_name = "values"

    def estimates(self, model: Any, scores: Tensor) -> Tensor:
        return scores * constant(model.facts["target scales"]) + constant(
            model.facts["target means"]
        )

    def stacked(self, estimates: list[Tensor], weights: list[float]) -> Tensor:
        means = constant(self.model.facts["target means"])
        pairs = zip(estimates, weights, strict=True)
        return sum((weight * (own - means) for own, weight in pairs), means)
