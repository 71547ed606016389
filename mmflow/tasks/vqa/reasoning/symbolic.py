"""What the two neuro-symbolic models share: a world's answers, and steps that pick out objects."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.data.clevr.grammar import Grammar
from mmflow.data.clevr.world import World
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.concepts import survey_concepts, world_in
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
from mmflow.tasks.vqa.wording import Vocabulary
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction, Run
from mmflow.training.neural import Neural

_TOKEN = re.compile(r"[^\s(),\[][^(),\[]*(?:\[[^\]]*\])?")


class SymbolicCollator(ProgramCollator):
    """Adds the target `is_answer`, (batch, answers), which marks those that are right.

    Two of a world's answers can be one word, as where `striped` and `hollow` are both yes or no.
    """

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        labels = np.strings.lower(data.values("label", rows))
        is_answer = labels[:, None] == np.strings.lower(self.world.answers)
        return super().targets(data, rows) | {"is_answer": torch.from_numpy(is_answer)}


class Symbolic(Neural):
    """A parser writes one of CLEVR's programs. A subclass runs it, in `try_out` and `infer`."""

    class Config(ProgramSettings):
        pass

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.world: World = world_in(facts)
        self.grammar = self.world.grammar
        self.vocabulary = self.new_vocabulary()
        self.parser = Parser(
            self.grammar, len(self.vocabulary), config.parser_width, config.parser_dropout
        )

    def new_vocabulary(self) -> Vocabulary:
        """Return what numbers the words for its parser."""
        return vocabulary_in(self.facts)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_words(data, rows) | survey_concepts(config, data)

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


def tokens_of(predictions: list[Prediction], grammar: Grammar) -> np.ndarray:
    """Return (predictions, tokens): each one's `program`, in prefix order."""
    texts = (prediction.get("program", "") for prediction in predictions)
    return grammar.encode([_TOKEN.findall(text) for text in texts])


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
