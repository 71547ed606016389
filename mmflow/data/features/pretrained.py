"""The settings that every use of a pretrained network shares."""

import functools
from typing import Any, Literal, Self

from mmflow.core.hub import FromHub, timm_repository
from mmflow.core.settings import UserPath
from mmflow.data.features import Feature


class PretrainedFeature(Feature, FromHub):
    """Features that a frozen network computes."""

    precision: Literal["auto", "bf16", "fp32"] = "auto"

    uses_gpu = True

    def pinned(self) -> Self:
        """Fix the precision too, on the driver, so that all shards of a dataset have the same."""
        from mmflow.core.devices import runs_in_bfloat16

        precision = "bf16" if runs_in_bfloat16(self.precision) else "fp32"
        return super().pinned().model_copy(update={"precision": precision})


class TimmFeature(PretrainedFeature):
    """The base of features that a frozen timm model computes."""

    name: str = "resnet18.a1_in1k"
    weights: UserPath | None = None  # a safetensors file, in place of the hub's

    def repository(self) -> str | None:
        return None if self.weights else timm_repository(self.name)

    def network(self, size: int | None, map_stride: int | None = None) -> Any:
        """Return the `TimmNetwork`, which each process loads only once.

        Args:
            size: The side of its square input in pixels, or None for the model's own.
            map_stride: The pixels to a cell of its feature map, or None for pooled features.
        """
        return frozen_timm(self.name, self.weights, self.revision, self.precision, size, map_stride)


@functools.cache
def frozen_timm(
    name: str,
    weights: Any,
    revision: str | None,
    precision: str,
    size: int | None,
    map_stride: int | None,
) -> Any:
    """Return a `TimmNetwork`, with the arguments of `Backbone`. Each process loads it only once."""
    from mmflow.data.networks.timm_network import Backbone, TimmNetwork

    return TimmNetwork(Backbone(name, size, weights, map_stride, revision=revision), precision)
