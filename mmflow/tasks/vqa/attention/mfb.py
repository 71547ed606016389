"""Factorised bilinear pooling with co-attention (Yu et al., 2017), and its high-order form."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import masked_softmax, mlp
from mmflow.training.model import Facts


class FactorizedPooling(nn.Module):
    """With one block, MFB. With more, MFH: each block's product takes in the one before."""

    def __init__(self, inputs: tuple[int, int], config: Any, blocks: int) -> None:
        super().__init__()
        self.factors, expanded = config.factors, config.factors * config.outputs
        self.of_x = nn.ModuleList(nn.Linear(inputs[0], expanded) for _ in range(blocks))
        self.of_y = nn.ModuleList(nn.Linear(inputs[1], expanded) for _ in range(blocks))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        outputs, product = [], None
        for of_x, of_y in zip(self.of_x, self.of_y, strict=True):
            joint = of_x(x) * of_y(y)
            product = self.dropout(joint if product is None else joint * product)
            pooled = product.unflatten(-1, (self.factors, -1)).sum(-2).float()
            root = pooled * (pooled.abs() + 1e-4).rsqrt()  # the signed root, with a finite slope
            # Unit length, times a constant that spares the next layer from having to learn it.
            outputs.append(F.rms_norm(root, root.shape[-1:], eps=1e-12))
        return torch.cat(outputs, -1)


class Mfb(Attentive):
    """Attention to words and to regions, joined by factorized pooling. With two `blocks`, MFH."""

    class Config(Attentive.Config):
        factors: PositiveInt = 3  # k
        outputs: PositiveInt = 64  # o
        glimpses: PositiveInt = 2
        blocks: PositiveInt = 1

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, blocks = config.width, config.blocks
        attended, pooled = config.glimpses * width, blocks * config.outputs
        self.word_scores = mlp(width, width, config.glimpses)
        self.match = FactorizedPooling((width, attended), config, blocks)
        self.region_scores = mlp(pooled, width, config.glimpses)
        self.fuse = FactorizedPooling((attended, attended), config, blocks)
        self.classifier = nn.Linear(pooled, len(self.answers))

    def answer(self, words: Words, regions: Regions) -> Output:
        a_q = masked_softmax(self.word_scores(words.states), words.mask[..., None])
        question = (a_q.mT @ words.states).flatten(1)
        matches = self.match(regions.values, question[:, None])
        a_v = masked_softmax(self.region_scores(matches), regions.mask[..., None])
        image = (a_v.mT @ regions.values).flatten(1)
        attention_maps = [
            AttentionMap(f"glimpse {n + 1}", a_v[..., n], a_q[..., n]) for n in range(a_q.shape[2])
        ]
        return self.classifier(self.fuse(image, question)), attention_maps
