"""Running a batch of module networks that differ in their layouts.

All nodes at one depth whose modules are of one kind go through together. Where each token has
weights of its own, those are gathered for a batched product.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.data.clevr.grammar import Grammar
from mmflow.tasks.vqa.steps import Step


class Nodes(NamedTuple):
    """Nodes of a batch's layouts that run together."""

    rows: Tensor  # each node's question
    places: Tensor  # and its place in that question's layout
    tokens: Tensor


Module = Callable[..., Tensor]  # takes `Nodes`, then a tensor for each input
Trace = dict[int, Tensor]  # the first question's outputs, by their place in its layout


def run_layouts(
    tokens: np.ndarray,
    grammar: Grammar,
    modules: Sequence[Module],
    device: torch.device,
    trace: Trace | None = None,
) -> Tensor:
    """The roots' outputs. `modules` has one for each token, and tokens of a kind share theirs."""
    inputs, kinds = grammar.inputs(tokens), np.array(list(map(modules.index, modules)))
    levels = [np.stack([np.arange(len(tokens)), np.zeros(len(tokens), int)])]
    while len((level := levels[-1])[0]):
        node, slot = np.nonzero(inputs[*level] >= 0)
        levels.append(np.stack([level[0, node], inputs[*level][node, slot]]))
    outputs, slots = torch.empty(0), np.zeros(tokens.shape, int)  # of the level below
    for level in reversed(levels[:-1]):
        level = level[:, np.argsort(kinds[tokens[*level]], kind="stable")]
        level_tokens, results = tokens[*level], []
        table = np.vstack([level, level_tokens, slots[level[0], inputs[*level].T]])
        starts, counts = np.unique(kinds[level_tokens], return_index=True, return_counts=True)[1:]
        for start, part in zip(
            starts, torch.from_numpy(table).to(device).split([*counts], 1), strict=True
        ):
            below = [
                outputs.index_select(0, slot)
                for slot in part[3:][: grammar.arity[level_tokens[start]]]
            ]
            results.append(modules[level_tokens[start]](Nodes(*part[:3]), *below))
        outputs, slots[*level] = torch.cat(results), np.arange(len(level_tokens))
        if trace is not None:
            trace |= {place: outputs[slots[0, place]] for place in level[1, level[0] == 0].tolist()}
    return outputs.index_select(0, torch.from_numpy(slots[:, 0]).to(device))


class Bank(nn.Module):
    """A linear layer for each token: (nodes, places, inputs) to (nodes, places, outputs)."""

    def __init__(self, tokens: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(tokens, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(tokens, 1, outputs))

    def forward(self, tokens: Tensor, x: Tensor) -> Tensor:
        return torch.baddbmm(
            self.bias.index_select(0, tokens), x, self.weight.index_select(0, tokens)
        )


def map_steps(
    names: list[str], maps: Trace, boxes: Tensor, shape: Sequence[int], words: Tensor | None = None
) -> list[Step]:
    """From the leaves to the root, which has no map. Each map is scaled to run from 0 to 1."""
    steps = []
    for place, name in enumerate(names):
        step = Step(name, boxes.cpu().numpy(), is_grid=True, details={"step": name})
        step.words = None if words is None else words[place].cpu().numpy()
        if place and step.details:
            heat = (maps[place] - maps[place].min()).double().cpu().numpy().ravel()
            step.weights = heat / max(heat.max(), 1e-9)
            step.details["attention"] = step.weights.reshape(shape).round(2).tolist()
        steps.append(step)
    return steps[::-1]
