"""Which tokens may come next, so that every program ends, and is well typed."""

import functools

import numpy as np

from mmflow.data.clevr.programs import ATTRIBUTES, CLEVR, END, IS_FILTER, SYNONYMS, Grammar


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

    def push(self, tokens: np.ndarray) -> None:
        """Append one token to each program, (programs,). A finished program ignores its token."""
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
    """Constrains each CLEVR program to follow the wording of its question, as well as its types.

    A program uses each concept word, such as "red" or "left", once and in order, and only the
    attributes that the question names. What is left to learn is the structure around them. A run
    of words that describe one object is a phrase. Where it can be helped, each branch ends in one,
    and no two are run together. The arguments come from `find_mentions`.
    """

    def __init__(self, mentions: np.ndarray, joined: np.ndarray, named: np.ndarray) -> None:
        self._mentions, self._joined, self._named = mentions, joined, named
        starts = IS_FILTER[mentions] & (mentions != END) & ~joined
        self._phrases_left = starts[:, ::-1].cumsum(axis=1)[:, ::-1]
        self._next, self._after_filter = np.zeros(len(named), int), np.zeros(len(named), bool)
        super().__init__(CLEVR, len(mentions), _SPARE + 2 * mentions.shape[1])
        self.spare[:] = _SPARE

    def costs(self) -> np.ndarray:
        """Return the costs of `WellTyped`, except that the question's concepts are free."""
        return super().costs() * ~_IS_CONCEPT

    def allowed(self) -> np.ndarray:
        mention = self._mentions[self.rows, self._next]
        joined = self._joined[self.rows, self._next]
        others = self._named & ~_IS_CONCEPT & ~joined[:, None]
        others[:, _SCENE] &= (mention == END) | (self.depth != 1)
        possible = super().allowed() & (others | (np.arange(len(CLEVR.names)) == mention[:, None]))
        branches = self.depth[:, None] - 1 + CLEVR.arity
        preferred = branches <= self._phrases_left[self.rows, self._next, None]
        preferred[:, IS_FILTER] = (joined | ~self._after_filter)[:, None]
        preferred[:, _SCENE] = self._after_filter
        preferred &= possible
        return np.where(preferred.any(axis=1, keepdims=True), preferred, possible)

    def push(self, tokens: np.ndarray) -> None:
        self._next += _IS_CONCEPT[tokens] & (self.depth > 0)
        self._after_filter = IS_FILTER[tokens]
        super().push(tokens)


def find_mentions(questions: list[list[str]]) -> dict[str, np.ndarray]:
    """Find the concept words in tokenised questions, and return the arguments of `Mentioned`.

    Returns:
        A dictionary of three arrays. `mentions`, (questions, longest + 1), holds the token of each
        concept word in order, padded with END. `joined`, of the same shape, is true where a mention
        goes on describing the same object. `named`, (questions, tokens), is false for the tokens of
        attributes that the question does not name.
    """
    shape = len(questions), max(map(len, questions)) + 1
    mentions, joined, named = np.full(shape, END), np.zeros(shape, bool), []
    for row, words in enumerate(questions):
        text = " ".join(words).replace("how big", "what size").replace("made of", "material")
        tokens = np.array([END, *(_CONCEPTS.get(word, END) for word in text.split())])
        filters = (tokens != END) & IS_FILTER[tokens]
        positions = np.flatnonzero(tokens != END)
        mentions[row, : len(positions)] = tokens[positions]
        joined[row, : len(positions)] = filters[positions] & filters[positions - 1]
        named.append([attribute not in ATTRIBUTES or attribute in text for attribute in _ATTRIBUTE])
    return {"mentions": mentions, "joined": joined, "named": np.array(named)}
