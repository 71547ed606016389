"""Neural module networks (Andreas et al., 2016): modules named by words, laid out by a parse."""

import functools
import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.tasks.vqa.answerer import Reply, Seeing
from mmflow.tasks.vqa.answers import tally
from mmflow.tasks.vqa.layers import touch
from mmflow.tasks.vqa.model import Step, require
from mmflow.tasks.vqa.programs import Grammar
from mmflow.tasks.vqa.reasoning.modules import Bank, Nodes, Trace, map_steps, run_layouts
from mmflow.tasks.vqa.reasoning.syntax import layout_of
from mmflow.training.model import Facts, Prediction
from mmflow.training.neural import Batch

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


class Nmn(Seeing):
    class Config(Seeing.Config):
        width: PositiveInt = 64
        hidden: PositiveInt = 32

    @classmethod
    def note(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        names = {name for text in data.values("text", rows) for name in _layout(text) or ()}
        require(np.array([bool(names)]), "questions that its grammar parses")
        return super().note(config, data, rows) | {"modules": sorted(names)}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.grammar = Grammar({n: _SIGNATURES[_kind(n)] for n in facts["modules"]}, ["answer"])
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

    def layouts(self, data: Dataset, rows: Rows) -> list[list[str] | None]:
        """None where a question does not parse, or needs a module that training never met."""
        layouts = map(_layout, data.values("text", rows))
        return [own if own and self.grammar.number.keys() >= set(own) else None for own in layouts]

    def can_answer(self, data: Dataset, rows: Rows) -> np.ndarray:
        parsed = np.array([layout is not None for layout in self.layouts(data, rows)], bool)
        return parsed & super().can_answer(data, rows)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        tokens = self.grammar.encode([layout or [] for layout in self.layouts(data, rows)])
        return self.regions.inputs(data, rows) | {"layout": torch.from_numpy(tokens)}

    def forward(self, batch: Batch, trace: Trace | None = None) -> Reply:
        """A map is (nodes, cells, 1), and is not normalised, so that an empty one stays so."""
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
        return run_layouts(tokens, self.grammar, modules, self.device, trace)[:, 0], []

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + touch(self)

    def infer(self, batch: Batch) -> list[Prediction]:
        texts = map(self.grammar.text, batch["layout"].cpu().numpy())
        return [
            own | {"program": text} for own, text in zip(super().infer(batch), texts, strict=True)
        ]

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        pairs = zip(super().predict(data, rows), self.layouts(data, rows), strict=True)
        return [own if layout else own | {"parsed": False} for own, layout in pairs]

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        parsed = [_layout(text) is not None for text in data.values("text", rows)]
        return {"parsed": tally(np.array(parsed), np.ones(len(rows)))}

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        if not (layout := self.layouts(data, np.array([row]))[0]):
            return []
        self(batch := self.one_question(data, row), trace := Trace())
        return map_steps(layout, trace, self.regions(batch).boxes[0], self.regions.grid())
