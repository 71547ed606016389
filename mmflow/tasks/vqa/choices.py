"""Answering by choosing among the training set's commonest answers."""

import math
from collections import Counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answers import credits
from mmflow.tasks.vqa.layers import mlp
from mmflow.tasks.vqa.questions import QuestionSettings, survey_words
from mmflow.training.model import Facts, Prediction
from mmflow.training.train_settings import TrainSettings


class AnswerSettings(QuestionSettings):
    """The keys of every model that chooses its answer."""

    width: PositiveInt = 128
    dropout: Fraction = 0
    answers: PositiveInt = 3_000  # the most that it can give
    train: TrainSettings = TrainSettings(epochs=10, batch_size=64, lr=0.002)


def survey_answers(config: Any, data: Dataset, rows: Rows) -> Facts:
    """Return the `words` of the training questions, and their commonest `answers`."""
    counts: Counter[str] = Counter()
    for scored in map(credits, data.values("label", rows), data.values("answers", rows)):
        counts[max(scored, key=scored.__getitem__)] += 1
    answers = [answer for answer, _ in counts.most_common(config.answers)]
    return survey_words(data, rows) | {"answers": answers}


class Answers:
    """The answers that a model can give, each of which has a logit.

    Args:
        names: The answers.
        sigmoid: Whether each is scored on its own, in place of a softmax.
    """

    def __init__(self, names: list[str], sigmoid: bool = False) -> None:
        self.names, self._sigmoid = names, sigmoid
        self._numbers = {name: number for number, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.names)

    def new_classifier(self, inputs: int, config: Any) -> nn.Module:
        """Return two dense layers from so many inputs to the logits."""
        layers: Any = mlp(inputs, 2 * config.width, len(self), config.dropout)
        nn.init.constant_(layers[-1].bias, -math.log(len(self)))  # most answers are wrong
        return layers

    def scores(self, data: Dataset, rows: Rows) -> Tensor:
        """(rows, answers): what each answer would score."""
        scores = np.zeros((len(rows), len(self)), np.float32)
        truths = map(credits, data.values("label", rows), data.values("answers", rows))
        for row, scored in zip(scores, truths, strict=True):
            for answer in scored.keys() & self._numbers:
                row[self._numbers[answer]] = scored[answer]
        return torch.from_numpy(scores)

    def losses(self, logits: Tensor, scores: Tensor) -> Tensor:
        """(batch,) cross-entropies, from (batch, answers) logits and scores."""
        if self._sigmoid:
            each = F.binary_cross_entropy_with_logits(logits.float(), scores, reduction="none")
            return each.sum(1)
        return F.cross_entropy(logits.float(), F.normalize(scores, p=1), reduction="none")

    def choose(self, logits: Tensor) -> list[Prediction]:
        """Return the likeliest `answer` of each row of logits, with its `confidence`."""
        probabilities, numbers = (logits.sigmoid() if self._sigmoid else logits.softmax(1)).max(1)
        return [
            {"answer": self.names[number], "confidence": round(probability, 4)}
            for probability, number in zip(probabilities.tolist(), numbers.tolist(), strict=True)
        ]
