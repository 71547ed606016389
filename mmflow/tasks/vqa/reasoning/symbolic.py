"""What the two neuro-symbolic models share: CLEVR's answers, and steps that pick out objects."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.data.clevr.executor import ANSWERS
from mmflow.data.clevr.programs import CLEVR
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.questions import survey_words, vocabulary_in
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.reasoning.parser import Parsed, Parser
from mmflow.tasks.vqa.reasoning.parsing import (
    ProgramCollator,
    ProgramSettings,
    fit_with_programs,
    program_losses,
)
from mmflow.tasks.vqa.steps import Step
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction, Run
from mmflow.training.neural import Neural

OTHER_ANSWER = -2  # which no program gives
_NUMBERS = {answer: number for number, answer in enumerate(ANSWERS)}


class SymbolicCollator(ProgramCollator):
    """Adds the target `answer`, (batch,), as a place among CLEVR's answers."""

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        answers = [
            _NUMBERS.get(label.lower(), OTHER_ANSWER) for label in data.values("label", rows)
        ]
        return super().targets(data, rows) | {"answer": torch.tensor(answers)}


class Symbolic(Neural):
    """A parser writes one of CLEVR's programs. A subclass runs it, in `try_out` and `infer`."""

    class Config(ProgramSettings):
        pass

    grammar = CLEVR

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.vocabulary = vocabulary_in(facts)
        self.parser = Parser(
            CLEVR, len(self.vocabulary), config.parser_width, config.parser_dropout
        )

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_words(data, rows)

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        return fit_with_programs(self, data, fold, run)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return program_losses(self, batch)

    def writing(self, batch: Batch, samples: int) -> WellTyped:
        """Return what keeps so many programs for each question well formed."""
        return WellTyped(self.grammar, len(batch["words"]) * samples, self.config.longest)

    def parse(self, batch: Batch) -> Parsed:
        """Return each question's likeliest program."""
        return self.parser(batch["words"], self.writing(batch, 1))

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Batch]:
        """Return each program's reward, and the terms of the loss of whatever ran the programs."""
        raise NotImplementedError


def tokens_of(predictions: list[Prediction]) -> np.ndarray:
    """Return (predictions, tokens): each one's `program`, in prefix order."""
    texts = (prediction.get("program", "") for prediction in predictions)
    return CLEVR.encode([re.findall(r"[\w\[\]]+", text) for text in texts])


def object_step(
    name: str, result: Any, objects: list[dict[str, Any]], boxes: np.ndarray, words: np.ndarray
) -> Step:
    """`result` is a weight for each object; or else an answer, or None where the step fails."""
    if not isinstance(result, np.ndarray):
        title = f"{name}: {result or 'invalid'}"
        return Step(title, words=words, details={"step": name, "value": result})
    chosen = [thing for thing, weight in zip(objects, result, strict=True) if weight > 0.5]
    details = {"step": name, "objects": chosen}
    return Step(name, boxes, result, words, full_weight=1, details=details)
