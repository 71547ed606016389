"""Linear models, networks and stacks of them, from features to their outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.core.errors import MmflowError
from mmflow.data.features import AUDIO_FRAMES, Feature, VectorFeature
from mmflow.models.linear import LinearModel
from mmflow.models.network import Network
from mmflow.models.onnx.file import Graph
from mmflow.models.onnx.inputs import (
    GraphInput,
    batch_for_encoder,
    constant,
    input_for_encoder,
    raw_input,
    standardized,
    stored,
    whole_length,
)
from mmflow.models.stacking import Stacking
from mmflow.models.vectors import fact_of


class EstimatesGraph(Graph):
    """A task's subclass defines `estimates` and `stacked`.

    Args:
        model: The trained model.
        features: Those of its inputs, by name.
    """

    def __init__(self, model: Any, features: Mapping[str, Feature]) -> None:
        super().__init__(model)
        self._features = features
        for member in model.members if isinstance(model, Stacking) else [model]:
            if not isinstance(member, LinearModel | Network):
                raise MmflowError(
                    "Only `linear`, the networks, and `stacking` of those can be exported. "
                    "Train one of them."
                )
            for name, given in self._inputs_of(member):
                self.add_input(name, given)

    def estimates(self, model: Any, scores: Tensor) -> Tensor:
        """Return what `model.estimate` would, given the model's own (1, outputs)."""
        raise NotImplementedError

    def stacked(self, estimates: list[Tensor], weights: list[float]) -> Tensor:
        """Return the same for `self.model`, which is a stack, given its members' estimates."""
        raise NotImplementedError

    def outputs(self, features: dict[str, Tensor]) -> Tensor:
        if not isinstance(self.model, Stacking):
            return self._estimates_of(self.model, features)
        estimates = [self._estimates_of(member, features) for member in self.model.members]
        return self.stacked(estimates, self.model.facts["weights"][0])

    def _inputs_of(self, model: Any) -> Iterator[tuple[str, GraphInput]]:
        encoded = {each.name: each for each in getattr(model, "encoded_inputs", ())}
        for name in model.facts["modalities"]:
            feature = self._features[name]
            if name in encoded:
                yield name, input_for_encoder(encoded[name], feature)
            elif (vocabulary := model.facts.get(fact_of(name, "vocabulary"))) is not None:
                yield name, _terms_input(vocabulary, feature)
            else:
                yield name, raw_input(feature) or stored(_vector_size(model, name), feature, False)

    def _estimates_of(self, model: Any, features: dict[str, Tensor]) -> Tensor:
        facts = model.facts
        encoded = {each.name: each for each in getattr(model, "encoded_inputs", ())}
        dense, sparse = {}, {}
        for name in (name for name in facts["modalities"] if name not in encoded):
            if fact_of(name, "vocabulary") in facts:
                sparse[name] = _term_vector(features[name], name, facts)
            else:
                dense[name] = _dense_vector(features[name], self._features[name], model.config)
                if (fill := facts.get(f"{name}.fill")) is not None:
                    dense[name] = torch.where(dense[name].isnan(), constant(fill), dense[name])
        if isinstance(model, LinearModel):
            vector = torch.cat([*dense.values(), *sparse.values(), torch.ones(1, 1)], dim=1)
            return self.estimates(model, vector @ constant(facts["weights"].T))
        batch = dict(sparse)
        for name, vector in dense.items():
            batch[name] = standardized(vector, facts[f"{name}_mean"], facts[f"{name}_scale"])
        batch |= {f"{name} is present": torch.ones(1, dtype=torch.bool) for name in batch}
        for name, each in encoded.items():
            batch |= batch_for_encoder(each, features[name], facts)
        return self.estimates(model, model.outputs_of(batch))


def _vector_size(model: Any, name: str) -> int:
    facts = model.facts
    if name in facts.get("sizes", ()):
        return facts["sizes"][name]
    if f"{name}.fill" in facts:
        return len(facts[f"{name}.fill"])
    if facts["modalities"] == [name]:
        return facts["weights"].shape[1] - 1
    raise MmflowError(f"`linear` cannot be exported with {name} beside other inputs. Use `mlp`.")


def _terms_input(vocabulary: np.ndarray, feature: Feature) -> GraphInput:
    if feature.modality == "text" and feature.kind == "one_hot":
        raise MmflowError("A model of tags on words cannot be exported. Use `mmflow.load`.")
    known = np.append(vocabulary, np.uint64(0)).view(np.int64)
    about = {"takes": "hashed terms", "columns": getattr(feature, "names", None)}
    return GraphInput(lambda length: torch.tensor(np.resize(known, length))[None], about, "terms")


def _term_vector(terms: Tensor, name: str, facts: Any) -> Tensor:
    """From (1, terms) to (1, vocabulary), as `sparse_blocks` does."""
    vocabulary = torch.tensor(facts[fact_of(name, "vocabulary")].view(np.int64))
    counts = (terms[..., None] == vocabulary).float().sum(dim=1)
    if (idf := facts.get(fact_of(name, "idf"))) is None:
        return counts
    return torch.nn.functional.normalize(counts * constant(idf), dim=1)


def _dense_vector(features: Tensor, feature: Feature, config: Any) -> Tensor:
    """From (1, ...) to (1, size), as `dense_blocks` does."""
    is_audio = feature.kind in AUDIO_FRAMES
    if features.ndim != 3 or not (is_audio or isinstance(feature, VectorFeature)):
        return features.float().flatten(1)
    if not is_audio or config.audio == "pooled":
        mean = features.mean(dim=1)
        return torch.cat([mean, (features - mean).square().mean(dim=1).sqrt()], dim=1)
    edges = torch.arange(config.slices + 1) * whole_length(features) // config.slices
    firsts, frames = edges[:-1, None], torch.arange(features.shape[1])
    is_inside = ((frames >= firsts) & (frames < torch.maximum(edges[1:, None], firsts + 1))).float()
    return (is_inside / is_inside.sum(dim=1, keepdim=True) @ features).flatten(1)
