"""Neural module networks (Andreas et al., 2016): modules named by words, laid out by a parse."""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import UserPath
from mmflow.data.clevr.grammar import Grammar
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
from mmflow.tasks.vqa.reasoning.layout_source import LayoutSource, survey_parser
from mmflow.tasks.vqa.reasoning.layouts import Layout
from mmflow.tasks.vqa.reasoning.modules import Bank, Nodes, Trace, map_steps, run_layouts
from mmflow.tasks.vqa.steps import Step
from mmflow.tasks.vqa.text_encoder import TextEncoder, TextSettings
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Measures, Prediction, Run
from mmflow.training.neural import Neural

_SIGNATURES = {
    "attend": ("map",),
    "re-attend": ("map", "map"),
    "combine": ("map", "map", "map"),
    "classify": ("answer", "map"),
    "measure": ("answer", "map"),
}
_LEAST_USES = 2  # in training, for a word to get a module of its own


def _kind(name: str) -> str:
    return name.partition("[")[0]


def _stand_in(name: str) -> str:
    """The module that all rare and unknown words of a kind share."""
    return f"{_kind(name)}[?]"


class KindBank(Bank):
    """A `Bank` with layers only for the tokens of some kinds of module."""

    slots: Tensor

    def __init__(self, grammar: Grammar, kinds: tuple[str, ...], inputs: int, outputs: int) -> None:
        self._has_layer = torch.tensor([_kind(name) in kinds for name in grammar.names])
        super().__init__(int(self._has_layer.sum()), inputs, outputs)
        self.register_buffer("slots", self._has_layer.cumsum(0) - 1, persistent=False)
        self.register_load_state_dict_pre_hook(KindBank._drop_unused)

    def forward(self, tokens: Tensor, x: Tensor) -> Tensor:
        return super().forward(self.slots[tokens], x)

    def _drop_unused(self, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """A model of format 1 has a layer for every token."""
        for name in f"{prefix}weight", f"{prefix}bias":
            if name in stored and len(stored[name]) == len(self._has_layer):
                stored[name] = stored[name][self._has_layer]


class LayoutCollator(QuestionCollator):
    """Gives each question's `layout`, (batch, modules), beside its words."""

    def __init__(
        self, grammar: Grammar, source: LayoutSource, text: Any, answers: Any, regions: Any
    ) -> None:
        super().__init__(text, answers, regions)
        self._grammar, self._source = grammar, source

    def layouts(self, data: Dataset, rows: Rows) -> list[Layout | None]:
        """Return the questions' layouts in the model's own modules, or None where there is none."""
        known, layouts = self._grammar.number.keys(), list[Layout | None]()
        for layout in self._source.layouts(data.values("text", rows)):
            own = [name if name in known else _stand_in(name) for name in layout or ()]
            layouts.append(own if own and known >= set(own) else None)
        return layouts

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        parsed = np.array([layout is not None for layout in self.layouts(data, rows)], bool)
        return parsed & super().accepts(data, rows)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        tokens = self._grammar.encode([layout or [] for layout in self.layouts(data, rows)])
        return super().inputs(data, rows) | {"layout": torch.from_numpy(tokens)}


class Nmn(Neural):
    """A module for each pair of a kind and a word, such as attend[red]."""

    class Config(AnswerSettings, ImageSettings, TextSettings):
        width: PositiveInt = 64
        hidden: PositiveInt = 32
        lstm: bool = True  # which reads the question beside the modules
        parser: Literal["grammar", "spacy"] | None = None  # by default, the grammar if that will do
        spacy_model: str = "en_core_web_sm"
        parses: UserPath | None = None  # a CoNLL-U file, in place of a parser

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        check_images(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        questions = data.values("text", rows)
        facts = survey_parser(config, questions) | {"has_lstm": config.lstm}
        layouts = LayoutSource(config, facts).layouts(questions)
        uses = Counter(name for layout in layouts for name in layout or ())
        require(np.array([bool(uses)]), "questions that can be parsed")
        names = {name for name, count in uses.items() if count >= _LEAST_USES}
        facts["modules"] = sorted(names.union(map(_stand_in, _SIGNATURES)))
        return facts | survey_answers(config, data, rows) | survey_images(data, rows)

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.vocabulary, self.answers = vocabulary_in(facts), Answers(facts["answers"])
        self.regions = ImageEncoder(config, facts)
        self.grammar = Grammar({n: _SIGNATURES[_kind(n)] for n in facts["modules"]}, ["answer"])
        self.source = LayoutSource(config, facts)
        self.words = TextEncoder(config, facts) if facts.get("has_lstm") else None
        if self.words:
            self.vocabulary = self.words.vocabulary
            self.of_question = nn.Linear(config.width, len(self.answers))
        text = self.words or self.vocabulary
        self.collator = LayoutCollator(self.grammar, self.source, text, self.answers, self.regions)
        self.sampler = QuestionSampler(config.curriculum, by_image=self.regions.stem is not None)
        grammar, hidden, cells = self.grammar, config.hidden, math.prod(self.regions.grid())
        self.attend = KindBank(grammar, ("attend",), config.width, 1)
        self.combine_in = KindBank(grammar, ("combine",), 2, 4)
        self.combine_out = KindBank(grammar, ("combine",), 4, 1)
        self.move_in = KindBank(grammar, ("re-attend",), cells, hidden)
        self.move_out = KindBank(grammar, ("re-attend",), hidden, cells)
        self.classify_in = KindBank(grammar, ("classify",), config.width, hidden)
        self.measure_in = KindBank(grammar, ("measure",), cells, hidden)
        self.answer = KindBank(grammar, ("classify", "measure"), hidden, len(self.answers))
        with torch.no_grad():  # `and` starts as a minimum, and the others as a maximum
            for slot, name in enumerate(n for n in grammar.names if _kind(n) == "combine"):
                self.combine_in.weight[slot] = torch.tensor([[1, -1, 1, -1], [0, 0, -1, 1]])
                halves = (-1, 0) if name == "combine[and]" else (0, 1)
                self.combine_out.weight[slot, :, 0] = torch.tensor([1, -1, *halves])

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        if self.words:
            self.words.cache_frozen_work(data, run)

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
        logits = run_layouts(tokens, self.grammar, modules, self.device, trace)[:, 0]
        # A sum of logits is the paper's geometric mean of two distributions.
        return logits + self.of_question(self.words(batch).summary) if self.words else logits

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
        parsed = [layout is not None for layout in self.source.layouts(data.values("text", rows))]
        return {"parsed": tally(np.array(parsed), np.ones(len(rows)))}

    def parse_of(self, question: str) -> list[dict[str, Any]]:
        """Return each word of a question's dependency parse, as JSON."""
        return [word._asdict() for word in self.source.parses([question])[0]]

    @torch.no_grad()
    def explain(self, data: Dataset, row: int) -> list[Step]:
        """Return each module's map for a question that has an image."""
        if not (layout := self.collator.layouts(data, np.array([row]))[0]):
            return []
        self(batch := one_question(self, data, row), trace := Trace())
        return map_steps(layout, trace, self.regions(batch).boxes[0], self.regions.grid())
