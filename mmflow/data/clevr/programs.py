"""CLEVR's programs as arrays of tokens. A token is a function with its argument."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.data.questions import RELATIONS
from mmflow.data.shards import Dataset, Rows

ATTRIBUTES = {
    "size": ("small", "large"),
    "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    "material": ("rubber", "metal"),
    "shape": ("cube", "sphere", "cylinder"),
}
# CLEVR's other words for an attribute's value.
SYNONYMS = {
    "small": ("tiny",),
    "large": ("big",),
    "rubber": ("matte",),
    "metal": ("metallic", "shiny"),
    "cube": ("block",),
    "sphere": ("ball",),
}
VALUES = [value for values in ATTRIBUTES.values() for value in values]
OWNERS = np.array([n for n, values in enumerate(ATTRIBUTES.values()) for _ in values])  # of VALUES
LONGEST = 128  # tokens of a program written as a tree
END = -1  # pads a row of tokens


class Grammar:
    """A vocabulary of typed program tokens, each of which takes up to two inputs.

    Args:
        signatures: For each token's name, its output type followed by its input types.
        answers: The types that a whole program may return.
    """

    def __init__(self, signatures: dict[str, tuple[str, ...]], answers: Sequence[str]) -> None:
        self.names = list(signatures)
        self.number = {name: number for number, name in enumerate(self.names)}
        self.types = list(dict.fromkeys(signature[0] for signature in signatures.values()))
        table = [
            [*map(self.types.index, signature), -1, -1][:3] for signature in signatures.values()
        ]
        self.gives, self.takes = np.array(table)[:, 0].copy(), np.array(table)[:, 1:].copy()
        self.arity = (self.takes >= 0).sum(axis=1)
        self.can_answer = np.isin(self.gives, [self.types.index(name) for name in answers])

    def encode(self, programs: Sequence[Sequence[str]]) -> np.ndarray:
        """Turn token names in prefix order into an array, (programs, longest), padded with END."""
        tokens = np.full((len(programs), max([1, *map(len, programs)])), END)
        for row, names in zip(tokens, programs, strict=True):
            row[: len(names)] = [self.number[name] for name in names]
        return tokens

    def decode(self, tokens: np.ndarray) -> list[str]:
        """Return the names of one row of tokens, without its padding."""
        return [self.names[token] for token in tokens if token != END]

    def inputs(self, tokens: np.ndarray) -> np.ndarray:
        """Find the inputs of each token in programs that are written in prefix order.

        Args:
            tokens: (programs, longest), padded with END.

        Returns:
            (programs, longest, 2), the positions of a token's inputs within its row, or -1.
        """
        return _link(tokens, self.arity)

    def text(self, tokens: np.ndarray) -> str:
        """Format one row of tokens as nested calls, such as `count(filter_color[red](scene))`."""
        stack: list[str] = []
        for name in reversed(self.decode(tokens)):
            inputs = [stack.pop() for _ in range(self.arity[self.number[name]])]
            stack.append(f"{name}({', '.join(inputs)})" if inputs else name)
        return stack[0]


CLEVR = Grammar(
    {
        "scene": ("set",),
        **{f"filter_{a}[{v}]": ("set", "set") for a, values in ATTRIBUTES.items() for v in values},
        "unique": ("object", "set"),
        **{f"relate[{relation}]": ("set", "object") for relation in RELATIONS},
        **{f"same_{a}": ("set", "object") for a in ATTRIBUTES},
        **dict.fromkeys(["union", "intersect"], ("set", "set", "set")),
        "count": ("integer", "set"),
        "exist": ("boolean", "set"),
        **{f"query_{a}": (a, "object") for a in ATTRIBUTES},
        **{f"equal_{a}": ("boolean", a, a) for a in ATTRIBUTES},
        **dict.fromkeys(
            ["equal_integer", "less_than", "greater_than"], ("boolean", "integer", "integer")
        ),
    },
    answers=["integer", "boolean", *ATTRIBUTES],
)
UNKNOWN = len(CLEVR.names)  # a function or argument that CLEVR lacks, or too many inputs
IS_FILTER = np.array([name.startswith("filter") for name in CLEVR.names])
HOPS = [n for n, name in enumerate(CLEVR.names) if name.startswith(("relate", "same"))]


@dataclass(frozen=True)
class Programs:
    """A batch of CLEVR programs, whose nodes are concatenated in flat arrays.

    A node comes after its inputs, and a program's last node gives its answer.
    """

    tokens: np.ndarray  # (nodes,) int8
    inputs: np.ndarray  # (nodes, 2) int16: places within the program, or -1
    starts: np.ndarray  # (programs + 1,)

    @property
    def sizes(self) -> np.ndarray:
        """The number of nodes in each program, which is 0 for a question without one."""
        return np.diff(self.starts)

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray) -> Self:
        """Read a `program` column, in which each row is a list of nodes in CLEVR's form."""
        tokens, inputs = zip(*(_nodes(chunk.flatten()) for chunk in column.chunks), strict=True)
        sizes = pc.list_value_length(column).fill_null(0).to_numpy()
        return cls(np.concatenate(tokens), np.concatenate(inputs), np.append(0, sizes.cumsum()))

    @classmethod
    def from_prefix(cls, tokens: np.ndarray) -> Self:
        """Convert tokens in prefix order, (programs, longest), padded with END.

        Each program's nodes are its tokens from last to first.
        """
        real, inputs = tokens[:, ::-1] != END, CLEVR.inputs(tokens)
        sizes = real.sum(axis=1)
        inputs = np.where(inputs < 0, -1, sizes[:, None, None] - 1 - inputs)[:, ::-1][real]
        starts = np.append(0, sizes.cumsum())
        return cls(tokens[:, ::-1][real].astype(np.int8), inputs.astype(np.int16), starts)

    def prefix(self, rows: Rows) -> np.ndarray:
        """Return the programs at `rows` as tokens in prefix order, (rows, longest).

        Rows are padded with END, and are all END where a program is absent, ill-typed or too long.
        """
        grammar = (CLEVR.gives, CLEVR.takes, CLEVR.can_answer)
        tokens = _prefix(self.tokens, self.inputs, self.starts, rows, *grammar)
        return tokens[:, : (tokens != END).sum(axis=1).max(initial=1)].astype(np.int64)

    def hops(self) -> np.ndarray:
        """Count each program's `relate` and `same_*` nodes, which go from an object to others."""
        return np.diff(np.append(0, np.isin(self.tokens, HOPS).cumsum())[self.starts])


