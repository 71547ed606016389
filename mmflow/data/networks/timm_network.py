"""A timm model as a backbone, and that made fast for inference."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from mmflow.core.devices import pick_device, runs_in_bfloat16
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hub import quieten_hub, timm_repository
from mmflow.data.images import centre_square
from mmflow.data.networks.layers import copy_weights

_STACKS = ("blocks", "stages", "layers")  # timm's names for a model's list of layers


class Backbone(nn.Module):
    """Uint8 (images, size, size, 3) to (images, height, width, channels); 1 by 1 if pooled."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(
        self,
        name: str,
        size: int | None,
        weights: Path | None,
        map_stride: int | None,
        pretrained: bool = True,
        dilated: bool = False,  # keeps the later stages, and dilates them in place of striding
        revision: str | None = None,  # of the weights on the hub
    ) -> None:
        super().__init__()
        self._published = partial(
            Backbone, name, size, weights, map_stride, True, dilated, revision
        )
        quieten_hub()
        import timm

        name = name.removeprefix("timm/")
        if not timm.is_model(name):
            raise MmflowError(
                f"timm has no model {name!r}. {suggest(name, timm.list_models())}"[:300]
            )
        options: dict = {"pretrained_cfg_overlay": {"file": str(weights)}} if weights else {}
        if pretrained and revision and not weights:
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{timm_repository(name)}@{revision}"}
        if size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        if dilated:
            options["output_stride"] = map_stride
        try:
            self.model: Any = timm.create_model(name, pretrained, num_classes=0, **options)
            self.view = timm.data.resolve_model_data_config(self.model)
            self.view["input_size"] = (3, size, size) if size else self.view["input_size"]
            self.stage = map_stride and self._cut_at(map_stride, name)
            width = self.view["input_size"][-1]  # broadcasting over just 3 channels is slow
            mean, std = (torch.tensor(self.view[key]).repeat(width, 1) for key in ("mean", "std"))
            self.register_buffer("scale", 1 / (255 * std), persistent=False)
            self.register_buffer("shift", -mean / std, persistent=False)
            self.dtype = torch.float32
            with torch.no_grad():
                self.output_shape = self.eval()(self.blank()).shape[1:]
        except MmflowError:
            raise
        except Exception as error:
            raise MmflowError(
                f"Cannot load the backbone {name!r}: {error}\nCheck `name` and `size`. Where the "
                "hub cannot be reached, name a downloaded safetensors file under `weights`."
            ) from None

    def fetch_published_weights(self) -> None:
        """A model is built without them, so that loading a trained one downloads nothing."""
        copy_weights(self._published(), self)

    def layers(self) -> list[nn.Module]:
        """A transformer's blocks or a CNN's stages, from the first to the last."""
        children = dict(self.model.named_children())
        stack = next((children[name] for name in _STACKS if name in children), None)
        layers = stack or [part for name, part in children.items() if name.startswith("layer")]
        return [layer for layer in layers if list(layer.parameters())]

    def maps(self, pixels: torch.Tensor, numbers: Sequence[int]) -> list[torch.Tensor]:
        """The outputs of some of the `layers`, from 1, each (images, height, width, channels)."""
        first = len(self.model.feature_info) - len(self.layers())  # a stem can be listed too
        maps = self.model.forward_intermediates(
            self._normalized(pixels),
            [first + number - 1 for number in numbers],
            stop_early=True,
            intermediates_only=True,
        )
        return [each.permute(0, 2, 3, 1) for each in maps]

    def _cut_at(self, stride: int, name: str) -> list[int]:
        strides = [stage["reduction"] for stage in self.model.feature_info]
        if stride not in strides:
            raise MmflowError(f"{name} has no `map_stride` {stride}. Use one of {set(strides)}.")
        stage = [
            max(number for number, stage_stride in enumerate(strides) if stage_stride == stride)
        ]
        self.model.prune_intermediate_layers(stage, prune_norm=True)
        return stage

    def crop(self, image: Image.Image) -> np.ndarray:
        """Resize and crop a picture as the model's authors do, to uint8 (size, size, 3)."""
        view = self.view
        size, filter = view["input_size"][-1], Image.Resampling[view["interpolation"].upper()]
        if view["crop_mode"] == "center" and view["crop_pct"] <= 1:  # in one step, which is faster
            return centre_square(image, size, view["crop_pct"], filter)
        import timm

        pixels = timm.data.create_transform(**view, normalize=False)(image)
        return pixels.permute(1, 2, 0).numpy()

    def blank(self) -> torch.Tensor:
        """One black picture of the size that it takes."""
        return torch.zeros(1, *self.view["input_size"][1:], 3, dtype=torch.uint8)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if not self.stage:
            return self.model(self._normalized(pixels))[:, None, None]
        return self.pyramid(pixels, 1)[0].permute(0, 2, 3, 1)

    def pyramid(self, pixels: torch.Tensor, levels: int = 2) -> list[torch.Tensor]:
        """The last stages' maps, each (images, channels, height, width)."""
        options = {"stop_early": True, "intermediates_only": True}
        assert self.stage
        stages = list(range(self.stage[0] + 1))[-levels:]
        return self.model.forward_intermediates(self._normalized(pixels), stages, **options)

    def _normalized(self, pixels: torch.Tensor) -> torch.Tensor:
        across = slice(None if pixels.shape[2] == len(self.scale) else 1)
        normalized = pixels.float().mul_(self.scale[across]).add_(self.shift[across])
        return normalized.to(self.dtype).permute(0, 3, 1, 2)


