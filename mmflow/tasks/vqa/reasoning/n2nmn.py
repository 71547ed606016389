"""End-to-end module networks (Hu et al., 2017). A module's argument is its attention to words."""

import functools
import math
from typing import Any

import numpy as np
import pydantic
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from mmflow.data.clevr.grammar import END, Grammar
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.vqa.layers import masked_softmax, mlp, weighted_sum
from mmflow.tasks.vqa.reasoning.assembled import Assembled
from mmflow.tasks.vqa.reasoning.modules import Nodes, Trace, run_layouts
from mmflow.tasks.vqa.reasoning.parser import Parsed
from mmflow.tasks.vqa.wording import PADDING
from mmflow.training.collator import Batch
from mmflow.training.model import Facts

_MEASURES = {"exist": 1, "count": 1, "equal_count": 2, "less": 2, "more": 2}  # how many maps
# AdamW moves an embedding by about `lr` a step, and a map gets a few thousandths of that: attention
# starts spread over all words, and the output over all channels.
_WORD_GAIN = 256
LAYOUTS = Grammar(
    {
        **dict.fromkeys(["scene", "find"], ("map",)),
        **dict.fromkeys(["filter", "find_same", "transform"], ("map", "map")),
        **dict.fromkeys(["and", "or"], ("map", "map", "map")),
        **{name: ("answer", *["map"] * maps) for name, maps in _MEASURES.items()},
        "describe": ("answer", "map"),
        "compare": ("answer", "map", "map"),
    },
    answers=["answer"],
)
_RENAMED = {
    **{"relate": "transform", "same": "find_same", "union": "or", "intersect": "and"},
    **{"query": "describe", "equal": "compare", "greater": "more"},
}


def expert_layout(program: list[str]) -> list[str]:
    """A run of filters becomes one module, and arguments are dropped."""
    layout: list[str] = []
    for place, name in enumerate(program):
        function = "equal_count" if name == "equal_integer" else name.split("[")[0].split("_")[0]
        after_filter = place and program[place - 1].startswith("filter")
        if function == "scene" and after_filter:
            layout[-1] = "find"
        elif not place or function not in ("unique", "count", "query", *["filter"] * after_filter):
            layout.append(_RENAMED.get(function, function))
    return layout


class Product(nn.Module):
    """W (W₁x₁ ⊙ W₂x₂ ⊙ ...), whose last input is the text."""

    def __init__(self, inputs: list[int], width: int, outputs: int) -> None:
        super().__init__()
        self.factors = nn.ModuleList(nn.Linear(size, width) for size in inputs)
        self.output = nn.Linear(width, outputs)
        # A map starts out high where the image has anything at all, whatever the words.
        *visual, text = (factor for factor in self.factors if isinstance(factor, nn.Linear))
        for factor in visual:
            nn.init.eye_(factor.weight)
        nn.init.ones_(text.bias)
        if outputs == 1:
            nn.init.constant_(self.output.weight, 4 / width)

    def forward(self, *inputs: Tensor) -> Tensor:
        product = functools.reduce(torch.mul, map(nn.Module.__call__, self.factors, inputs))
        return self.output(product).float()


