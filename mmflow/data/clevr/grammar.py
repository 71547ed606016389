"""Typed tokens, and programs of them in prefix order."""

from collections.abc import Sequence

import numba
import numpy as np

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