class TimmNetwork:
    """A frozen backbone on the fastest device, with its batch norms folded in."""

    def __init__(self, backbone: Backbone, precision: str) -> None:
        self.view, self.device = backbone.view, pick_device()
        self.backbone = _fold_batch_norms(backbone).to(self.device)
        if runs_in_bfloat16(precision):
            self.backbone.dtype = torch.bfloat16
        self.backbone.model.to(self.backbone.dtype, memory_format=torch.channels_last)
        # On a CPU, few enough that a layer's activations stay in cache.
        small = self.view["input_size"][-1] <= 160
        self.batch_size = 16 if self.device.type == "cuda" else 8 if small else 4

    @torch.inference_mode()
    def embed(self, pixels: np.ndarray, kind: Any = np.float32) -> np.ndarray:
        """Uint8 (images, size, size, 3) to (images, height, width, channels) of type `kind`."""
        features = np.empty((len(pixels), *self.backbone.output_shape), kind)
        batches = (torch.from_numpy(array).split(self.batch_size) for array in (pixels, features))
        for batch, out in zip(*batches, strict=True):
            # Always a full batch: kernels for another size could round an image differently.
            full = batch[torch.arange(self.batch_size) % len(batch)]
            out.copy_(self.backbone(full.to(self.device))[: len(batch)])
        return features


@torch.no_grad()
def _fold_batch_norms(model: Backbone) -> Backbone:
    """Merge each batch norm into the convolution that feeds it, if the output stays the same."""
    folded = copy.deepcopy(model)
    calls: list[tuple[str, nn.Module, torch.Tensor, torch.Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda m, x, y, name=name: calls.append((name, m, x[0], y)))
        for name, layer in folded.named_modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    probe = model.blank().random_(256, generator=torch.Generator().manual_seed(0))
    expected = folded(probe)
    for hook in hooks:
        hook.remove()
    makers = {id(y): (name, layer) for name, layer, _, y in calls if type(layer) is nn.Conv2d}
    for name, norm, x, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and id(x) in makers:
            maker, convolution = makers[id(x)]
            folded.set_submodule(maker, nn.utils.fuse_conv_bn_eval(convolution, norm))
            folded.set_submodule(name, getattr(norm, "act", nn.Identity()))  # timm's may activate
    same = (folded(probe) - expected).norm() <= 1e-3 * expected.norm()
    return folded if same else model
