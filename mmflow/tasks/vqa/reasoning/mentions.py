"""The concepts that a question mentions, and programs that follow them. NS-CL's parser needs both.

As in the paper, the parser is told which words name concepts, and learns the structure around them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mmflow.data.clevr.grammar import END
from mmflow.data.clevr.world import World
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.wording import Vocabulary, words_of

MENTION_ARRAYS = ("mentions", "joined", "places", "named")
_SPARE = 10  # tokens beside a question's concepts
_PRONOUNS = ("it", "its")
_OTHER_NAMES = {"size": ("how big",), "material": ("made of",), "color": ("colour",)}


def with_antecedent(words: list[str]) -> list[str]:
    """Put the clause before a semicolon in the place of a pronoun after it.

    "There is a cube; what is left of it" becomes "what is left of there is a cube", whose concepts
    come in the order of its program.
    """
    if ";" not in words:
        return words
    split = words.index(";")
    first, rest = words[:split], words[split + 1 :]
    place = next((place for place, word in enumerate(rest) if word in _PRONOUNS), None)
    return words if place is None else rest[:place] + first + rest[place + 1 :]


class Lexicon:
    """The phrases that name a world's values, relations and attributes.

    Args:
        world: Has the concepts.
        synonyms: Further phrases for any of them, by the concept's name.
    """

    def __init__(self, world: World, synonyms: Mapping[str, Sequence[str]]) -> None:
        self._world, names = world, world.grammar.names
        self._tokens: dict[tuple[str, ...], int] = {}
        for token, name in enumerate(names):
            if concept := name[:-1].partition("[")[2]:
                for phrase in concept, *synonyms.get(concept, ()):
                    for ending in "es", "s", "":
                        self._tokens[tuple(words_of(phrase + ending))] = token
        self._attributes = {
            tuple(words_of(phrase.replace("_", " ") + ending)): name
            for name in world.attributes
            for phrase in (name, *_OTHER_NAMES.get(name, ()), *synonyms.get(name, ()))
            for ending in ("", "s")
        }
        self._longest = max(map(len, [*self._tokens, *self._attributes]))

    def scan(self, words: list[str]) -> tuple[list[tuple[int, int, int]], set[str]]:
        """Return each mention's token, first word and end; and the attributes that are named."""
        mentions, named, start = [], set(), 0
        while start < len(words):
            for end in range(min(start + self._longest, len(words)), start, -1):
                if (phrase := tuple(words[start:end])) in self._attributes:
                    named.add(self._attributes[phrase])
                    break
                if phrase in self._tokens:
                    mentions.append((self._tokens[phrase], start, end))
                    break
            start = end
        return mentions, named

    def masked(self, words: list[str]) -> list[str]:
        """Return the words with a placeholder for those that name a value or a relation."""
        masked = list(words)
        for token, start, end in self.scan(words)[0]:
            mark = "<value>" if self._world.is_filter[token] else "<relation>"
            masked[start:end] = [mark] * (end - start)
        return masked

    def find(self, questions: list[list[str]]) -> dict[str, np.ndarray]:
        """Return the arrays that `Mentioned` takes, for questions that are cut into words.

        Returns:
            `mentions`, (questions, longest + 1), holds each mention's token in order, padded with
            END. Of the same shape, `joined` is true where a mention goes on describing the same
            object, and `places` has its first word, or else the question's last. `named`,
            (questions, attributes), is true for the attributes that a question names.
        """
        shape, is_filter = (len(questions), max(map(len, questions)) + 1), self._world.is_filter
        mentions, joined, places = np.full(shape, END), np.zeros(shape, bool), np.zeros(shape, int)
        is_named = []
        for row, words in enumerate(questions):
            found, named = self.scan(words)
            places[row], filters_end = max(len(words) - 1, 0), None
            for number, (token, start, end) in enumerate(found):
                mentions[row, number], places[row, number] = token, start
                joined[row, number] = is_filter[token] and start == filters_end
                filters_end = end if is_filter[token] else None
            is_named.append([attribute in named for attribute in self._world.attributes])
        return dict(
            zip(MENTION_ARRAYS, (mentions, joined, places, np.array(is_named)), strict=True)
        )


