"""Questions of CLEVR's five types, each with its program, and with answers kept in balance."""

import functools
import random
import re
from collections import Counter
from typing import Any

import numpy as np

from mmflow.data.questions import CLEVR_TYPES, RELATIONS
from mmflow.tasks.vqa.executor import execute
from mmflow.tasks.vqa.programs import ATTRIBUTES, CLEVR, VALUES, Programs, as_nodes
from mmflow.tasks.vqa.scenes import Scenes
from mmflow.tasks.vqa.wording import SYNONYMS

Phrase = tuple[str, list[str]]  # words, and their program in prefix order

_PLACES = {"left": "left of", "right": "right of", "front": "in front of", "behind": "behind"}
_COMPARISONS = {
    "greater_than": "Are there more {} than {}?",
    "less_than": "Are there fewer {} than {}?",
    "equal_integer": "Are there the same number of {} and {}?",
}
_DRAFTS = 6  # of each question, of which the one with the rarest answer is kept
_SCENES_AT_ONCE = 200
_NOT_TELLING = re.compile(r"(?<=unique)( filter\S+)+|\[\w+\]")


def ask(scenes: list[Any], each: int, hops: int, draw: random.Random) -> list[dict[str, Any]]:
    questions: list[dict[str, Any]] = []
    given: dict[str, Counter[str | None]] = {}  # answers, by their question's form
    nodes = functools.cache(lambda names: as_nodes(CLEVR.encode([names])[0]))
    for start in range(0, len(scenes), _SCENES_AT_ONCE):
        own, drafts, places = scenes[start : start + _SCENES_AT_ONCE], [], []
        for place, scene in enumerate(own):
            asker = _Asker(scene, draw)
            for number in range(each):
                kind = CLEVR_TYPES[((start + place) * each + number) % len(CLEVR_TYPES)]
                wanted, attribute = draw.randint(0, hops), draw.choice(list(ATTRIBUTES))
                drafts += [asker.question(kind, attribute, wanted) for _ in range(_DRAFTS)]
                places += [place] * _DRAFTS
        programs = Programs.from_prefix(CLEVR.encode([names for _, names in drafts]))
        answers = execute(programs, _graphs(own), np.array(places)).texts()
        keys = [(_forms(names), answer) for (_, names), answer in zip(drafts, answers, strict=True)]
        for first in range(0, len(drafts), _DRAFTS):
            best = min(range(first, first + _DRAFTS), key=lambda n: _excess(given, *keys[n]))
            for form in keys[best][0]:
                given.setdefault(form, Counter())[keys[best][1]] += 1
            scene = own[places[best]]
            questions.append(
                {key: scene[key] for key in ("split", "image_index", "image_filename")}
                | {"question_index": len(questions), "question": drafts[best][0]}
                | {"answer": answers[best], "program": nodes(tuple(drafts[best][1]))}
            )
    return questions


def _forms(program: list[str]) -> tuple[str, str]:
    """What its wording gives away, such as how narrow its sets are; and just what it asks for."""
    return _NOT_TELLING.sub("", " ".join(program)), program[0]


def _excess(given: dict[str, Counter[Any]], forms: tuple[str, str], answer: str | None) -> float:
    """How much more often than others this answer has been given to such questions."""
    exact, rough = (given.get(form) or Counter() for form in forms)
    return sum(
        weight * (counts[answer] - counts.total() / max(len(counts), 2))
        for weight, counts in [(1, exact), (0.02, rough)]
    )


def _graphs(scenes: list[Any]) -> Scenes:
    shape = len(scenes), max(len(scene["objects"]) for scene in scenes)
    attributes, ground = np.full((*shape, len(ATTRIBUTES)), -1), np.zeros((*shape, 2))
    for row, scene in enumerate(scenes):
        for place, thing in enumerate(scene["objects"]):
            attributes[row, place] = [VALUES.index(thing[name]) for name in ATTRIBUTES]
            ground[row, place] = thing["3d_coords"][:2]
    return Scenes.placed(attributes, ground, margin=0.2)


