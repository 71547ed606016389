"""Models without attention, against which the others are measured."""

from collections import Counter
from typing import Any

import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answerer import Attentive, Output
from mmflow.tasks.vqa.choices import Answers, AnswerSettings, survey_answers
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import weighted_sum
from mmflow.tasks.vqa.questions import QuestionCollator, QuestionSampler
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.text_encoder import TextEncoder, TextSettings
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Model, Prediction, Run
from mmflow.training.neural import Neural


class MostFrequent(Model):
    """Always gives the commonest training answer."""

    instant = True
    seeded = False

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return {"answer": Counter(data.values("label", rows)).most_common(1)[0][0]}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return [{"answer": self.facts["answer"]} for _ in rows]


class QuestionOnly(Neural):
    """An LSTM that never sees the image, and so measures the bias in the questions."""

    class Config(AnswerSettings, TextSettings):
        pass

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.words, self.answers = TextEncoder(config, facts), Answers(facts["answers"])
        self.vocabulary = self.words.vocabulary
        self.classifier = self.answers.new_classifier(config.width, config)
        self.collator = QuestionCollator(self.words, self.answers)
        self.sampler = QuestionSampler(config.curriculum)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_answers(config, data, rows)

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        self.words.cache_frozen_work(data, run)

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return (batch, answers) logits."""
        return self.classifier(self.words(batch).summary)

    def loss(self, batch: Batch) -> torch.Tensor:
        return self.answers.losses(self(batch), batch["scores"]).mean()

    def infer(self, batch: Batch) -> list[Prediction]:
        return self.answers.choose(self(batch))

    def explain(self, data: Dataset, row: int) -> list[Step]:
        """It has no steps to show."""
        return []


class CnnLstm(Attentive):
    """The mean of the regions, beside the question."""

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.classifier = self.new_classifier(2 * config.width)

    def answer(self, words: Words, regions: Regions) -> Output:
        image = weighted_sum(regions.mask / regions.mask.sum(1, keepdim=True), regions.values)
        return self.classifier(torch.cat([words.summary, image], 1)), []
