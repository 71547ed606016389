"""Neural module networks (Andreas et al., 2016): modules named by words, laid out by a parse."""

import functools
import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from mmflow.data.clevr.programs import Grammar
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.answers import tally
from mmflow.tasks.vqa.choices import Answers, AnswerSettings, survey_answers
from mmflow.tasks.vqa.encoders import ImageEncoder, ImageSettings, check_images, survey_images
from mmflow.tasks.vqa.questions import (
    QuestionCollator,
    QuestionSampler,
    one_question,
    require,
    vocabulary_in,
)
from mmflow.tasks.vqa.reasoning.modules import Bank, Nodes, Trace, map_steps, run_layouts
from mmflow.tasks.vqa.reasoning.syntax import layout_of
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.wording import Vocabulary
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Measures, Prediction
from mmflow.training.neural import Neural

_SIGNATURES = {
    "attend": ("map",),
    "re-attend": ("map", "map"),
    "combine": ("map", "map", "map"),
    "classify": ("answer", "map"),
    "measure": ("answer", "map"),
}
_layout = functools.lru_cache(1 << 20)(layout_of)


def _kind(name: str) -> str:
    return name.partition("[")[0]


class LayoutCollator(QuestionCollator):
    """Gives each question's `layout`, (batch, modules), in place of its words."""

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, answers: Any, regions: Any
    ) -> None:
        super().__init__(vocabulary, answers, regions)
        self._grammar = grammar

    def layouts(self, data: Dataset, rows: Rows) -> list[list[str] | None]:
        """None where a question does not parse, or needs a module that training never met."""
        layouts, known = map(_layout, data.values("text", rows)), self._grammar.number.keys()
        return [layout if layout and known >= set(layout) else None for layout in layouts]

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        parsed = np.array([layout is not None for layout in self.layouts(data, rows)], bool)
        return parsed & super().accepts(data, rows)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        tokens = self._grammar.encode([layout or [] for layout in self.layouts(data, rows)])
        return self.regions.inputs(data, rows) | {"layout": torch.from_numpy(tokens)}


class Nmn(Neural):
    """A module for each pair of a kind and a word, such as attend[red]."""

    class Config(AnswerSettings, ImageSettings):
        width: PositiveInt = 64
        hidden: PositiveInt = 32

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        check_images(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        names = {name for text in data.values("text", rows) for name in _layout(text) or ()}
        require(np.array([bool(names)]), "questions that its grammar parses")
        return survey_answers(config, data, rows) | survey_images(data) | {"modules": sorted(names)}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.vocabulary, self.answers = vocabulary_in(facts), Answers(facts["answers"])
        self.regions = ImageEncoder(config, facts)
        self.grammar = Grammar({n: _SIGNATURES[_kind(n)] for n in facts["modules"]}, ["answer"])
        self.collator = LayoutCollator(self.grammar, self.vocabulary, self.answers, self.regions)
        self.sampler = QuestionSampler(config.curriculum, by_image=self.regions.stem is not None)
        count, hidden, cells = len(facts["modules"]), config.hidden, math.prod(self.regions.grid())
        self.attend = Bank(count, config.width, 1)
        self.combine_in, self.combine_out = Bank(count, 2, 4), Bank(count, 4, 1)
        self.move_in, self.move_out = Bank(count, cells, hidden), Bank(count, hidden, cells)
        self.classify_in = Bank(count, config.width, hidden)
        self.measure_in = Bank(count, cells, hidden)
        self.answer = Bank(count, hidden, len(self.answers))
        with torch.no_grad():  # `and` starts as a minimum, and the others as a maximum
            for token, name in enumerate(self.grammar.names):
                self.combine_in.weight[token] = torch.tensor([[1, -1, 1, -1], [0, 0, -1, 1]])
                halves = (-1, 0) if name == "combine[and]" else (0, 1)
                self.combine_out.weight[token, :, 0] = torch.tensor([1, -1, *halves])

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        return require(super().learnable(data, rows), "images")

    def forward(self, batch: Batch, trace: Trace | None = None) -> Tensor:
        """Return (batch, answers) logits.

        A map is (nodes, cells, 1), and is not normalised, so that an empty one stays so.
        """
        cells = self.regions(batch).values

        def attend(nodes: Nodes) -> Tensor:
            return self.attend(nodes.tokens, cells[nodes.rows])

        def re_attend(nodes: Nodes, a: Tensor) -> Tensor:
            return self.move_out(nodes.tokens, self.move_in(nodes.tokens, a.mT.relu()).relu()).mT

        def combine(nodes: Nodes, *maps: Tensor) -> Tensor:
            hidden = self.combine_in(nodes.tokens, torch.cat(maps, 2)).relu()
            return self.combine_out(nodes.tokens, hidden)

        def classify(nodes: Nodes, a: Tensor) -> Tensor:
            attended = a.softmax(1).mT.to(cells.dtype) @ cells[nodes.rows]
            return self.answer(nodes.tokens, self.classify_in(nodes.tokens, attended).relu())

        def measure(nodes: Nodes, a: Tensor) -> Tensor:
            return self.answer(nodes.tokens, self.measure_in(nodes.tokens, a.sort(1)[0].mT).relu())

        kinds = dict(zip(_SIGNATURES, (attend, re_attend, combine, classify, measure), strict=True))
        modules: list[Any] = [kinds[_kind(name)] for name in self.grammar.names]
        tokens = batch["layout"].cpu().numpy()
        return run_layouts(tokens, self.grammar, modules, self.device, trace)[:, 0]

    def loss(self, batch: Batch) -> Tensor:
        return self.answers.losses(self(batch), batch["scores"]).mean()

    def infer(self, batch: Batch) -> list[Prediction]:
        texts = map(self.grammar.text, batch["layout"].cpu().numpy())
        pairs = zip(self.answers.choose(self(batch)), texts, strict=True)
        return [answer | {"program": text} for answer, text in pairs]

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        pairs = zip(super().predict(data, rows), self.collator.layouts(data, rows), strict=True)
        return [
            prediction if layout else prediction | {"parsed": False} for prediction, layout in pairs
        ]

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        parsed = [_layout(text) is not None for text in data.values("text", rows)]
        return {"parsed": tally(np.array(parsed), np.ones(len(rows)))}

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return each module's map for a question that has an image."""
        if not (layout := self.collator.layouts(data, np.array([row]))[0]):
            return []
        self(batch := one_question(self, data, row), trace := Trace())
        return map_steps(layout, trace, self.regions(batch).boxes[0], self.regions.grid())
