"""NS-CL's differentiable executor. A set is a logit for each object, and an object is a softmax."""

import functools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.data.clevr.grammar import Grammar
from mmflow.data.clevr.world import World
from mmflow.data.questions import RELATIONS

SURE = 12.0  # a logit
_IMPOSSIBLE = -1e3
_COUNT_SHARPNESS = 4


class Concepts(NamedTuple):
    """What a model perceives in a batch of scenes: the objects, attributes and relations."""

    real: Tensor  # (scenes, objects): false for padding
    values: Tensor  # (scenes, objects, values): log probabilities, within each attribute
    relations: Tensor  # (scenes, 4, objects, objects): the logit that the second is so to the first


@functools.cache
def _numbered(grammar: Grammar, prefix: str) -> np.ndarray:
    """Return each token's index among those with this prefix, or -1. Padding comes last."""
    matches = np.array([name.startswith(prefix) for name in grammar.names] + [False])
    return np.where(matches, matches.cumsum() - 1, -1)


def _logit(log_prob: Tensor) -> Tensor:
    log_prob = log_prob.clamp(-SURE, -1e-5)
    return log_prob - (-log_prob.expm1()).log()


def execute_softly(
    tokens: np.ndarray, concepts: Concepts, world: World, hard: bool
) -> tuple[Tensor, list[Tensor]]:
    """Execute a batch of programs differentiably, program n on scene n.

    Args:
        tokens: (programs, longest), well-typed programs in prefix order, padded with END.
        concepts: What the model perceives in each program's scene.
        world: Has the tokens, the values and the answers.
        hard: Whether to count objects by a threshold, which has no gradient.

    Returns:
        Unnormalised log probabilities, (programs, answers), of the world's answers up to the
        count of `objects`, the padded size of a scene. Also, for each token position, the set or
        the object that it gives, (programs, objects). The entry is a placeholder for a token that
        gives neither.
    """
    real, values, relations = concepts
    grammar, attributes = world.grammar, len(world.attributes)
    filter_of, query_of, equal_of, relation_of, same_of = (
        _numbered(grammar, prefix) for prefix in ("filter", "query", "equal", "relate", "same")
    )
    hop_of = np.where(same_of < 0, relation_of, len(RELATIONS) + same_of)
    device, rows = real.device, torch.arange(len(real), device=real.device)
    floor = torch.where(real, SURE, _IMPOSSIBLE)
    owners = torch.from_numpy(np.arange(attributes)[:, None] == world.owners).to(device)
    probs = values.exp()
    same = _logit(((probs[:, None] * owners[:, None]) @ probs[:, None].mT + 1e-9).log())
    itself = torch.eye(real.shape[1], dtype=torch.bool, device=device)
    hops, filters = torch.cat([relations, same], 1).masked_fill(itself, -SURE), _logit(values)

    def on_device(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    def where(chosen: np.ndarray, then: Tensor, otherwise: Tensor) -> Tensor:
        return torch.where(on_device(chosen)[:, None], then, otherwise)

    # In prefix order a token's first input is the next token, so all programs go back in step.
    seconds, sets = grammar.inputs(tokens)[..., 1], [floor] * (tokens.shape[1] + 1)
    for place in reversed(range(1, tokens.shape[1])):
        column, first, result = tokens[:, place], sets[place + 1], floor
        if (chosen := filter_of[column] >= 0).any():
            result = where(
                chosen, first.minimum(filters[rows, :, on_device(filter_of[column])]), result
            )
        if (chosen := column == grammar.number["unique"]).any():
            result = where(chosen, first.softmax(1), result)
        if (chosen := hop_of[column] >= 0).any():
            reached = (first[..., None] * hops[rows, on_device(hop_of[column])]).sum(1)
            result = where(chosen, reached.minimum(floor), result)
        for name, join in ("union", torch.maximum), ("intersect", torch.minimum):
            if (chosen := column == grammar.number[name]).any():
                second = torch.stack(sets)[on_device(seconds[:, place]), rows]
                result = where(chosen, join(first, second), result)
        sets[place] = result

    root, is_binary = tokens[:, 0], seconds[:, 0] >= 0
    stacked = torch.stack(sets)
    # A comparison takes two counts or queries, whose own inputs follow them.
    first = stacked[on_device(1 + is_binary), rows]
    second = stacked[on_device(seconds[:, 0] + 1), rows]
    one, other = ((s > 0).float().sum(1) if hard else s.sigmoid().sum(1) for s in (first, second))
    attribute = on_device(np.maximum(query_of[root], equal_of[root]).clip(0, attributes - 1))
    logits = {
        "exist": first.amax(1),
        "equal_integer": 2 * _COUNT_SHARPNESS * (0.5 - (one - other).abs()),
        "less_than": _COUNT_SHARPNESS * (other - one - 0.5),
        "greater_than": _COUNT_SHARPNESS * (one - other - 0.5),
    }
    yes = (first[:, None] @ same[rows, attribute] @ second[..., None])[:, 0, 0]
    for name, logit in logits.items():
        yes = torch.where(on_device(root == grammar.number[name]), logit, yes)
    numbers = torch.arange(real.shape[1] + 1, device=device)
    parts = [
        ((first.clamp(0, 1)[:, None] @ probs)[:, 0] + 1e-9).log(),
        F.logsigmoid(torch.stack([-yes, yes], 1)),
        -_COUNT_SHARPNESS * (one[:, None] - numbers) ** 2 / 2,
    ]
    gives = on_device(grammar.gives[root])[:, None]
    of_values = grammar.gives[query_of[:-1] >= 0][world.owners]
    others = map(grammar.types.index, ["boolean"] * 2 + ["integer"] * len(numbers))
    fits = gives == on_device(np.array([*of_values, *others]))
    if hard:  # so that a batch's largest scene has no say in another's confidence
        fits[:, -len(numbers) :] &= numbers <= real.sum(1, keepdim=True)
    return torch.cat(parts, 1).masked_fill(~fits, _IMPOSSIBLE), sets[:-1]
