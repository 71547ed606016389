"""Stacked attention (Yang et al., 2016): each hop looks at the image, and refines the query."""

from typing import Any

from pydantic import PositiveInt
from torch import nn

from mmflow.tasks.vqa.answerer import Attentive, Glance, Reply
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import AdditiveAttention
from mmflow.training.model import Facts


class StackedAttention(Attentive):
    class Config(Attentive.Config):
        hops: PositiveInt = 2

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.hops = nn.ModuleList(AdditiveAttention(config.width) for _ in range(config.hops))
        self.classifier = self.new_classifier(config.width)

    def answer(self, words: Words, regions: Regions) -> Reply:
        query, glances = words.summary, []
        for number, hop in enumerate(self.hops, 1):
            seen, weights = hop(regions.values, regions.mask, query)
            query = query + seen
            glances.append(Glance(f"hop {number}", weights))
        return self.classifier(query), glances
