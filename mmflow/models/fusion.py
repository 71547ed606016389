"""A network that joins any number of inputs, and works when some of them are missing."""

from typing import Any, Literal, Self

import pydantic
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.data.features import AUDIO_FRAMES
from mmflow.encoders.sequences import frame_mask
from mmflow.models.encoded_input import forms_of
from mmflow.models.fusion_layers import CrossAttention, Early, Late, LowRankTensor
from mmflow.models.head import Head, Steps
from mmflow.models.network import Network
from mmflow.training.model import Features

MOVED_WEIGHTS = {name: f"layers.{name}" for name in ("projections", "join")}
_METHODS = {"early": Early, "late": Late, "tensor": LowRankTensor, "attention": CrossAttention}


class FusionSettings(Network.Config):
    """The keys of `fusion` in every task."""

    method: Literal["early", "late", "tensor", "attention"] = "early"
    width: int = pydantic.Field(128, ge=2, multiple_of=2)
    dropout: Fraction = 0.2
    modality_dropout: Fraction = 0.15  # how often a training row goes without each input
    rank: PositiveInt = 4  # of `tensor`
    layers: PositiveInt = 1  # of `attention`
    heads: PositiveInt = 4

    @pydantic.model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.method == "attention" and self.width % self.heads:
            raise ValueError("`width` must be a multiple of `heads`. Change one of them.")
        return self


class FusionHead(Head):
    """Projects each input to one width, hides some at random in training, and joins the rest."""

    does_without_inputs = True

    def __init__(self, config: Any, sizes: dict[str, int], outputs: int) -> None:
        super().__init__(config, sizes, outputs)
        width = config.width
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Linear(size, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(config.dropout)
            )
            for size in sizes.values()
        )
        self.join = _METHODS[config.method](len(sizes), outputs, config)

    @staticmethod
    def pools_inputs(config: Any) -> bool:
        return config.method != "attention"

    @staticmethod
    def default_encoders(config: Any, features: Features) -> dict[str, dict[str, Any]]:
        """Attention takes the steps of any input that has some."""
        blocks: dict[str, dict[str, Any]] = {}
        for name, settings in features.items() if config.method == "attention" else ():
            is_pooled = settings["kind"] == "pretrained" and settings["pooling"] != "none"
            if name not in (config.modalities or features) or is_pooled:
                continue
            if settings["kind"] in AUDIO_FRAMES:  # 100 steps a second are more than it needs
                blocks[name] = {"kind": "cnn", "width": config.width, "layers": 1, "stride": 4}
            elif "sequence" in forms_of(name, settings):
                blocks[name] = {"kind": "mlp", "width": config.width, "layers": 1}
        return blocks

    @staticmethod
    def hides_inputs(config: Any) -> bool:
        return config.modality_dropout > 0

    def forward(self, inputs: Steps) -> Tensor:
        is_kept = torch.stack([lengths > 0 for _, lengths in inputs.values()], dim=1)
        if self.training and self.config.modality_dropout:
            is_kept = drop_modalities(is_kept, self.config.modality_dropout)
        projected = []
        for number, (states, lengths) in enumerate(inputs.values()):
            is_real = frame_mask(lengths * is_kept[:, number], states.shape[1])
            projected.append((self.projections[number](states) * is_real[..., None], is_real))
        return self.join(projected)


def drop_modalities(is_present: Tensor, probability: float) -> Tensor:
    """Hide inputs at random, given (batch, inputs). A row that would lose all of them keeps all."""
    is_kept = is_present & (torch.rand(is_present.shape, device=is_present.device) >= probability)
    return torch.where(is_kept.any(dim=1, keepdim=True), is_kept, is_present)
