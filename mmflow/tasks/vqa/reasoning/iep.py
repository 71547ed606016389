"""Inferring and executing programs (Johnson et al., 2017): each token owns a residual block."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.tasks.vqa.layers import mlp
from mmflow.tasks.vqa.reasoning.assembled import Assembled
from mmflow.tasks.vqa.reasoning.modules import Bank, Nodes, Trace, run_layouts
from mmflow.tasks.vqa.reasoning.parser import Parsed
from mmflow.training.model import Facts


class Iep(Assembled):
    """A residual block for each of CLEVR's functions, and a classifier on the last one's map."""

    neighbours: Tensor

    class Config(Assembled.Config):
        width: PositiveInt = 32
        hidden: PositiveInt = 128  # of the classifier

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width, tokens, self.shape = config.width, len(self.grammar.names), self.regions.grid()
        cells = torch.arange(count := math.prod(self.shape)).view(self.shape)
        # Beyond the edge lies one further cell, of zeros.
        windows = F.pad(cells, (1, 1, 1, 1), value=count).unfold(0, 3, 1).unfold(1, 3, 1)
        self.register_buffer("neighbours", windows.flatten(), persistent=False)
        self.first = Bank(tokens, 9 * width, width, gain=1.4)
        self.second = Bank(tokens, 9 * width, width, gain=0.1)  # so each block starts as a wire
        self.join = Bank(tokens, 2 * width, width)
        self.expand = nn.Linear(width, config.hidden)
        self.classifier = mlp(
            2 * config.hidden, 2 * config.hidden, len(self.answers), config.dropout
        )

    def patches(self, x: Tensor) -> Tensor:
        """Each cell's 3 by 3 neighbourhood, on which a convolution is a matrix product."""
        return F.pad(x, (0, 0, 0, 1)).index_select(1, self.neighbours).view(*x.shape[:2], -1)

    def unary(self, nodes: Nodes, x: Tensor) -> Tensor:
        """Each node's residual block, on (nodes, cells, width)."""
        hidden = self.first(nodes.tokens, self.patches(x)).relu()
        return (x + self.second(nodes.tokens, self.patches(hidden))).relu()

    def binary(self, nodes: Nodes, x: Tensor, y: Tensor) -> Tensor:
        """The same, after two inputs have been joined."""
        return self.unary(nodes, self.join(nodes.tokens, torch.cat([x, y], 2)).relu())

    def run(self, cells: Tensor, parsed: Parsed, trace: Trace | None = None) -> Tensor:
        kinds = [lambda nodes: self.unary(nodes, cells[nodes.rows]), self.unary, self.binary]
        modules: list[Any] = [kinds[arity] for arity in self.grammar.arity]
        outputs = run_layouts(parsed.tokens, self.grammar, modules, self.device, trace)
        if trace:
            trace |= {place: output.norm(dim=1) for place, output in trace.items()}
        return self.classify(outputs)

    def classify(self, outputs: Tensor) -> Tensor:
        """(programs, cells, width) to (programs, answers) logits."""
        maps = self.expand(outputs).relu()
        return self.classifier(torch.cat([maps.amax(1), maps.sum(1) / maps.shape[1] ** 0.5], 1))
