"""A timm model, made fast for inference."""

import copy
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn

from mmflow.core.devices import half_precision, pick_device
from mmflow.core.errors import MmflowError, suggest


class TimmNetwork:
    def __init__(self, name: str, size: int | None, weights: Path | None) -> None:
        name = name.removeprefix("timm/")
        if not timm.is_model(name):
            raise MmflowError(
                f"timm has no model {name!r}. {suggest(name, timm.list_models())}"[:300]
            )
        options: dict = {"pretrained_cfg_overlay": {"file": str(weights)}} if weights else {}
        if size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = size
        model = timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
        self.view = timm.data.resolve_model_data_config(model)
        if size:
            self.view["input_size"] = (3, size, size)
        self.device = pick_device()
        # Whole networks can overflow float16, so only bfloat16 will do.
        self.dtype = (
            torch.bfloat16 if half_precision(self.device) == torch.bfloat16 else torch.float32
        )
        model = _fold_batch_norms(model, self.view["input_size"])
        self.model = model.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        mean, std = (torch.tensor(self.view[key], device=self.device) for key in ("mean", "std"))
        self.scale, self.shift = (1 / (255 * std))[:, None, None], (-mean / std)[:, None, None]
        # On a CPU, few enough that a layer's activations stay in cache.
        self.batch_size = 16 if self.device.type == "cuda" else 4

    @torch.inference_mode()
    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """(images, size, size, 3) uint8 to (images, features)."""
        features = []
        for batch in torch.from_numpy(pixels).split(self.batch_size):
            # Always a full batch: kernels for another size could round an image differently.
            full = batch[torch.arange(self.batch_size) % len(batch)]
            x = full.to(self.device).permute(0, 3, 1, 2).float().mul_(self.scale).add_(self.shift)
            features.append(self.model(x.to(self.dtype))[: len(batch)])
        return torch.cat(features).float().cpu().numpy()


@torch.no_grad()
def _fold_batch_norms(model: nn.Module, input_size: tuple[int, ...]) -> nn.Module:
    """Merge each batch norm into the convolution that feeds it, if the output stays the same."""
    folded = copy.deepcopy(model)
    calls: list[tuple[str, nn.Module, torch.Tensor, torch.Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda m, x, y, name=name: calls.append((name, m, x[0], y)))
        for name, layer in folded.named_modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    probe = torch.randn(1, *input_size, generator=torch.Generator().manual_seed(0))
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
