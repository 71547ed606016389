"""The settings that every use of a pretrained network shares."""

import functools
from typing import Any, Literal, Self

import pydantic

from mmflow.core.hub import FromHub, downloaded_config, quieten_hub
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
        return _network(self.name, self.weights, self.revision, self.precision, size, map_stride)


class OptionalBackbone(FromHub):
    """The settings of a model that can be built on a timm model."""

    backbone: str | None = None
    weights: UserPath | None = None  # the backbone's, in place of the hub's

    @pydantic.model_validator(mode="after")
    def _weights_need_a_backbone(self) -> Self:
        if self.weights and not self.backbone:
            raise ValueError("`weights` goes with `backbone`. Name that too.")
        return self

    def repository(self) -> str | None:
        return timm_repository(self.backbone) if self.backbone and not self.weights else None

    def new_backbone(self, size: int, map_stride: int | None, dilated: bool = False) -> Any:
        """Build a `Backbone` without its published weights, which are fetched before training.

        Args:
            size: The side of its square input, in pixels.
            map_stride: The pixels to a cell of its feature map, or None for pooled features.
            dilated: Whether to reach that stride by dilating the later stages instead of dropping
                them.
        """
        from mmflow.data.features.timm_network import Backbone

        assert self.backbone
        return Backbone(
            self.backbone, size, self.weights, map_stride, False, dilated, self.revision
        )


@functools.cache
def timm_repository(name: str) -> str | None:
    """Return the hub repository of a timm model's weights, or None if timm knows of none."""
    name = name.removeprefix("timm/")
    if downloaded_config(usual := f"timm/{name}"):  # importing timm would take seconds
        return usual
    quieten_hub()
    import timm

    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        return None
    return published.hf_hub_id if published else None


@functools.cache
def _network(
    name: str,
    weights: Any,
    revision: str | None,
    precision: str,
    size: int | None,
    map_stride: int | None,
) -> Any:
    from mmflow.data.features.timm_network import Backbone, TimmNetwork

    return TimmNetwork(Backbone(name, size, weights, map_stride, revision=revision), precision)