class _Asker:
    """Builds each question around objects of the scene, so that its program is valid."""

    def __init__(self, scene: dict[str, Any], draw: random.Random) -> None:
        self.objects, self.related, self.draw = scene["objects"], scene["relationships"], draw
        self.all = range(len(self.objects))

    def question(self, kind: str, attribute: str, hops: int) -> Phrase:
        """With fewer hops where the scene allows no more, and at worst a count."""
        for attempt in range(20 * hops + 40):
            try:
                return getattr(self, kind)(attribute, max(hops - attempt // 20, 0))
            except LookupError:
                continue
        return self.count(attribute, 0)

    def count(self, attribute: str, hops: int) -> Phrase:
        if self.draw.random() < 0.15:
            (one, first), (other, second) = self.some(hops), self.some(0)
            return f"How many things are either {one} or {other}?", [
                "count",
                "union",
                *first,
                *second,
            ]
        words, program = self.some(hops, verb=True)
        opening = self.draw.choice(["How many", "What number of"])
        return f"{opening} {words}{'' if hops else ' are there'}?", ["count", *program]

    def exist(self, attribute: str, hops: int) -> Phrase:
        plural = self.draw.random() < 0.5
        words, program = self.some(hops, plural)
        opening = "Are there any" if plural else "Is there an" if words[0] == "o" else "Is there a"
        return f"{opening} {words}?", ["exist", *program]

    def compare_number(self, attribute: str, hops: int) -> Phrase:
        function = self.draw.choice(list(_COMPARISONS))
        (one, first), (other, second) = self.draw.sample([self.some(hops), self.some(0)], 2)
        if first == second:
            raise LookupError
        program = [function, "count", *first, "count", *second]
        return _COMPARISONS[function].format(one, other), program

    def query_attribute(self, attribute: str, hops: int) -> Phrase:
        words, program = self.the(self.draw.choice(self.all), hops, attribute)
        form = self.draw.choice(["What {} is {}?", "What is the {} of {}?"])
        return form.format(attribute, words), [f"query_{attribute}", *program]

    def compare_attribute(self, attribute: str, hops: int) -> Phrase:
        pair = zip(self.draw.sample(self.all, 2), self.draw.sample([hops, 0], 2), strict=True)
        (one, first), (other, second) = (self.the(*own, attribute) for own in pair)
        form = self.draw.choice(["Is {0} the same {2} as {1}?", "Do {} and {} have the same {}?"])
        query = f"query_{attribute}"
        program = [f"equal_{attribute}", query, *first, query, *second]
        return form.format(one, other, attribute), program

    def the(self, target: int, hops: int, secret: str = "") -> Phrase:
        """Singles out an object, without naming its `secret`, and with no needless hop."""
        among, tail, source = self.around(target, hops, secret)
        names = [name for name in ATTRIBUTES if name != secret]
        self.draw.shuffle(names)
        for size in range(0 if hops else 1, len(names) + 1):
            values = {name: self.objects[target][name] for name in names[:size]}
            like = {n for n in self.all if values.items() <= self.objects[n].items()}
            if like & among == {target} and (len(like) > 1 or not hops):
                words, filters = self.described(values, plural=False)
                return f"the {words}{tail.format('that is', 'that has')}", [
                    "unique",
                    *filters,
                    *source,
                ]
        raise LookupError

    def some(self, hops: int, plural: bool = True, verb: bool = False) -> Phrase:
        """Any number of objects, perhaps none."""
        _, tail, source = self.around(target := self.draw.choice(self.all), hops, "")
        if hops > 1 and source[0].startswith("relate") and self.draw.random() < 0.3:
            (_, one, first), (_, other, second) = (self.around(target, 1, "") for _ in range(2))
            if first != second and all(own[0].startswith("relate") for own in (first, second)):
                tail, source = (
                    f"{one} and{other.replace(' {0}', '')}",
                    ["intersect", *first, *second],
                )
        model = self.objects[self.draw.choice(self.all)]
        names = self.draw.sample(list(ATTRIBUTES), self.draw.choice([1, 1, 2] + [0] * bool(hops)))
        values = {
            name: model[name] if self.draw.random() < 0.6 else self.draw.choice(ATTRIBUTES[name])
            for name in names
            if f"same_{name}" != source[0]
        }
        words, filters = self.described(values, plural)
        verbs = ("are", "have") if plural else ("is", "has")
        return words + tail.format(*(v if verb else f"that {v}" for v in verbs)), filters + source

    def around(self, target: int, hops: int, secret: str) -> tuple[set[int], str, list[str]]:
        """A set that holds the target; its words, with gaps for "is" and "has"; and its program."""
        if not hops:
            return set(self.all), "", ["scene"]
        anchor = self.draw.choice([n for n in self.all if n != target])
        if self.draw.random() < 0.25:
            own = self.objects[anchor]
            shared = [n for n in ATTRIBUTES if own[n] == self.objects[target][n] and n != secret]
            name = self.draw.choice(shared)  # an IndexError if there is none
            words, program = self.the(anchor, hops - 1, name)
            among = {n for n in self.all if self.objects[n][name] == own[name]} - {anchor}
            return among, f" {{1}} the same {name} as {words}", [f"same_{name}", *program]
        relation = self.draw.choice([r for r in RELATIONS if target in self.related[r][anchor]])
        words, program = self.the(anchor, hops - 1)
        tail = f" {{0}} {_PLACES[relation]} {words}"
        return set(self.related[relation][anchor]), tail, [f"relate[{relation}]", *program]

    def described(self, values: dict[str, str], plural: bool) -> Phrase:
        named = [name for name in ATTRIBUTES if name in values]
        words = [
            self.draw.choice([v, *SYNONYMS.get(v, ())]) for v in map(values.__getitem__, named)
        ]
        words += [] if "shape" in values else [self.draw.choice(["thing", "object"])]
        filters = [f"filter_{name}[{values[name]}]" for name in reversed(named)]
        return " ".join(words) + "s" * plural, filters
