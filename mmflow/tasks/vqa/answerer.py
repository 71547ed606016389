"""The base of attention models."""

from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.choices import Answers, AnswerSettings, survey_answers
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.encoders import (
    ImageEncoder,
    ImageSettings,
    Regions,
    Words,
    check_images,
    survey_images,
)
from mmflow.tasks.vqa.questions import (
    QuestionCollator,
    QuestionSampler,
    one_question,
    require,
)
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.text_encoder import TextEncoder, TextSettings
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Features, Prediction, Run
from mmflow.training.neural import Neural


class AttentionMap(NamedTuple):
    """Where a model has looked in one of its steps."""

    title: str
    regions: Tensor | None = None  # (batch, regions)
    words: Tensor | None = None  # (batch, words)


Output = tuple[Tensor, list[AttentionMap]]  # (batch, answers) logits, and where the model looked


class Attentive(Neural):
    """A subclass defines `answer`, from encoded words and regions."""

    class Config(AnswerSettings, ImageSettings, TextSettings):
        detector: str | None = None  # a label, whose objects are the regions
        loss: Literal["sigmoid", "softmax"] | None = None  # by default, its paper's

    dependencies = {"detector": Dependency(Detector)}
    sigmoid: ClassVar[bool] = False  # scores each answer on its own, in place of a softmax
    recurrent: ClassVar[bool] = True  # whether the words pass an LSTM

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        sigmoid = config.loss == "sigmoid" if config.loss else self.sigmoid
        self.answers = Answers(facts["answers"], sigmoid)
        self.detector = Detector.inside(facts["detector"]) if "detector" in facts else None
        self.regions = ImageEncoder(config, facts, self.detector)
        self.words = TextEncoder(config, facts, self.recurrent)
        self.vocabulary = self.words.vocabulary
        self.collator = QuestionCollator(self.words, self.answers, self.regions)
        self.sampler = QuestionSampler(config.curriculum, by_image=self.regions.stem is not None)

    def answer(self, words: Words, regions: Regions) -> Output:
        """Return a logit for each answer, and any attention maps to show."""
        raise NotImplementedError

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        check_images(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_answers(config, data, rows) | survey_images(data, rows)

    def new_classifier(self, inputs: int) -> nn.Module:
        """Return two dense layers from so many inputs to the logits."""
        return self.answers.new_classifier(inputs, self.config)

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        self.words.cache_frozen_work(data, run)

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return require(super().learnable(data, rows), "images")

    def forward(self, batch: Batch) -> Output:
        return self.answer(self.words(batch), self.regions(batch))

    def loss(self, batch: Batch) -> Tensor:
        return self.answers.losses(self(batch)[0], batch["scores"]).mean()

    def infer(self, batch: Batch) -> list[Prediction]:
        return self.answers.choose(self(batch)[0])

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return its attention maps for a question that has an image."""
        batch = one_question(self, data, row)
        boxes = self.regions(batch).boxes[0].cpu().numpy()
        steps = []
        for title, *weights in self(batch)[1]:
            regions, words = (
                None if weight_map is None else weight_map[0].cpu().numpy()
                for weight_map in weights
            )
            words = words if self.words.names_words else None
            steps.append(Step(title, boxes, regions, words, self.regions.is_grid))
        return steps
