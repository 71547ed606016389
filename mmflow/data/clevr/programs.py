"""CLEVR's programs as arrays of tokens. A token is a function with its argument."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.data.clevr.grammar import END, Grammar
from mmflow.data.clevr.world import World
from mmflow.data.shards import Dataset, Rows

LONGEST = 128  # tokens of a program written as a tree


@dataclass(frozen=True)
class Programs:
    """A batch of CLEVR programs, whose nodes are concatenated in flat arrays.

    A node comes after its inputs, and a program's last node gives its answer. A function or an
    argument that the world lacks has the token after the last of its grammar.
    """

    world: World
    tokens: np.ndarray  # (nodes,) int16
    inputs: np.ndarray  # (nodes, 2) int16: places within the program, or -1
    starts: np.ndarray  # (programs + 1,)

    @property
    def sizes(self) -> np.ndarray:
        """The number of nodes in each program, which is 0 for a question without one."""
        return np.diff(self.starts)

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray, world: World) -> Self:
        """Read a `program` column, in which each row is a list of nodes in CLEVR's form."""
        by_chunk = (_nodes(chunk.flatten(), world.grammar) for chunk in column.chunks)
        tokens, inputs = map(np.concatenate, zip(*by_chunk, strict=True))
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        return cls(world, tokens, inputs, np.append(0, sizes.cumsum()))

    @classmethod
    def from_prefix(cls, tokens: np.ndarray, world: World) -> Self:
        """Convert tokens in prefix order, (programs, longest), padded with END.

        Each program's nodes are its tokens from last to first.
        """
        real, inputs = tokens[:, ::-1] != END, world.grammar.inputs(tokens)
        sizes = real.sum(axis=1)
        inputs = np.where(inputs < 0, -1, sizes[:, None, None] - 1 - inputs)[:, ::-1][real]
        starts = np.append(0, sizes.cumsum())
        return cls(world, tokens[:, ::-1][real].astype(np.int16), inputs.astype(np.int16), starts)

    def prefix(self, rows: Rows) -> np.ndarray:
        """Return the programs at `rows` as tokens in prefix order, (rows, longest).

        Rows are padded with END, and are all END where a program is absent, ill-typed or too long.
        """
        grammar = self.world.grammar
        types = (grammar.gives, grammar.takes, grammar.can_answer)
        tokens = _prefix(self.tokens, self.inputs, self.starts, rows, *types)
        return tokens[:, : (tokens != END).sum(axis=1).max(initial=1)].astype(np.int64)


@functools.lru_cache(4)
def programs_of(data: Dataset, world: World) -> Programs:
    """Return the programs of all of a dataset's questions. The result is cached."""
    return Programs.from_arrow(data.table["program"], world)


def as_nodes(tokens: np.ndarray, world: World) -> list[dict[str, Any]]:
    """Convert one row of tokens in prefix order to the list of nodes that CLEVR's files hold."""
    program, nodes = Programs.from_prefix(tokens[None], world), []
    for token, inputs in zip(program.tokens.tolist(), program.inputs.tolist(), strict=True):
        function, *values = world.grammar.names[token].rstrip("]").split("[")
        inputs = [place for place in inputs if place >= 0]
        nodes.append({"function": function, "inputs": inputs, "value_inputs": values})
    return nodes


def _nodes(nodes: pa.StructArray, grammar: Grammar) -> tuple[np.ndarray, np.ndarray]:
    values = pc.binary_join(nodes.field("value_inputs"), ",").fill_null("")
    names = pc.binary_join_element_wise(nodes.field("function"), values, "[")
    known = pa.array([name[:-1] if "[" in name else f"{name}[" for name in grammar.names])
    tokens = pc.index_in(names, known).fill_null(len(known)).to_numpy().astype(np.int16)
    counts = pc.list_value_length(nodes.field("inputs")).fill_null(0).to_numpy()
    places = np.append(nodes.field("inputs").flatten().fill_null(-1).to_numpy(), [-1, -1])
    first, slots = counts.cumsum() - counts, np.arange(2)
    inputs = np.where(slots < counts[:, None], places[first[:, None] + slots], -1)
    tokens[counts != np.append(grammar.arity, -1)[tokens]] = len(known)
    return tokens, inputs.astype(np.int16)


@numba.njit(cache=True)
def _prefix(
    tokens: np.ndarray,
    inputs: np.ndarray,
    starts: np.ndarray,
    rows: Rows,
    gives: np.ndarray,
    takes: np.ndarray,
    can_answer: np.ndarray,
) -> np.ndarray:
    written, unknown = np.full((len(rows), LONGEST), END, np.int16), len(gives)
    for at, row in enumerate(rows):
        start, size, length = starts[row], starts[row + 1] - starts[row], 0
        pending = [(size - 1, size, -1)]  # a node, the node that takes it, and the type wanted
        while pending:
            node, parent, wanted = pending.pop()
            token = tokens[start + node] if 0 <= node < parent else unknown
            if (
                token == unknown
                or length == LONGEST
                or not (can_answer[token] if wanted < 0 else gives[token] == wanted)
            ):
                written[at] = END
                break
            written[at, length] = token
            length += 1
            for slot in (1, 0):
                if takes[token, slot] >= 0:
                    pending.append((np.int64(inputs[start + node, slot]), node, takes[token, slot]))
    return written
