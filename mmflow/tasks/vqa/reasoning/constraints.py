"""Which tokens may come next, so that every program ends, and is well typed."""

import functools

import numpy as np

from mmflow.data.clevr.grammar import Grammar


@functools.cache
def _tables(grammar: Grammar) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the look-up tables of `WellTyped`.

    The type after the grammar's own is "an answer", and the last, -1, is "nothing more".

    Returns:
        Which tokens give each type, (types + 2, tokens); the length of each type's shortest
        program; and the length of the shortest program that starts with each token.
    """
    fits = grammar.gives == np.arange(len(grammar.types) + 2)[:, None]
    fits[-2], fits[-1, 0] = grammar.can_answer, True
    shortest = np.append(np.full(len(fits) - 1, 99), 0)
    for _ in fits:
        by_token = 1 + shortest[grammar.takes].sum(axis=1)
        shortest[:-1] = np.where(fits[:-1], by_token, 99).min(axis=1)
    return fits, shortest, by_token


class WellTyped:
    """Constrains the decoding of a batch of programs in prefix order, one token at a time.

    Each program has a stack of the types that it has yet to produce.

    Args:
        grammar: The tokens and their types.
        count: The number of programs.
        longest: The most tokens that a program may have, for all of them or for each.
    """

    def __init__(self, grammar: Grammar, count: int, longest: np.ndarray | int) -> None:
        self._grammar, self.rows = grammar, np.arange(count)
        self._fits, self._shortest, self._by_token = _tables(grammar)
        self._stack = np.full((count, np.max(longest) + 3), -1)
        self._stack[:, 1], self.depth = len(grammar.types), np.ones(count, int)
        # Tokens to spare, beyond the shortest way to finish.
        self.spare = np.zeros(count, int) + longest - self._shortest[-2]

    def wanted(self) -> np.ndarray:
        """Return the type that each program's next token must give, or -1 if it is finished."""
        return self._stack[self.rows, self.depth]

    def costs(self) -> np.ndarray:
        """Return how many spare tokens each next token would use up, (programs, tokens)."""
        return self._by_token - self._shortest[self.wanted()][:, None]

    def allowed(self) -> np.ndarray:
        """Return a mask of the tokens that may come next, (programs, tokens).

        A finished program allows only token 0, which `push` ignores.
        """
        affordable = (self.costs() <= self.spare[:, None]) | (self.depth == 0)[:, None]
        return self._fits[self.wanted()] & affordable

    def focus(self) -> np.ndarray | None:
        """Return the word that each program has reached in its question, if that is known."""
        return None

    def push(self, tokens: np.ndarray) -> None:
        """Append one token to each program, (programs,). A finished program ignores its token."""
        rows = np.flatnonzero(self.depth)
        self.spare[rows] -= self.costs()[rows, tokens[rows]]
        self.depth[rows] -= 1
        for types in self._grammar.takes[tokens[rows]].T[::-1]:
            owing = rows[types >= 0]
            self.depth[owing] += 1
            self._stack[owing, self.depth[owing]] = types[types >= 0]
