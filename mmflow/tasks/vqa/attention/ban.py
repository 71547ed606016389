"""Bilinear attention (Kim et al., 2018): one softmax over all pairs of a word and a region."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import nn

from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import masked_softmax, weighted_sum
from mmflow.training.model import Facts


def _projection(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


class Ban(Attentive):
    """Each glimpse pools pairs of a word and a region, and is added to the words."""

    class Config(Attentive.Config):
        glimpses: PositiveInt = 2

    sigmoid = True

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, glimpses = config.width, range(config.glimpses)
        self.u, self.v = _projection(width), _projection(width)
        self.p = nn.Parameter(torch.randn(config.glimpses, 1, width))
        self.pool_u = nn.ModuleList(_projection(width) for _ in glimpses)
        self.pool_v = nn.ModuleList(_projection(width) for _ in glimpses)
        self.back = nn.ModuleList(nn.Linear(width, width) for _ in glimpses)
        self.classifier = self.new_classifier(width)

    def answer(self, words: Words, regions: Regions) -> Output:
        q, v, pairs = words.states, regions.values, words.mask[:, :, None] & regions.mask[:, None]
        logits = (self.u(q)[:, None] * self.p).flatten(1, 2) @ self.v(v).mT
        maps = masked_softmax(logits.view(len(q), len(self.p), -1), pairs.flatten(1)[:, None], 2)
        maps = maps.unflatten(2, pairs.shape[1:])  # (batch, glimpses, words, regions)
        attention_maps = []
        for number, a in enumerate(maps.unbind(1)):
            pooled = (self.pool_u[number](q) * (a @ self.pool_v[number](v))).sum(1)
            q = q + self.back[number](pooled)[:, None]
            attention_maps.append(AttentionMap(f"glimpse {number + 1}", a.sum(1), a.sum(2)))
        # The paper sums a fixed 14 words. A mean keeps that scale for questions of any length.
        mean = weighted_sum(words.mask / words.mask.sum(1, keepdim=True), q)
        return self.classifier(mean), attention_maps