class N2nmn(Assembled):
    """A few general modules, which the words that they attend to make specific."""

    class Config(Assembled.Config):
        width: PositiveInt = 64
        kernel: int = pydantic.Field(11, ge=1)  # of `transform`, in cells
        curriculum: NonNegativeInt = 3
        cloning: NonNegativeInt = 8  # after these epochs, it searches for layouts by REINFORCE

    @property
    def grammar(self) -> Grammar:
        return LAYOUTS

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, text, answers = config.width, config.parser_width, len(self.answers)
        self.shape = self.regions.grid()
        self.embedding = nn.Embedding(len(self.vocabulary), text)
        # Random words would be noise to the modules, which attention learns to avoid for good.
        nn.init.zeros_(self.embedding.weight)
        self.word_query = nn.Linear(text, text, bias=False)
        nn.init.zeros_(self.word_query.weight)
        self.find = Product([width, text], width, 1)
        self.find_same = Product([width, width, text], width, 1)
        self.spread = nn.Conv2d(1, width, config.kernel, padding="same")
        self.transform = Product([width, text], width, 1)
        self.describe = Product([width, text], width, answers)
        self.compare = Product([width, width, text], width, answers)
        self.measures = nn.ModuleDict(
            {n: mlp(math.prod(self.shape) * m, width, answers) for n, m in _MEASURES.items()}
        )

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """The expert's layouts take the place of the programs, until cloning ends."""
        batch, layouts = super().targets(data, rows), np.full((len(rows), 1), END)
        if self.epoch < self.config.cloning:
            programs = map(self.world.grammar.decode, batch["program"].numpy())
            layouts = LAYOUTS.encode([expert_layout(program) for program in programs])
        return batch | {"program": torch.from_numpy(layouts)}

    def bind(self, words: Tensor, parsed: Parsed) -> Parsed:
        """`hidden` becomes each module's argument: a weighted sum of the words' embeddings.

        The attention that chooses modules soon settles on words such as "how many", which name no
        object, so arguments have an attention of their own.
        """
        queries = self.word_query(parsed.hidden).view(len(words), -1, parsed.states.shape[2])
        scores = queries @ parsed.states.mT / queries.shape[2] ** 0.5
        # Until words have a meaning, attention could only learn to ignore them.
        scores = scores * (not self.training or self.epoch >= self.config.curriculum)
        attention = masked_softmax(scores, (words != PADDING)[:, None], 2)
        arguments = _WORD_GAIN * (attention @ self.embedding(words)).float()
        shape = (*parsed.tokens.shape, -1)
        return parsed._replace(attention=attention.view(shape), hidden=arguments.view(shape))

    def run(self, cells: Tensor, parsed: Parsed, trace: Trace | None = None) -> Tensor:
        """A map is (nodes, cells) logits."""

        def text(nodes: Nodes) -> Tensor:
            return parsed.hidden[nodes.rows, nodes.places]

        def pooled(nodes: Nodes, a: Tensor) -> Tensor:
            return weighted_sum(a.softmax(1), cells[nodes.rows])

        def find(nodes: Nodes) -> Tensor:
            return self.find(cells[nodes.rows], text(nodes)[:, None])[..., 0]

        def find_same(nodes: Nodes, a: Tensor) -> Tensor:
            guides = pooled(nodes, a)[:, None], text(nodes)[:, None]
            return self.find_same(cells[nodes.rows], *guides)[..., 0]

        def transform(nodes: Nodes, a: Tensor) -> Tensor:
            spread = self.spread(a.softmax(1).view(-1, 1, *self.shape) * self.config.kernel)
            return self.transform(spread.flatten(2).mT, text(nodes)[:, None])[..., 0]

        def measure(name: str, nodes: Nodes, *maps: Tensor) -> Tensor:
            return self.measures[name](torch.cat([a.sort(1)[0] for a in maps], 1)).float()

        modules: dict[str, Any] = {
            "scene": lambda nodes: cells.new_full((len(nodes.rows), cells.shape[1]), 3).float(),
            "find": find,
            "filter": lambda nodes, a: a.minimum(find(nodes)),
            "find_same": find_same,
            "transform": transform,
            "and": lambda nodes, a, b: a.minimum(b),
            "or": lambda nodes, a, b: a.maximum(b),
            **{name: functools.partial(measure, name) for name in _MEASURES},
            "describe": lambda nodes, a: self.describe(pooled(nodes, a), text(nodes)),
            "compare": lambda n, a, b: self.compare(pooled(n, a), pooled(n, b), text(n)),
        }
        logits = run_layouts(
            parsed.tokens, LAYOUTS, [modules[name] for name in LAYOUTS.names], self.device, trace
        )
        if trace:
            trace |= {place: a.sigmoid() for place, a in trace.items()}
        return logits
