"""A transformers encoder of pictures, with its published preprocessing."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmflow.data.networks.hub_network import HubNetwork


class ImageNetwork(HubNetwork):
    """Takes uint8 (batch, height, width, 3).

    Attributes:
        size: The side of the pictures that it has learned from.
    """

    takes = "pictures"
    main_inputs = ("pixel_values",)
    half_of_pair = ("vision_model", "visual_projection")
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, name: str, revision: str | None, pretrained: bool = True) -> None:
        super().__init__(name, revision, pretrained)
        self._processor = processor = self.load("AutoImageProcessor")
        self.register_buffer("pixel_mean", 255 * torch.tensor(processor.image_mean), False)
        self.register_buffer("pixel_std", 255 * torch.tensor(processor.image_std), False)
        self.size: int = len(self.crop(Image.new("RGB", (64, 64))))
        takes_any_size = (
            "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        )
        self._options = {"interpolate_pos_encoding": True} if takes_any_size else {}

    def crop(self, image: Image.Image, size: int | None = None) -> np.ndarray:
        """Resize and crop a picture as the model's authors do, to uint8 (size, size, 3).

        With a `size`, every length in their recipe is scaled by the same factor.
        """
        options: dict[str, Any] = {"do_rescale": False, "do_normalize": False}
        for key in ("size", "crop_size") if size else ():
            if sides := getattr(self._processor, key, None):
                pairs = ((side, length) for side, length in dict(sides).items() if length)
                options[key] = {side: round(length * size / self.size) for side, length in pairs}
        pixels = self._processor(image, return_tensors="pt", **options)["pixel_values"]
        return pixels[0].permute(1, 2, 0).to(torch.uint8).numpy()

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        return self._run(values).last_hidden_state

    def embed(self, values: Tensor) -> Tensor:
        """Return (batch, size): the one vector that the model was trained to give for an input."""
        output = self._run(values)
        if self.is_pair:
            return self.projection(output.pooler_output)
        if self._has_patches:  # its class token, as the pooler above that may never have learned
            return output.last_hidden_state[:, 0]
        return output.pooler_output.flatten(1)

    def as_maps(self, state: Tensor, sides: Sequence[int]) -> Tensor:
        """Return a state as (batch, rows, columns, width), given the pictures' height and width."""
        if state.ndim == 4:
            return state.permute(0, 2, 3, 1)
        if not self._has_patches:  # such as Swin, whose patches merge
            rows = round((state.shape[1] * sides[0] / sides[1]) ** 0.5)
            return state.unflatten(1, (rows, -1))
        rows, columns = (side // self.model.config.patch_size for side in sides)
        return state[:, -rows * columns :].unflatten(1, (rows, columns))  # no class token

    @property
    def _has_patches(self) -> bool:
        return not hasattr(self.model.config, "depths")

    def _run(self, pixels: Tensor) -> Any:
        normalized = ((pixels - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        return self.model(pixel_values=normalized.to(self.model.dtype), **self._options)
