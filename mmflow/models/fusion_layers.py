"""Four ways of joining inputs.

Each module takes a list with one pair for each input: its states, (batch, steps, width), and which
of those steps are real, (batch, steps). A missing input has no real step, and its states are zero.
Only cross-attention gets more than one step. Each returns (batch, outputs).
"""

from typing import Any

import torch
from torch import Tensor, nn

from mmflow.encoders.sequences import sinusoids

Inputs = list[tuple[Tensor, Tensor]]


def _head(size: int, outputs: int, config: Any) -> nn.Module:
    return nn.Sequential(
        nn.Linear(size, config.width),
        nn.GELU(),
        nn.Dropout(config.dropout),
        nn.Linear(config.width, outputs),
    )


class Early(nn.Module):
    """Dense layers on all inputs side by side."""

    def __init__(self, inputs: int, outputs: int, config: Any) -> None:
        super().__init__()
        self.head = _head(inputs * config.width, outputs, config)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(torch.cat([states[:, 0] for states, _ in inputs], dim=1))


class Late(nn.Module):
    """A head for each input, and a weighted mean of the outputs of those that are present."""

    def __init__(self, inputs: int, outputs: int, config: Any) -> None:
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(config.width, outputs) for _ in range(inputs))
        self.weight_logits = nn.Parameter(torch.zeros(inputs))

    def forward(self, inputs: Inputs) -> Tensor:
        pairs = zip(self.heads, inputs, strict=True)
        outputs = torch.cat([head(states) for head, (states, _) in pairs], dim=1)
        is_present = torch.cat([is_real for _, is_real in inputs], dim=1)
        weights = (self.weight_logits - 1e4 * ~is_present).softmax(dim=1)
        return (outputs * weights[..., None]).sum(dim=1)


class LowRankTensor(nn.Module):
    """Low-rank multimodal fusion (Liu et al., 2018).

    It is a linear map of the outer product of all inputs, each with a 1 appended. The map's weight
    tensor is a sum of `rank` outer products, so that neither has to be formed. The biases are the
    weights of those 1s, and are all that is left of a missing input.
    """

    def __init__(self, inputs: int, outputs: int, config: Any) -> None:
        super().__init__()
        self.rank = config.rank
        factors = [nn.Linear(config.width, config.rank * config.width) for _ in range(inputs)]
        for factor in factors:  # so that a product of many starts near 1, and not near 0
            nn.init.ones_(factor.bias)
        self.factors = nn.ModuleList(factors)
        self.head = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(config.width, outputs))

    def fuse(self, vectors: list[Tensor]) -> Tensor:
        """Return (batch, width), given each input's (batch, width)."""
        factors = [factor(vector) for factor, vector in zip(self.factors, vectors, strict=True)]
        product = torch.stack(factors).float().prod(dim=0)
        return product.unflatten(1, (self.rank, -1)).mean(dim=1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.fuse([states[:, 0] for states, _ in inputs]) - 1)


class CrossAttention(nn.Module):
    """Each input's steps attend to those of all the others, as in MulT (Tsai et al., 2019).

    So the inputs need neither the same rate nor the same clock. Every layer reads the others' first
    states. The outputs are averaged over their steps, and joined by dense layers.
    """

    def __init__(self, inputs: int, outputs: int, config: Any) -> None:
        super().__init__()
        width = config.width
        options: Any = {"activation": "gelu", "batch_first": True, "norm_first": True}
        layer = nn.TransformerDecoderLayer(
            width, config.heads, 2 * width, config.dropout, **options
        )
        self.transformers = nn.ModuleList(
            nn.TransformerDecoder(layer, config.layers, nn.LayerNorm(width)) for _ in range(inputs)
        )
        for weights in self.transformers.parameters():  # which are copies of one layer's
            if weights.ndim > 1:
                nn.init.xavier_uniform_(weights)
        self.input_embeddings = nn.Parameter(0.02 * torch.randn(inputs, width))
        self.nothing = nn.Parameter(torch.zeros(1, 1, width))  # to attend to, if no other is there
        self.head = _head(inputs * width, outputs, config)

    def forward(self, inputs: Inputs) -> Tensor:
        placed = [
            (states + embedding + sinusoids(*states.shape[1:], states.device), is_real)  # type: ignore[call-arg]
            for (states, is_real), embedding in zip(inputs, self.input_embeddings, strict=True)
        ]
        always = torch.ones_like(inputs[0][1][:, :1])
        nothing = (self.nothing.expand(len(always), -1, -1), always)
        summaries = []
        for number, (states, is_real) in enumerate(placed):
            others, other_is_real = zip(
                nothing, *placed[:number], *placed[number + 1 :], strict=True
            )
            attended = self.transformers[number](
                states,
                torch.cat(others, dim=1),
                tgt_key_padding_mask=~torch.cat([always, is_real[:, 1:]], dim=1),
                memory_key_padding_mask=~torch.cat(other_is_real, dim=1),
            )
            steps = is_real.sum(dim=1, keepdim=True).clamp(min=1)
            summaries.append((attended * is_real[..., None]).sum(dim=1) / steps)
        return self.head(torch.cat(summaries, dim=1))
