"""CLEVR's exact semantics, over batches of programs and scenes."""

import functools
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mmflow.data.clevr.programs import Programs
from mmflow.data.clevr.scenes import Scenes
from mmflow.data.clevr.world import World

INVALID = -1

_FUNCTIONS = ["filter", "scene", "unique", "relate", "union", "intersect"]
_FILTER, _SCENE, _UNIQUE, _RELATE, _UNION, _INTERSECT = range(6)
_FUNCTIONS += ["count", "exist", "query", "equal", "less", "greater"]
_COUNT, _EXIST, _QUERY, _EQUAL, _LESS = range(6, 11)


@functools.cache
def _describe_tokens(world: World) -> np.ndarray:
    """Return a row for each token: its function, argument, output type and two input types."""
    grammar = world.grammar
    functions = [
        name.split("[")[0].split("_")[0].replace("same", "relate") for name in grammar.names
    ]
    rows = [
        (_FUNCTIONS.index(name), functions[:token].count(name), grammar.gives[token], *takes)
        for token, (name, takes) in enumerate(zip(functions, grammar.takes, strict=True))
    ]
    return np.array([*rows, (_SCENE, 0, 0, -2, -2)], np.int16)  # an unknown token fits no inputs


@dataclass(frozen=True)
class Outcome:
    """The results of executing a batch of programs."""

    world: World
    answers: np.ndarray  # places in the world's answers, or INVALID
    # Each node's value: a bit set of objects, an object's number, or a place in those answers.
    # Kept on request. INVALID from the node at which a program fails.
    trace: np.ndarray

    def texts(self) -> list[str | None]:
        """Return each program's answer as text, or None if the program is invalid."""
        names = self.world.answers
        return [None if answer == INVALID else names[answer] for answer in self.answers.tolist()]


def execute(
    programs: Programs, scenes: Scenes, scene_rows: np.ndarray, trace: bool = False
) -> Outcome:
    """Execute each program on its scene.

    A program is invalid if it is ill-typed, if `unique` is not given exactly one object, or if it
    has no scene.

    Args:
        programs: The programs.
        scenes: The scene graphs.
        scene_rows: (programs,), each program's row in `scenes`, or -1 for none.
        trace: Whether to keep the value of every node, besides the answers.
    """
    count = len(programs.starts) - 1
    if len(scene_rows) != count or scene_rows.max(initial=-1) >= len(scenes.having):
        raise ValueError("Each program needs the row of a scene.")  # numba checks no bounds
    traced_nodes = len(programs.tokens) if trace else 0
    world = programs.world
    outcome = Outcome(world, np.full(count, INVALID), np.full(traced_nodes, INVALID))
    _execute(
        (programs.tokens, programs.inputs, programs.starts),
        (scenes.attributes, scenes.having, scenes.related),
        scene_rows,
        _describe_tokens(world),
        world.grammar.can_answer,
        outcome.answers,
        outcome.trace,
    )
    return outcome


@numba.njit(cache=True, nogil=True)
def _execute(
    programs: Any,
    scenes: Any,
    scene_rows: np.ndarray,
    described: np.ndarray,
    can_answer: np.ndarray,
    answers: np.ndarray,
    trace: np.ndarray,
) -> None:
    (tokens, inputs, starts), (attributes, having, related) = programs, scenes
    no = having.shape[1] - 1  # the answers are the values, no, yes, and the counts from 0
    # Slot 0 stands for "no input", so node n is at n + 1. Unsigned indices need no wrapping.
    longest = np.diff(starts).max() if len(scene_rows) else 0
    values, types = np.zeros(longest + 1, np.int64), np.full(longest + 1, -1, np.int16)
    for row in range(len(scene_rows)):
        if scene_rows[row] < 0:
            continue
        scene, start = np.uintp(scene_rows[row]), starts[row]
        for node in range(starts[row + 1] - start):
            at = np.uintp(start + node)
            token = np.uint16(tokens[at])
            function, argument = described[token, 0], np.uint16(described[token, 1])
            first, second = np.uintp(inputs[at, 0] + 1), np.uintp(inputs[at, 1] + 1)
            if (first > np.uintp(node)) | (second > np.uintp(node)):
                break
            if (types[first] != described[token, 3]) | (types[second] != described[token, 4]):
                break
            a, b = values[first], values[second]
            if function == _FILTER:
                value = a & having[scene, argument]
            elif function == _SCENE:
                value = having[scene, len(having[0]) - 1]
            elif function == _UNIQUE:
                if (a == 0) | (a & (a - 1) != 0):
                    break
                value = trailing_zeros(a)  # type: ignore[call-arg]
            elif function == _RELATE:
                value = related[scene, np.uintp(a), argument]
            elif function == _QUERY:
                value = attributes[scene, np.uintp(a), argument]
            elif function == _COUNT:
                value = no + 2
                while a:
                    value, a = value + 1, a & (a - 1)
            elif function == _UNION:
                value = a | b
            elif function == _INTERSECT:
                value = a & b
            elif function == _EXIST:
                value = no + (a != 0)
            elif function == _EQUAL:
                value = no + (a == b)
            else:
                value = no + (a < b if function == _LESS else a > b)
            values[np.uintp(node + 1)], types[np.uintp(node + 1)] = value, described[token, 2]
            if len(trace):
                trace[at] = value
            if start + node + 1 == starts[row + 1] and can_answer[token]:
                answers[row] = value
