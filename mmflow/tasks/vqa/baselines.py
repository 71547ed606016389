"""Models without attention, against which the others are measured."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answerer import Answerer, Attentive, Reply
from mmflow.tasks.vqa.encoders import Regions, WordEncoder, Words
from mmflow.tasks.vqa.layers import weighted_sum
from mmflow.training.model import Facts, Model, Prediction
from mmflow.training.neural import Batch


class MostFrequent(Model):
    """Always gives the commonest training answer."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return {"answer": Counter(data.values("label", rows)).most_common(1)[0][0]}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"answer": self.facts["answer"]} for _ in rows]


class QuestionOnly(Answerer):
    """An LSTM that never sees the image, and so measures the bias in the questions."""

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.words = WordEncoder(len(self.vocabulary), config.width)
        self.classifier = self.new_classifier(config.width)

    def can_answer(self, data: Dataset, rows: Rows) -> np.ndarray:
        return np.ones(len(rows), bool)

    def forward(self, batch: Batch) -> Reply:
        return self.classifier(self.words(batch["words"]).summary), []


class CnnLstm(Attentive):
    """The mean of the regions, beside the question."""

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.classifier = self.new_classifier(2 * config.width)

    def answer(self, words: Words, regions: Regions) -> Reply:
        image = weighted_sum(regions.mask / regions.mask.sum(1, keepdim=True), regions.values)
        return self.classifier(torch.cat([words.summary, image], 1)), []
