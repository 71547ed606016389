"""The base of models that write a program: they clone those that are given, and sample the rest."""

from typing import Any, ClassVar

import numpy as np
import pydantic
import torch
import xxhash
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from mmflow.core.settings import Share
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.model import Reading, require
from mmflow.tasks.vqa.programs import CLEVR, END, IS_FILTER, Grammar, programs_of
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.reasoning.parser import Parsed, Parser, reinforce
from mmflow.tasks.vqa.supervision import with_programs_of
from mmflow.training.model import Facts, Run
from mmflow.training.neural import Batch


class Parsing(Reading):
    class Config(Reading.Config):
        programs: NonNegativeInt | None = None  # how many it may see; all, by default
        cloning: NonNegativeInt = 1  # the first epochs, which take only questions with a program
        samples: PositiveInt = 1  # programs that are tried for a question without one
        entropy: NonNegativeFloat = 0.005
        longest: int = pydantic.Field(30, ge=3, le=100)  # tokens
        parser_width: int = pydantic.Field(64, ge=2, multiple_of=2)
        parser_dropout: Share = 0

    learns_from = frozenset({"answers", "programs"})
    grammar: ClassVar[Grammar] = CLEVR

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        sizes = len(self.vocabulary), config.parser_width, config.parser_dropout
        self.parser = Parser(self.grammar, *sizes)

    def shown_programs(self, data: Dataset, rows: Rows) -> Rows:
        """Drawn by their ids, so that a larger number includes a smaller."""
        rows = rows[(programs_of(data).prefix(rows)[:, 0] != END) & self.learnable(data, rows)]
        draws = [xxhash.xxh3_64_intdigest(name.encode()) for name in data.values("id", rows)]
        return rows[np.argsort(np.array(draws, np.uint64))][: self.config.programs]

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        shown = self.shown_programs(data, fold.train)
        require(
            np.array([len(shown) or self.config.programs == 0]), "programs of CLEVR's functions"
        )
        summary = super().fit(with_programs_of(data, shown), fold, run)
        return summary | {"programs_seen": len(shown)}

    def lesson(self, data: Dataset, rows: Rows) -> Rows:
        shown = rows[programs_of(data).sizes[rows] > 0]
        if self.epoch < self.config.cloning and len(shown):
            rows = np.resize(shown, len(rows))
        return super().lesson(data, rows)

    def given(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Filters commute, so each run of them is put in the order in which English has them."""
        tokens = programs_of(data).prefix(rows)
        tokens[(tokens != END).sum(axis=1) > self.config.longest] = END
        is_filter = IS_FILTER[tokens] & (tokens != END)
        order = np.lexsort([np.where(is_filter, tokens, END), (~is_filter).cumsum(axis=1)])
        return np.take_along_axis(tokens, order, axis=1)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        return self.answer_targets(data, rows) | {
            "program": torch.from_numpy(self.given(data, rows))
        }

    def answer_targets(self, data: Dataset, rows: Rows) -> Batch:
        raise NotImplementedError

    def writing(self, batch: Batch, samples: int) -> WellTyped:
        return WellTyped(self.grammar, len(batch["words"]) * samples, self.config.longest)

    def parse(self, batch: Batch) -> Parsed:
        return self.parser(batch["words"], self.writing(batch, 1))

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Tensor | float]:
        """Each program's reward, and the loss of whatever ran the programs."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        is_given = batch["program"][:, 0] != END
        samples = 1 if is_given.all() else self.config.samples
        given = batch["program"].cpu().numpy().repeat(samples, axis=0)
        parsed = self.parser(batch["words"], self.writing(batch, samples), given)
        rewards, loss = self.try_out(batch, parsed, samples)
        cloned = -parsed.log_chance.view(-1, samples).mean(1)
        searched = reinforce(parsed, rewards.float().view(-1, samples), self.config.entropy)
        return loss + torch.where(is_given, cloned, searched).mean()
