"""Which tokens may come next, so that every program ends, and is well typed."""

import functools

import numpy as np

from mmflow.tasks.vqa.programs import ATTRIBUTES, CLEVR, END, IS_FILTER, Grammar
from mmflow.tasks.vqa.wording import SYNONYMS


@functools.cache
def _tables(grammar: Grammar) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By type: the tokens that give it, and its shortest program. By token: its shortest program.

    The type after the grammar's own is "an answer", and the last, -1, is "nothing more".
    """
    fits = grammar.gives == np.arange(len(grammar.types) + 2)[:, None]
    fits[-2], fits[-1, 0] = grammar.can_answer, True
    shortest = np.append(np.full(len(fits) - 1, 99), 0)
    for _ in fits:
        by_token = 1 + shortest[grammar.takes].sum(axis=1)
        shortest[:-1] = np.where(fits[:-1], by_token, 99).min(axis=1)
    return fits, shortest, by_token


class WellTyped:
    """Programs being written in prefix order. Each has a stack of the types that it still owes."""

    def __init__(self, grammar: Grammar, count: int, longest: np.ndarray | int) -> None:
        self._grammar, self.rows = grammar, np.arange(count)
        self._fits, self._shortest, self._by_token = _tables(grammar)
        self._stack = np.full((count, np.max(longest) + 3), -1)
        self._stack[:, 1], self.depth = len(grammar.types), np.ones(count, int)
        # Tokens to spare, beyond the shortest way to finish.
        self.spare = np.zeros(count, int) + longest - self._shortest[-2]

    def wanted(self) -> np.ndarray:
        return self._stack[self.rows, self.depth]

    def costs(self) -> np.ndarray:
        """(programs, tokens): how many of the spare tokens each would use up."""
        return self._by_token - self._shortest[self.wanted()][:, None]

    def allowed(self) -> np.ndarray:
        affordable = (self.costs() <= self.spare[:, None]) | (self.depth == 0)[:, None]
        return self._fits[self.wanted()] & affordable

    def push(self, tokens: np.ndarray) -> None:
        """A finished program ignores its token."""
        rows = np.flatnonzero(self.depth)
        self.spare[rows] -= self.costs()[rows, tokens[rows]]
        self.depth[rows] -= 1
        for types in self._grammar.takes[tokens[rows]].T[::-1]:
            owing = rows[types >= 0]
            self.depth[owing] += 1
            self._stack[owing, self.depth[owing]] = types[types >= 0]


_ARGUMENTS = {name[:-1].partition("[")[2]: n for n, name in enumerate(CLEVR.names) if "[" in name}
_CONCEPTS = {
    word + plural: token
    for value, token in _ARGUMENTS.items()
    for word in (value, *SYNONYMS.get(value, ()))
    for plural in ("", "s")
}
_IS_CONCEPT = np.array(["[" in name for name in CLEVR.names])
_ATTRIBUTE = [name.partition("_")[2] for name in CLEVR.names]
_SCENE = CLEVR.number["scene"]
_SPARE = 10  # tokens beside a question's concepts


class Mentioned(WellTyped):
    """Also uses each concept word of its question once and in order, and only attributes it names.

    What is left to learn is the structure around them. A run of words that describe one object is
    a phrase. Where it can be helped, each branch ends in one, and no two are run together.
    """

    def __init__(self, mentions: np.ndarray, joined: np.ndarray, named: np.ndarray) -> None:
        self._mentions, self._joined, self._named = mentions, joined, named
        starts = IS_FILTER[mentions] & (mentions != END) & ~joined
        self._phrases_left = starts[:, ::-1].cumsum(axis=1)[:, ::-1]
        self._next, self._after_filter = np.zeros(len(named), int), np.zeros(len(named), bool)
        super().__init__(CLEVR, len(mentions), _SPARE + 2 * mentions.shape[1])
        self.spare[:] = _SPARE

    def costs(self) -> np.ndarray:
        return super().costs() * ~_IS_CONCEPT

    def allowed(self) -> np.ndarray:
        coming, joined = (own[self.rows, self._next] for own in (self._mentions, self._joined))
        others = self._named & ~_IS_CONCEPT & ~joined[:, None]
        others[:, _SCENE] &= (coming == END) | (self.depth != 1)
        possible = super().allowed() & (others | (np.arange(len(CLEVR.names)) == coming[:, None]))
        branches = self.depth[:, None] - 1 + CLEVR.arity
        neat = branches <= self._phrases_left[self.rows, self._next, None]
        neat[:, IS_FILTER] = (joined | ~self._after_filter)[:, None]
        neat[:, _SCENE] = self._after_filter
        neat &= possible
        return np.where(neat.any(axis=1, keepdims=True), neat, possible)

    def push(self, tokens: np.ndarray) -> None:
        self._next += _IS_CONCEPT[tokens] & (self.depth > 0)
        self._after_filter = IS_FILTER[tokens]
        super().push(tokens)


def find_mentions(questions: list[list[str]]) -> dict[str, np.ndarray]:
    """`Mentioned`'s arguments. A mention is `joined` if it goes on describing the same object."""
    shape = len(questions), max(map(len, questions)) + 1
    mentions, joined, named = np.full(shape, END), np.zeros(shape, bool), []
    for row, words in enumerate(questions):
        text = " ".join(words).replace("how big", "what size").replace("made of", "material")
        tokens = np.array([END, *(_CONCEPTS.get(word, END) for word in text.split())])
        filters = (tokens != END) & IS_FILTER[tokens]
        found = np.flatnonzero(tokens != END)
        mentions[row, : len(found)] = tokens[found]
        joined[row, : len(found)] = filters[found] & filters[found - 1]
        named.append([own not in ATTRIBUTES or own in text for own in _ATTRIBUTE])
    return {"mentions": mentions, "joined": joined, "named": np.array(named)}
