"""The base of models that choose among the training set's commonest answers."""

import math
from collections import Counter
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Share
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answers import credits
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.encoders import RegionEncoder, Regions, WordEncoder, Words, note_images
from mmflow.tasks.vqa.layers import mlp, shifted
from mmflow.tasks.vqa.model import Reading, Step
from mmflow.training.batches import plan_bundled
from mmflow.training.model import Facts, Features, Prediction, require_features
from mmflow.training.neural import Batch, TrainSettings


class Glance(NamedTuple):
    title: str
    regions: Tensor | None = None  # (batch, regions)
    words: Tensor | None = None  # (batch, words)


Reply = tuple[Tensor, list[Glance]]  # a logit for each answer, and where the model looked


class Answerer(Reading):
    class Config(Reading.Config):
        width: PositiveInt = 128
        dropout: Share = 0
        answers: PositiveInt = 3_000  # the most that it can give
        train: TrainSettings = TrainSettings(epochs=10, batch_size=64, lr=0.002)

    sigmoid: ClassVar[bool] = False  # scores each answer on its own, in place of a softmax

    @classmethod
    def note(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        counts: Counter[str] = Counter()
        for own in map(credits, data.values("label", rows), data.values("answers", rows)):
            counts[max(own, key=own.__getitem__)] += 1
        answers = [answer for answer, _ in counts.most_common(config.answers)]
        return super().note(config, data, rows) | {"answers": answers}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.answers = {answer: number for number, answer in enumerate(facts["answers"])}

    def new_classifier(self, inputs: int) -> nn.Module:
        layers: Any = mlp(inputs, 2 * self.config.width, len(self.answers), self.config.dropout)
        nn.init.constant_(layers[-1].bias, -math.log(len(self.answers)))  # most answers are wrong
        return layers

    def forward(self, batch: Batch) -> Reply:
        raise NotImplementedError

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """What each answer would score."""
        scores = np.zeros((len(rows), len(self.answers)), np.float32)
        truths = map(credits, data.values("label", rows), data.values("answers", rows))
        for row, own in zip(scores, truths, strict=True):
            for answer in own.keys() & self.answers:
                row[self.answers[answer]] = own[answer]
        return {"scores": torch.from_numpy(scores)}

    def loss(self, batch: Batch) -> Tensor:
        return self.answer_losses(self(batch)[0], batch["scores"]).mean()

    def answer_losses(self, logits: Tensor, scores: Tensor) -> Tensor:
        if self.sigmoid:
            each = F.binary_cross_entropy_with_logits(logits.float(), scores, reduction="none")
            return each.sum(1)
        return F.cross_entropy(logits.float(), F.normalize(scores, p=1), reduction="none")

    def infer(self, batch: Batch) -> list[Prediction]:
        return self.choose(self(batch)[0])

    def choose(self, logits: Tensor) -> list[Prediction]:
        chances, numbers = (logits.sigmoid() if self.sigmoid else logits.softmax(1)).max(1)
        return [
            {"answer": self.facts["answers"][number], "confidence": round(chance, 4)}
            for chance, number in zip(chances.tolist(), numbers.tolist(), strict=True)
        ]


class Seeing(Answerer):
    """Has the image as regions too."""

    class Config(Answerer.Config):
        # Of the CNN that is trained on pixels.
        channels: int = pydantic.Field(64, ge=2)
        stride: Literal[8, 16, 32] = 16
        layers: NonNegativeInt = 0  # after the last that shrinks the map
        shift: NonNegativeInt = 6  # pixels by which training moves an image, at most

    @classmethod
    def note(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return super().note(config, data, rows) | note_images(data)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        if "regions" not in features:
            require_features({"image": ("picture", "grid", "objects")}, features, "This model")

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.detector = Detector.inside(facts["detector"]) if "detector" in facts else None
        self.regions = RegionEncoder(config, facts, self.detector)

    def plan(self, data: Dataset, rows: Rows, seed: int) -> list[np.ndarray]:
        """Questions about one image share its pass through the CNN."""
        if not self.regions.stem:
            return super().plan(data, rows, seed)
        images = data.rows_in("images")[rows]
        return plan_bundled(images, self.config.train.batch_size, seed, self.epoch)

    def sample(self, data: Dataset, rows: Rows, random: np.random.Generator) -> Batch:
        return shifted(super().sample(data, rows, random), self.config.shift, random)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        return super().inputs(data, rows) | self.regions.inputs(data, rows, self.detector)


class Attentive(Seeing):
    """A subclass defines `answer`, from encoded words and regions."""

    class Config(Seeing.Config):
        detector: str | None = None  # a label, whose objects are the regions

    recurrent: ClassVar[bool] = True

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.words = WordEncoder(len(self.vocabulary), config.width, self.recurrent)

    def answer(self, words: Words, regions: Regions) -> Reply:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Reply:
        return self.answer(self.words(batch["words"]), self.regions(batch))

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        batch = self.one_question(data, row)
        boxes = self.regions(batch).boxes[0].cpu().numpy()
        steps = []
        for title, *weights in self(batch)[1]:
            regions, words = (None if own is None else own[0].cpu().numpy() for own in weights)
            steps.append(Step(title, boxes, regions, words, self.regions.is_grid))
        return steps
