"""What the models that write a program share: they clone those given, and sample the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pydantic
import torch
import xxhash
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from mmflow.core.settings import Fraction
from mmflow.data.clevr.grammar import END
from mmflow.data.clevr.programs import programs_of
from mmflow.data.clevr.world import World
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.concepts import ConceptSettings
from mmflow.tasks.vqa.questions import (
    QuestionCollator,
    QuestionSampler,
    QuestionSettings,
    question_lengths,
    require,
)
from mmflow.tasks.vqa.reasoning.parser import reinforce
from mmflow.tasks.vqa.supervision import with_programs_of
from mmflow.tasks.vqa.wording import Vocabulary
from mmflow.training.collator import Batch
from mmflow.training.model import Run
from mmflow.training.neural import Neural


class ProgramSettings(QuestionSettings, ConceptSettings):
    """The keys of the parser, and of how it learns."""

    programs: NonNegativeInt | None = None  # how many it may see; all, by default
    cloning: NonNegativeInt = 1  # the first epochs, which take only questions with a program
    samples: PositiveInt = 1  # programs that are tried for a question without one
    entropy: NonNegativeFloat = 0.005
    longest: int = pydantic.Field(30, ge=3, le=100)  # tokens
    parser_width: int = pydantic.Field(64, ge=2, multiple_of=2)
    parser_dropout: Fraction = 0


class ProgramCollator(QuestionCollator):
    """Adds the target `program`, (batch, tokens), which is all END where none is given."""

    learns_from = frozenset({"answers", "programs"})

    def __init__(
        self,
        config: Any,
        world: World,
        vocabulary: Vocabulary,
        answers: Any = None,
        regions: Any = None,
    ) -> None:
        super().__init__(vocabulary, answers, regions)
        self.config, self.world = config, world

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        batch = {"program": torch.from_numpy(self.programs(data, rows))}
        return batch | super().targets(data, rows) if self.answers else batch

    def programs(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Filters commute, so each run of them is put in the order in which English has them."""
        tokens = programs_of(data, self.world).prefix(rows)
        tokens[(tokens != END).sum(axis=1) > self.config.longest] = END
        is_filter = self.world.is_filter[tokens] & (tokens != END)
        order = np.lexsort([np.where(is_filter, tokens, END), (~is_filter).cumsum(axis=1)])
        return np.take_along_axis(tokens, order, axis=1)


class ProgramSampler(QuestionSampler):
    """Takes only the questions that have a program, in the first `cloning` epochs."""

    def __init__(
        self,
        config: Any,
        by_image: bool = False,
        difficulty: Callable[[Dataset, Rows], np.ndarray] = question_lengths,
    ) -> None:
        super().__init__(config.curriculum, by_image, difficulty)
        self._cloning = config.cloning

    def lesson(self, data: Dataset, rows: Rows, epoch: int) -> Rows:
        shown = rows[data.has("program")[rows]]
        if epoch < self._cloning and len(shown):
            rows = np.resize(shown, len(rows))
        return super().lesson(data, rows, epoch)


def shown_programs(model: Any, data: Dataset, rows: Rows) -> Rows:
    """Return the rows whose programs a model may see.

    They are drawn by their ids, so that a larger number includes a smaller.
    """
    has_program = programs_of(data, model.world).prefix(rows)[:, 0] != END
    rows = rows[has_program & model.learnable(data, rows)]
    draws = [xxhash.xxh3_64_intdigest(name.encode()) for name in data.values("id", rows)]
    return rows[np.argsort(np.array(draws, np.uint64))][: model.config.programs]


def fit_with_programs(model: Neural, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
    """Train a model on a dataset from which all programs but the shown ones have been removed."""
    shown = shown_programs(model, data, fold.train)
    require(np.array([len(shown) or model.config.programs == 0]), "programs of CLEVR's functions")
    summary = Neural.fit(model, with_programs_of(data, shown), fold, run)
    return summary | {"programs_seen": len(shown)}


def program_losses(model: Any, batch: Batch) -> dict[str, Tensor]:
    """Return the loss of the parser, and the terms of whatever runs its programs.

    Args:
        model: Has a `parser`; `writing`, which constrains it; and `try_out`, which gives each
            program's reward and those terms.
        batch: From a `ProgramCollator`.
    """
    is_given = batch["program"][:, 0] != END
    samples = 1 if is_given.all() else model.config.samples
    given = batch["program"].cpu().numpy().repeat(samples, axis=0)
    parsed = model.parser(batch["words"], model.writing(batch, samples), given)
    rewards, terms = model.try_out(batch, parsed, samples)
    cloned = -parsed.log_probability.view(-1, samples).mean(1)
    searched = reinforce(parsed, rewards.float().view(-1, samples), model.config.entropy)
    return terms | {"program": torch.where(is_given, cloned, searched).mean()}