class MaskedVocabulary(Vocabulary):
    """Shows a parser only the form of a question, so that what it learns holds for any concept."""

    def __init__(self, words: list[str], lexicon: Lexicon) -> None:
        super().__init__(words)
        self._lexicon = lexicon

    def words_of(self, question: str) -> list[str]:
        return with_antecedent(super().words_of(question))

    def numbered_words(self, question: str) -> list[str]:
        return self._lexicon.masked(self.words_of(question))


class Mentioned(WellTyped):
    """Constrains each program to follow the wording of its question, as well as its types.

    A program uses each concept word, such as "red" or "left", once and in order, and only the
    attributes that the question names. A run of words that describe one object is a phrase. Where
    it can be helped, each branch ends in one, and no two are run together.

    Args:
        world: Has the tokens.
        arrays: From `Lexicon.find`, with a row for each program.
        is_guided: Whether the parser is told which word comes next, and kept from asking about
            one attribute twice. That of a model of format 1 was not.
    """

    def __init__(self, world: World, arrays: Mapping[str, np.ndarray], is_guided: bool) -> None:
        mentions, joined, self._places, named = (arrays[name] for name in MENTION_ARRAYS)
        self._mentions, self._joined, self._is_guided = mentions, joined, is_guided
        names = world.grammar.names
        # (tokens, attributes): which attribute each token asks about, if any.
        self._asks = np.array([name.partition("_")[2] for name in names])[:, None] == [
            *world.attributes
        ]
        self._is_query = np.array([name.startswith("query_") for name in names])
        self._unusable, self._has_root = ~named, False
        self._is_filter, self._scene = world.is_filter, world.grammar.number["scene"]
        self._is_concept = np.array(["[" in name for name in names])
        starts = self._is_filter[mentions] & (mentions != END) & ~joined
        self._phrases_left = starts[:, ::-1].cumsum(axis=1)[:, ::-1]
        self._next, self._after_filter = np.zeros(len(starts), int), np.zeros(len(starts), bool)
        super().__init__(world.grammar, len(mentions), _SPARE + 2 * mentions.shape[1])
        self.spare[:] = _SPARE

    def costs(self) -> np.ndarray:
        """Return the costs of `WellTyped`, except that the question's concepts are free."""
        return super().costs() * ~self._is_concept

    def allowed(self) -> np.ndarray:
        mention = self._mentions[self.rows, self._next]
        joined = self._joined[self.rows, self._next]
        # Below the root, a query is one side of a comparison, whose attribute it has.
        is_barred = (self._unusable @ self._asks.T) & ~(self._is_query & self._has_root)
        others = ~is_barred & ~self._is_concept & ~joined[:, None]
        others[:, self._scene] &= (mention == END) | (self.depth != 1)
        is_next = np.arange(len(self._is_concept)) == mention[:, None]
        possible = super().allowed() & (others | is_next)
        branches = self.depth[:, None] - 1 + self._grammar.arity
        preferred = branches <= self._phrases_left[self.rows, self._next, None]
        preferred[:, self._is_filter] = (joined | ~self._after_filter)[:, None]
        preferred[:, self._scene] = self._after_filter
        preferred &= possible
        return np.where(preferred.any(axis=1, keepdims=True), preferred, possible)

    def focus(self) -> np.ndarray | None:
        return self._places[self.rows, self._next] if self._is_guided else None

    def push(self, tokens: np.ndarray) -> None:
        self._next += self._is_concept[tokens] & (self.depth > 0)
        self._after_filter = self._is_filter[tokens]
        self._has_root = True
        if self._is_guided:
            self._unusable |= self._asks[tokens]
        super().push(tokens)
