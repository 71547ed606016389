"""Bilinear attention (Kim et al., 2018): one softmax over all pairs of a word and a region."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.attention.counting import MOST_COUNTED, Counter
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import masked_softmax, weighted_sum
from mmflow.training.model import Facts


def _projection(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU())


class Ban(Attentive):
    """Each glimpse pools pairs of a word and a region, and is added to the words."""

    class Config(Attentive.Config):
        glimpses: PositiveInt = 2
        counting: bool | None = None  # the counting module; by default, if regions are objects

    sigmoid = True

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = super().survey(config, data, rows)
        has_objects = bool(config.detector) or not facts["is_grid"]
        return facts | {"counts": has_objects if config.counting is None else config.counting}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, glimpses = config.width, range(config.glimpses)
        self.u, self.v = _projection(width), _projection(width)
        self.p = nn.Parameter(0.1 * torch.randn(config.glimpses, 1, width))
        self.pool_u = nn.ModuleList(_projection(width) for _ in glimpses)
        self.pool_v = nn.ModuleList(_projection(width) for _ in glimpses)
        self.back = nn.ModuleList(nn.Linear(width, width) for _ in glimpses)
        # Or what a glimpse adds would start out tiny beside the words, which then answer alone.
        for weight in (
            p for part in (self.pool_u, self.pool_v, self.back) for p in part.parameters()
        ):
            if weight.ndim == 2:
                nn.init.kaiming_normal_(weight)
        self.classifier = self.new_classifier(width)
        self.counter = Counter() if facts.get("counts") else None
        if self.counter:
            self.of_count = nn.ModuleList(nn.Linear(MOST_COUNTED + 1, width) for _ in glimpses)

    def counts(self, logits: Tensor, pairs: Tensor, regions: Regions) -> Tensor:
        """Count the regions that any word attends to, in each glimpse.

        Args:
            logits: (batch, glimpses, words, regions).
            pairs: (batch, words, regions), false for padding.
            regions: Gives the boxes.

        Returns:
            (batch, glimpses, MOST_COUNTED + 1).
        """
        assert self.counter
        with torch.autocast(logits.device.type, enabled=False):
            attention = logits.float().masked_fill(~pairs[:, None], -1e4).amax(dim=2).sigmoid()
            boxes = (regions.boxes * regions.mask[..., None]).repeat_interleave(len(self.p), 0)
            return self.counter(attention.flatten(0, 1), boxes).unflatten(0, logits.shape[:2])

    def answer(self, words: Words, regions: Regions) -> Output:
        q, v, pairs = words.states, regions.values, words.mask[:, :, None] & regions.mask[:, None]
        logits = (self.u(q)[:, None] * self.p).flatten(1, 2) @ self.v(v).mT
        maps = masked_softmax(logits.view(len(q), len(self.p), -1), pairs.flatten(1)[:, None], 2)
        maps = maps.unflatten(2, pairs.shape[1:])  # (batch, glimpses, words, regions)
        attention_maps = []
        counts = self.counts(logits.view_as(maps), pairs, regions) if self.counter else None
        for number, a in enumerate(maps.unbind(1)):
            pooled = (self.pool_u[number](q) * (a @ self.pool_v[number](v))).sum(1)
            q = q + self.back[number](pooled)[:, None]
            if counts is not None:
                q = q + self.of_count[number](counts[:, number]).relu()[:, None]
            attention_maps.append(AttentionMap(f"glimpse {number + 1}", a.sum(1), a.sum(2)))
        # The paper sums a fixed 14 words. A mean keeps that scale for questions of any length.
        mean = weighted_sum(words.mask / words.mask.sum(1, keepdim=True), q)
        return self.classifier(mean), attention_maps
