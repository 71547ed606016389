"""The base of module networks whose layout is predicted."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.data.clevr.grammar import Grammar
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.choices import Answers, AnswerSettings, survey_answers
from mmflow.tasks.vqa.concepts import survey_concepts, world_in
from mmflow.tasks.vqa.encoders import ImageEncoder, ImageSettings, check_images, survey_images
from mmflow.tasks.vqa.questions import one_question, require, vocabulary_in
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.reasoning.modules import Trace, map_steps
from mmflow.tasks.vqa.reasoning.parser import Parsed, Parser
from mmflow.tasks.vqa.reasoning.parsing import (
    ProgramCollator,
    ProgramSampler,
    ProgramSettings,
    fit_with_programs,
    program_losses,
)
from mmflow.tasks.vqa.steps import Step
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction, Run
from mmflow.training.neural import Neural


class Assembled(Neural):
    """A parser lays modules out, which run on a map of the image. A subclass defines `run`."""

    class Config(AnswerSettings, ImageSettings, ProgramSettings):
        pass

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.vocabulary, self.answers = vocabulary_in(facts), Answers(facts["answers"])
        self.world = world_in(facts)
        self.regions = ImageEncoder(config, facts)
        words = len(self.vocabulary)
        self.parser = Parser(self.grammar, words, config.parser_width, config.parser_dropout)
        self.collator = ProgramCollator(
            config, self.world, self.vocabulary, self.answers, self.regions
        )
        self.sampler = ProgramSampler(config, by_image=self.regions.stem is not None)

    @property
    def grammar(self) -> Grammar:
        """The tokens of its layouts."""
        return self.world.grammar

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        check_images(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return (
            survey_answers(config, data, rows)
            | survey_images(data, rows)
            | survey_concepts(config, data)
        )

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return require(super().learnable(data, rows), "images")

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        return fit_with_programs(self, data, fold, run)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return program_losses(self, batch)

    def writing(self, batch: Batch, samples: int) -> WellTyped:
        """Return what keeps so many programs for each question well formed."""
        return WellTyped(self.grammar, len(batch["words"]) * samples, self.config.longest)

    def run(self, cells: Tensor, parsed: Parsed, trace: Trace | None = None) -> Tensor:
        """A logit for each answer. `cells` is (programs, cells, width); a trace gets maps."""
        raise NotImplementedError

    def bind(self, words: Tensor, parsed: Parsed) -> Parsed:
        """Return the parse with any arguments that the modules take from the words."""
        return parsed

    def parse(self, batch: Batch) -> Parsed:
        """Return each question's likeliest layout."""
        return self.bind(batch["words"], self.parser(batch["words"], self.writing(batch, 1)))

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Batch]:
        """Return each layout's reward, and the modules' loss."""
        cells, parsed = self.regions(batch).values, self.bind(batch["words"], parsed)
        logits = self.run(cells.repeat_interleave(samples, 0) if samples > 1 else cells, parsed)
        losses = self.answers.losses(logits, batch["scores"].repeat_interleave(samples, 0))
        return (-losses.detach()).exp(), {"answer": losses.mean()}

    def infer(self, batch: Batch) -> list[Prediction]:
        parsed = self.parse(batch)
        answers = self.answers.choose(self.run(self.regions(batch).values, parsed))
        pairs = zip(answers, map(self.grammar.text, parsed.tokens), strict=True)
        return [answer | {"program": text} for answer, text in pairs]

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return each module's map for a question that has an image."""
        batch, trace = one_question(self, data, row), Trace()
        parsed, regions = self.parse(batch), self.regions(batch)
        self.run(regions.values, parsed, trace)
        names = self.grammar.decode(parsed.tokens[0])
        return map_steps(names, trace, regions.boxes[0], self.regions.grid(), parsed.attention[0])
