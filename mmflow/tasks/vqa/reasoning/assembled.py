"""The base of module networks whose layout is predicted."""

import torch
from torch import Tensor

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answerer import Seeing
from mmflow.tasks.vqa.layers import touch
from mmflow.tasks.vqa.model import Step
from mmflow.tasks.vqa.reasoning.modules import Trace, map_steps
from mmflow.tasks.vqa.reasoning.parser import Parsed
from mmflow.tasks.vqa.reasoning.parsing import Parsing
from mmflow.training.model import Prediction
from mmflow.training.neural import Batch


class Assembled(Parsing, Seeing):
    class Config(Seeing.Config, Parsing.Config):
        pass

    def run(self, cells: Tensor, parsed: Parsed, trace: Trace | None = None) -> Tensor:
        """A logit for each answer. `cells` is (programs, cells, width); a trace gets maps."""
        raise NotImplementedError

    def bind(self, words: Tensor, parsed: Parsed) -> Parsed:
        """A chance to give the modules arguments."""
        return parsed

    def parse(self, batch: Batch) -> Parsed:
        return self.bind(batch["words"], super().parse(batch))

    def answer_targets(self, data: Dataset, rows: Rows) -> Batch:
        return Seeing.targets(self, data, rows)

    def try_out(self, batch: Batch, parsed: Parsed, samples: int) -> tuple[Tensor, Tensor]:
        cells, parsed = self.regions(batch).values, self.bind(batch["words"], parsed)
        logits = self.run(cells.repeat_interleave(samples, 0) if samples > 1 else cells, parsed)
        losses = self.answer_losses(logits, batch["scores"].repeat_interleave(samples, 0))
        return (-losses.detach()).exp(), losses.mean() + touch(self)

    def infer(self, batch: Batch) -> list[Prediction]:
        parsed = self.parse(batch)
        answers = self.choose(self.run(self.regions(batch).values, parsed))
        pairs = zip(answers, map(self.grammar.text, parsed.tokens), strict=True)
        return [answer | {"program": text} for answer, text in pairs]

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        batch, trace = self.one_question(data, row), Trace()
        parsed, regions = self.parse(batch), self.regions(batch)
        self.run(regions.values, parsed, trace)
        names = self.grammar.decode(parsed.tokens[0])
        return map_steps(names, trace, regions.boxes[0], self.regions.grid(), parsed.attention[0])
