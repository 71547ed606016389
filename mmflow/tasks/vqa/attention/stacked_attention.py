"""Stacked attention (Yang et al., 2016): each hop looks at the image, and refines the query."""

from typing import Any

from pydantic import PositiveInt
from torch import nn

from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import AdditiveAttention
from mmflow.training.model import Facts


class StackedAttention(Attentive):
    """Starts from the question, and adds what each hop attends to."""

    class Config(Attentive.Config):
        hops: PositiveInt = 2

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.hops = nn.ModuleList(AdditiveAttention(config.width) for _ in range(config.hops))
        self.classifier = self.new_classifier(config.width)

    def answer(self, words: Words, regions: Regions) -> Output:
        query, attention_maps = words.summary, []
        for number, hop in enumerate(self.hops, 1):
            seen, weights = hop(regions.values, regions.mask, query)
            query = query + seen
            attention_maps.append(AttentionMap(f"hop {number}", weights))
        return self.classifier(query), attention_maps