@functools.lru_cache(4)
def programs_of(data: Dataset) -> Programs:
    """Return the programs of all of a dataset's questions. The result is cached."""
    return Programs.from_arrow(data.table["program"])


def as_nodes(tokens: np.ndarray) -> list[dict[str, Any]]:
    """Convert one row of tokens in prefix order to the list of nodes that CLEVR's files hold."""
    program, nodes = Programs.from_prefix(tokens[None]), []
    for token, inputs in zip(program.tokens.tolist(), program.inputs.tolist(), strict=True):
        function, *values = CLEVR.names[token].rstrip("]").split("[")
        inputs = [place for place in inputs if place >= 0]
        nodes.append({"function": function, "inputs": inputs, "value_inputs": values})
    return nodes


def _nodes(nodes: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    values = pc.binary_join(nodes.field("value_inputs"), ",").fill_null("")
    names = pc.binary_join_element_wise(nodes.field("function"), values, "[")
    known = pa.array([name[:-1] if "[" in name else f"{name}[" for name in CLEVR.names])
    tokens = pc.index_in(names, known).fill_null(UNKNOWN).to_numpy().astype(np.int8)
    counts = pc.list_value_length(nodes.field("inputs")).fill_null(0).to_numpy()
    places = np.append(nodes.field("inputs").flatten().fill_null(-1).to_numpy(), [-1, -1])
    first, slots = counts.cumsum() - counts, np.arange(2)
    inputs = np.where(slots < counts[:, None], places[first[:, None] + slots], -1)
    tokens[counts != np.append(CLEVR.arity, -1)[tokens]] = UNKNOWN
    return tokens, inputs.astype(np.int16)


@numba.njit(cache=True)
def _link(tokens: np.ndarray, arity: np.ndarray) -> np.ndarray:
    inputs = np.full((*tokens.shape, 2), -1)
    stack = np.empty(tokens.shape[1], np.int64)
    for row in range(len(tokens)):
        depth = 0
        for place in range(tokens.shape[1] - 1, -1, -1):
            if tokens[row, place] != END:
                for slot in range(min(arity[tokens[row, place]], depth)):
                    depth -= 1
                    inputs[row, place, slot] = stack[depth]
                stack[depth] = place
                depth += 1
    return inputs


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
    written = np.full((len(rows), LONGEST), END, np.int8)
    for at, row in enumerate(rows):
        start, size, length = starts[row], starts[row + 1] - starts[row], 0
        pending = [(size - 1, size, -1)]  # a node, the node that takes it, and the type wanted
        while pending:
            node, parent, wanted = pending.pop()
            token = tokens[start + node] if 0 <= node < parent else UNKNOWN
            if (
                token == UNKNOWN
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
