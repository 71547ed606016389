"""A network that joins any number of inputs, and works when some of them are missing."""

from typing import Any, Literal, Self

import pydantic
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.sequences import frame_mask
from mmflow.models.encoded_input import forms_of
from mmflow.models.fusion_layers import CrossAttention, Early, Late, LowRankTensor
from mmflow.models.network import Network
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features

_METHODS = {"early": Early, "late": Late, "tensor": LowRankTensor, "attention": CrossAttention}


class Fusion(Network):
    """Projects each input to one width, hides some at random in training, and joins the rest."""

    class Config(Network.Config):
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

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width = config.width
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.Linear(size, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(config.dropout)
            )
            for size in self.sizes.values()
        )
        self.join = _METHODS[config.method](len(self.sizes), self.outputs, config)

    @classmethod
    def pools_inputs(cls, config: Any) -> bool:
        return config.method != "attention"

    @classmethod
    def default_encoders(cls, config: Any, features: Features) -> dict[str, dict[str, Any]]:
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

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = super().survey(config, data, rows)
        if config.modality_dropout:
            facts["optional"] = facts["modalities"]
        return facts

    def removable_inputs(self) -> list[str]:
        return list(self.sizes)

    def outputs_of(self, batch: Batch) -> Tensor:
        steps = self.steps(batch)
        is_kept = torch.stack([lengths > 0 for _, lengths in steps.values()], dim=1)
        if self.training and self.config.modality_dropout:
            is_kept = drop_modalities(is_kept, self.config.modality_dropout)
        inputs = []
        for number, (states, lengths) in enumerate(steps.values()):
            is_real = frame_mask(lengths * is_kept[:, number], states.shape[1])
            inputs.append((self.projections[number](states) * is_real[..., None], is_real))
        return self.join(inputs).float()


def drop_modalities(is_present: Tensor, probability: float) -> Tensor:
    """Hide inputs at random, given (batch, inputs). A row that would lose all of them keeps all."""
    is_kept = is_present & (torch.rand(is_present.shape, device=is_present.device) >= probability)
    return torch.where(is_kept.any(dim=1, keepdim=True), is_kept, is_present)
