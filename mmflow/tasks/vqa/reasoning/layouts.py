"""The fixed rules from an English question's dependency parse to NMN's layout.

Function words are dropped. Every other word becomes an `attend`, a preposition becomes a
`re-attend` of what it governs, and whatever has the same governor is joined by `combine[and]`. The
question word chooses the root. Both spaCy's relations and those of Universal Dependencies will do.
"""

import re
from collections.abc import Sequence

from mmflow.tasks.vqa.reasoning.parses import Parse

Layout = list[str]  # modules in prefix order

ANY_OBJECT = re.compile("(any|some)?thing|object|item")
_LONGEST = 100  # words
_FUNCTION_TAGS = {"ADP", "AUX", "CCONJ", "DET", "PART", "PRON", "PUNCT", "SCONJ"}
_FUNCTION_WORDS = {
    *("be", "is", "are", "was", "were", "do", "does", "have", "has"),
    *("there", "other", "else", "either", "both", "visible", "made"),
    *("how", "many", "what", "which", "same", "equal"),
}
_QUESTION_WORDS = ("what", "which", "how", "where", "who", "whose", "why", "when")
_PLACES = ("left", "right", "front", "back", "top", "bottom", "next", "close")  # as in "left of"
_COMPARATIVES = ("more", "greater", "fewer", "less")


def layout_of(parse: Parse) -> Layout | None:
    """Return a question's layout, or None if it has no words or over a hundred."""
    if not 0 < len(parse) <= _LONGEST or all(word.tag == "PUNCT" for word in parse):
        return None
    return _Question(parse).layout()


