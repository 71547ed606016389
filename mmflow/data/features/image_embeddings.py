"""What a frozen transformers or timm model makes of a picture or a video: `kind: pretrained`."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pydantic

from mmflow.core.hub import timm_repository
from mmflow.data.example import Example
from mmflow.data.features import Record
from mmflow.data.features.embeddings import Embedding, pooled
from mmflow.data.features.image import Pictures
from mmflow.data.features.pretrained import frozen_timm
from mmflow.data.features.video import Frames

if TYPE_CHECKING:
    from torch import Tensor

_BATCH_PICTURES = {"cpu": 2, "cuda": 16}


class ImageEmbedding(Embedding, Pictures):
    """By default the model's own embedding. With `layers`, the mean over their patches."""

    name: str = "facebook/dinov2-small"  # or timm/NAME
    size: int | None = pydantic.Field(default=None, ge=16, le=2_048)  # the model's own if unset

    least_work = 192 << 10
    libraries: ClassVar[tuple[str, ...]] = ("pillow", "timm", *Embedding.libraries)

    @property
    def is_timm(self) -> bool:
        """Whether timm runs the model, and not transformers."""
        return self.name.startswith("timm/") and not self.folder

    def repository(self) -> str | None:
        return timm_repository(self.name) if self.is_timm else super().repository()

    def extract(self, example: Example) -> Record:
        network = self.network()
        if self.is_timm:
            images = self.pictures(example, network.view["input_size"][-1])
            squares = [network.backbone.crop(image) for image in images]
        else:
            images = self.pictures(example, self.size or network.size)
            squares = [network.crop(image, self.size) for image in images]
        return {f"{self.modality}_values": np.stack(squares)}  # until `finish`

    def finish(self, records: list[Record]) -> None:
        pictures = [record[f"{self.modality}_values"] for record in records]
        features = self._encode(np.concatenate(pictures))
        for record, by_picture in zip(records, features.chunk(len(records)), strict=True):
            record |= self.record_of(self.combine(by_picture).numpy())

    def combine(self, by_picture: "Tensor") -> "Tensor":
        """Return an example's features, given those of each of its pictures."""
        return by_picture[0]

    def patch_pooling(self) -> str:
        """Return how the patches of one picture are pooled."""
        return self.pooling or ("mean" if self.layers else "embedding")

    def network(self) -> Any:
        """Return the frozen network, which each process loads only once."""
        if self.is_timm:
            return frozen_timm(self.name, None, self.revision, self.precision, self.size, None)
        from mmflow.data.networks.images import ImageNetwork

        return self.frozen(ImageNetwork)

    def _encode(self, pixels: np.ndarray) -> "Tensor":
        """From uint8 (pictures, size, size, 3) to (pictures, ...)."""
        import torch

        from mmflow.core.devices import pick_device

        device, features = pick_device(), []
        size = _BATCH_PICTURES[device.type]
        for batch in torch.from_numpy(pixels).split(size):
            # Always a full batch: kernels for another size could round a picture differently.
            full = batch[torch.arange(size) % len(batch)].to(device)
            with torch.no_grad():
                features.append(self.of_pictures(self.network(), full)[: len(batch)].cpu())
        return torch.cat(features)

    def of_pictures(self, network: Any, pixels: "Tensor") -> "Tensor":
        """Return (pictures, ...), given uint8 (pictures, size, size, 3)."""
        import torch

        pooling = self.patch_pooling()
        if pooling == "embedding":
            vectors = network.backbone(pixels) if self.is_timm else network.embed(pixels)
            return vectors.flatten(1).float()
        if self.is_timm:
            maps = network.backbone.maps(pixels, self.numbers(len(network.backbone.layers())))
        else:
            states = network.states(pixels, None, self.numbers(len(network.stack)))
            maps = [network.as_maps(state, pixels.shape[1:3]) for state in states]
        # A CNN's stages have maps of different sizes, so each is pooled by itself.
        by_picture = (
            torch.cat([pooled([each[row].flatten(0, 1)], pooling) for each in maps], dim=-1)
            for row in range(len(pixels))
        )
        return torch.stack(list(by_picture))


class VideoEmbedding(Frames, ImageEmbedding):
    """The features of a few evenly spaced frames. `pooling` is over those frames."""

    frames: int = pydantic.Field(default=8, ge=1, le=64)
    pooling: Literal["mean", "mean_std", "none"] = "mean_std"

    least_work = 1 << 20
    libraries = ("av", *ImageEmbedding.libraries)

    def combine(self, by_picture: "Tensor") -> "Tensor":
        return pooled([by_picture], self.pooling)

    def patch_pooling(self) -> str:
        return "mean" if self.layers else "embedding"