class _Question:
    """A parse, trimmed to its content words and its prepositions. Words are numbered from 0."""

    def __init__(self, parse: Parse) -> None:
        self.parse, self.words = parse, [word.text.lower() for word in parse]
        self.everything = range(len(parse))
        self.heads = [word.head - 1 for word in parse]
        self.content = {
            place: word.lemma.lower()
            for place, word in enumerate(parse)
            if word.tag not in _FUNCTION_TAGS
            and not {word.lemma.lower(), self.words[place]} & _FUNCTION_WORDS
        }
        self.links: dict[int, str] = {}
        for place, word in enumerate(parse):
            if word.relation == "case" and (noun := word.head - 1) > place:  # which it now governs
                self.heads[place], self.heads[noun] = self.heads[noun], place
            if word.tag == "ADP" or (self.words[place], self.word(place - 2)) == ("as", "same"):
                self._add_link(place)
        # After "There is a cube;", the clause that asks.
        self.start = self.words.index(";") + 1 if ";" in self.words[:-1] else 0

    def _add_link(self, place: int) -> None:
        """A fixed expression, such as "to the left of" or "the same size as", is one link."""
        name, first = self.words[place], place
        before = place - 1 - (self.word(place - 1) == "side")
        if name in ("of", "to") and self.word(before) in _PLACES:
            name, first = self.words[before], before
        elif name == "as" and self.word(place - 2) == "same":
            name, first = f"same_{self.words[place - 1]}", place - 1
        if first < place:
            self.links.pop(first - 1 - (self.word(first - 1) == "the"), None)
        for part in range(first, place + 1):
            self.content.pop(part, None)
            self.links.pop(part, None)
        if name not in ("of", "than"):
            self.links[place] = name

    def word(self, place: int) -> str:
        """The word at a place, or "" beyond the question."""
        return self.words[place] if place in self.everything else ""

    def find(self, *words: str) -> int | None:
        """The place of the first of these words in the clause that asks."""
        return next((n for n in self.everything[self.start :] if self.words[n] in words), None)

    def layout(self) -> Layout:
        """The root module, and all below it."""
        opening = self.word(self.start)
        asking = self.find(*_QUESTION_WORDS)
        is_yes_or_no = asking is None or opening in ("is", "are", "was", "were", "do", "does")
        if not is_yes_or_no and asking is not None:
            return self._open_question(asking)
        is_existence = opening == "there" or self.word(self.start + 1) in ("there", "any")
        if (than := self.find("than")) is not None:
            comparative = self.find(*_COMPARATIVES)
            return self._comparison(than - 1 if comparative is None else comparative, than)
        if (same := self.find("same", "equal")) is not None:
            if "number" in self.words:
                return self._comparison(same, self.find("and") or self.find("as") or same)
            if not is_existence and (pivot := self._pivot_of_likeness()) is not None:
                return self._likeness(pivot)
        return ["measure[exist]" if is_existence else "measure[is]", *self.objects()]

    def _open_question(self, asking: int) -> Layout:
        name, following = self.words[asking], self.word(asking + 1)
        if (name, following) in (("how", "many"), ("what", "number")):
            self.content.pop(asking + 1, None)
            return ["measure[count]", *self.objects()]
        self.content.pop(asking, None)
        # What is asked for: "what color", "how big", "what is the color of", "what is its color".
        is_named_later = self.word(asking + 2) == "its" or self.word(asking + 4) == "of"
        if name in ("what", "which", "how") and asking + 1 in self.content:
            name = self.content.pop(asking + 1)
        elif name == "what" and is_named_later and asking + 3 in self.content:
            name = self.content.pop(asking + 3)
        elif name == "what" and "made" in self.words[-3:]:
            name = "material"
        return [f"classify[{name}]", *self.objects()]

    def _comparison(self, comparative: int, pivot: int) -> Layout:
        """As in "Are there more cubes than balls?"."""
        name = "equal" if self.words[comparative] == "same" else self.words[comparative]
        for place in comparative, *(n for n in self.everything if self.words[n] == "number"):
            self.content.pop(place, None)
        return [f"measure[{name}]", f"combine[{name}]", *self._both_sides(pivot)]

    def _pivot_of_likeness(self) -> int | None:
        """The word between two things that are compared, and not in a clause about one of them."""
        for place in self.everything[self.start :]:
            if self.words[place] == "same" and "that" not in self.words[max(place - 3, 0) : place]:
                ends = (n for n in (place + 1, place + 2) if self.word(n) == "as")
                return next(ends, self.find("and"))
        return None

    def _likeness(self, pivot: int) -> Layout:
        """As in "Is the cube the same color as the ball?"."""
        name = self.links.get(pivot, "")
        if not name.startswith("same_"):  # "have the same color", or "is the color of ... the same"
            last_same = len(self.words) - 1 - self.words[::-1].index("same")
            place = last_same + 1 if self.words[pivot] == "and" else self.start + 2
            name = f"same_{self.content.pop(place, '')}"
        return [f"classify[{name}]", "combine[or]", *self._both_sides(pivot)]

    def _both_sides(self, pivot: int) -> Layout:
        first, second = self.everything[:pivot], self.everything[pivot + 1 :]
        return [*all_of(self._parts(first)), *all_of(self._parts(second))]

    def objects(self) -> Layout:
        """The map of what the whole question describes."""
        if (pivot := self.find("or")) is None:
            return all_of(self._parts(self.everything))
        start = self.find("either", "are", "is") or 0
        start = start if start < pivot else 0
        sides = self.everything[start:pivot], self.everything[pivot + 1 :]
        either = ["combine[or]", *(module for s in sides for module in all_of(self._parts(s)))]
        return all_of([*self._parts(self.everything[:start]), either])

    def _parts(self, span: range, governor: int | None = None) -> list[Layout]:
        """The maps of those words of a span that a link governs, or that none does."""
        parts = []
        for place in span:
            if place in self.content and self._governor(place, span) == governor:
                if not ANY_OBJECT.fullmatch(self.content[place]):
                    parts.append([f"attend[{self.content[place]}]"])
            elif place in self.links and self._governor(place, span) == governor:
                parts.append([f"re-attend[{self.links[place]}]", *all_of(self._parts(span, place))])
        return parts

    def _governor(self, place: int, span: range) -> int | None:
        """The nearest link above a word. A run of content words stays together."""
        first = place
        while first in self.content and first - 1 in self.content and first - 1 in span:
            first -= 1
        last = place
        while last in self.content and last + 1 in self.content and last + 1 in span:
            last += 1
        above = [link for n in range(first, last + 1) for link in self._links_above(n, span)]
        # A link governs what follows it at once, even where the parser has missed that.
        if place in self.content:
            above.append(first - 1 - (self.word(first - 1) in ("a", "an", "the")))
        if above := [
            link for link in above if link < first and link in self.links and link in span
        ]:
            return max(above)
        pronoun = self.find("it")
        if place < self.start and pronoun is not None:  # which stands for the first clause
            return max(self._links_above(pronoun, span), default=None)
        return None

    def _links_above(self, place: int, span: range) -> Sequence[int]:
        above, is_asking = [], place >= self.start
        for _ in self.everything:  # at most so often, in case a supplied parse has a cycle
            if (place := self.heads[place]) < 0:
                break
            above.append(place)
        return [
            n for n in above if n in self.links and n in span and (n >= self.start) == is_asking
        ]


def all_of(parts: list[Layout]) -> Layout:
    """Intersect layouts with a balanced tree of `combine[and]`. None at all means any object."""
    if len(parts) < 2:
        return parts[0] if parts else ["attend[thing]"]
    half = len(parts) // 2
    return ["combine[and]", *all_of(parts[:half]), *all_of(parts[half:])]
