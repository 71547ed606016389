"""Questions of CLEVR's five types, each with its program, and with answers kept in balance."""

import functools
import random
import re
from collections import Counter
from typing import Any

import numpy as np

from mmflow.data.clevr.executor import execute
from mmflow.data.clevr.programs import Programs, as_nodes
from mmflow.data.clevr.scenes import Scenes
from mmflow.data.clevr.world import CLEVR_SYNONYMS, World
from mmflow.data.questions import CLEVR_TYPES, RELATIONS

Phrase = tuple[str, list[str]]  # words, and their program in prefix order

_PLACES = {"left": "left of", "right": "right of", "front": "in front of", "behind": "behind"}
_COMPARISONS = {
    "greater_than": "Are there more {} than {}?",
    "less_than": "Are there fewer {} than {}?",
    "equal_integer": "Are there the same number of {} and {}?",
}
_DRAFTS = 6  # of each question, of which the one with the rarest answer is kept
_SCENES_AT_ONCE = 200
_NOT_TELLING = re.compile(r"(?<=unique)( filter[^]]+\])+|\[[^]]+\]")


def ask(
    world: World, scenes: list[Any], each: int, hops: int, draw: random.Random
) -> list[dict[str, Any]]:
    """Generate questions about the scenes, each with its answer and its program.

    Args:
        world: Has the attributes. The last of them gives the nouns.
        scenes: Scene records in CLEVR's form.
        each: The number of questions about each scene.
        hops: The most relations that a question follows.
        draw: The source of randomness.

    Returns:
        Question records in CLEVR's form.
    """
    questions: list[dict[str, Any]] = []
    answer_counts: dict[str, Counter[str | None]] = {}  # answers, by their question's form
    nodes = functools.cache(lambda names: as_nodes(world.grammar.encode([names])[0], world))
    for start in range(0, len(scenes), _SCENES_AT_ONCE):
        batch, drafts, places = scenes[start : start + _SCENES_AT_ONCE], [], []
        for place, scene in enumerate(batch):
            asker = _Asker(world, scene, draw)
            for number in range(each):
                kind = CLEVR_TYPES[((start + place) * each + number) % len(CLEVR_TYPES)]
                wanted, attribute = draw.randint(0, hops), draw.choice(list(world.attributes))
                drafts += [asker.question(kind, attribute, wanted) for _ in range(_DRAFTS)]
                places += [place] * _DRAFTS
        programs = Programs.from_prefix(world.grammar.encode([names for _, names in drafts]), world)
        answers = execute(programs, _graphs(batch, world), np.array(places)).texts()
        keys = [(_forms(names), answer) for (_, names), answer in zip(drafts, answers, strict=True)]
        for first in range(0, len(drafts), _DRAFTS):
            best = min(
                range(first, first + _DRAFTS), key=lambda n: _excess(answer_counts, *keys[n])
            )
            for form in keys[best][0]:
                answer_counts.setdefault(form, Counter())[keys[best][1]] += 1
            scene = batch[places[best]]
            questions.append(
                {key: scene[key] for key in ("split", "image_index", "image_filename")}
                | {"question_index": len(questions), "question": drafts[best][0]}
                | {"answer": answers[best], "program": nodes(tuple(drafts[best][1]))}
            )
    return questions


def _forms(program: list[str]) -> tuple[str, str]:
    """Return two keys under which a program's answers are balanced.

    The first is what its wording gives away, such as how narrow its sets are. The second is just
    what it asks for.
    """
    return _NOT_TELLING.sub("", " ".join(program)), program[0]


def _excess(
    answer_counts: dict[str, Counter[Any]], forms: tuple[str, str], answer: str | None
) -> float:
    """Return how much more often than others this answer has been given to such questions."""
    exact, rough = (answer_counts.get(form) or Counter() for form in forms)
    return sum(
        weight * (counts[answer] - counts.total() / max(len(counts), 2))
        for weight, counts in [(1, exact), (0.02, rough)]
    )


def _graphs(scenes: list[Any], world: World) -> Scenes:
    shape = len(scenes), max(len(scene["objects"]) for scene in scenes)
    attributes, ground = np.full((*shape, len(world.attributes)), -1), np.zeros((*shape, 2))
    for row, scene in enumerate(scenes):
        for place, thing in enumerate(scene["objects"]):
            attributes[row, place] = [
                world.number_of(name, thing[name]) for name in world.attributes
            ]
            ground[row, place] = thing["3d_coords"][:2]
    return Scenes.placed(attributes, ground, 0.2, world)


class _Asker:
    """Builds each question around objects of the scene, so that its program is valid."""

    def __init__(self, world: World, scene: dict[str, Any], draw: random.Random) -> None:
        self.attributes = world.attributes
        self.objects, self.related, self.draw = scene["objects"], scene["relationships"], draw
        self.all = range(len(self.objects))

    def question(self, kind: str, attribute: str, hops: int) -> Phrase:
        """Make a question of this kind, with fewer hops if need be, and at worst a count.

        `kind` names one of the methods below, which raise `LookupError` when an attempt fails.
        """
        for attempt in range(20 * hops + 40):
            try:
                return getattr(self, kind)(attribute, max(hops - attempt // 20, 0))
            except LookupError:
                continue
        return self.count(attribute, 0)

    def count(self, attribute: str, hops: int) -> Phrase:
        """Ask how many objects fit a description, or either of two."""
        if self.draw.random() < 0.15:
            (one, first), (other, second) = self.some(hops), self.some(0)
            question = f"How many things are either {one} or {other}?"
            return question, ["count", "union", *first, *second]
        words, program = self.some(hops, verb=True)
        opening = self.draw.choice(["How many", "What number of"])
        return f"{opening} {words}{'' if hops else ' are there'}?", ["count", *program]

    def exist(self, attribute: str, hops: int) -> Phrase:
        """Ask whether any object fits a description."""
        plural = self.draw.random() < 0.5
        words, program = self.some(hops, plural)
        if plural:
            opening = "Are there any"
        elif words[0] == "o":
            opening = "Is there an"
        else:
            opening = "Is there a"
        return f"{opening} {words}?", ["exist", *program]

    def compare_number(self, attribute: str, hops: int) -> Phrase:
        """Ask how the sizes of two sets of objects compare."""
        function = self.draw.choice(list(_COMPARISONS))
        (one, first), (other, second) = self.draw.sample([self.some(hops), self.some(0)], 2)
        if first == second:
            raise LookupError
        program = [function, "count", *first, "count", *second]
        return _COMPARISONS[function].format(one, other), program

    def query_attribute(self, attribute: str, hops: int) -> Phrase:
        """Ask for an attribute of one object."""
        words, program = self.the(self.draw.choice(self.all), hops, attribute)
        form = self.draw.choice(["What {} is {}?", "What is the {} of {}?"])
        return form.format(attribute, words), [f"query_{attribute}", *program]

    def compare_attribute(self, attribute: str, hops: int) -> Phrase:
        """Ask whether two objects have the same value of an attribute."""
        pair = zip(self.draw.sample(self.all, 2), self.draw.sample([hops, 0], 2), strict=True)
        (one, first), (other, second) = (self.the(target, n, attribute) for target, n in pair)
        form = self.draw.choice(["Is {0} the same {2} as {1}?", "Do {} and {} have the same {}?"])
        query = f"query_{attribute}"
        program = [f"equal_{attribute}", query, *first, query, *second]
        return form.format(one, other, attribute), program

    def the(self, target: int, hops: int, secret: str = "") -> Phrase:
        """Single out an object, with no needless hop and without naming the attribute `secret`."""
        among, tail, source = self.around(target, hops, secret)
        names = [name for name in self.attributes if name != secret]
        self.draw.shuffle(names)
        for size in range(0 if hops else 1, len(names) + 1):
            values = {name: self.objects[target][name] for name in names[:size]}
            like = {n for n in self.all if values.items() <= self.objects[n].items()}
            if like & among == {target} and (len(like) > 1 or not hops):
                words, filters = self.described(values, plural=False)
                clause = tail.format("that is", "that has")
                return f"the {words}{clause}", ["unique", *filters, *source]
        raise LookupError

    def some(self, hops: int, plural: bool = True, verb: bool = False) -> Phrase:
        """Describe a random set of objects, which may be empty.

        With `verb`, a relation reads "are left of" instead of "that are left of".
        """
        target = self.draw.choice(self.all)
        _, tail, source = self.around(target, hops, "")
        if hops > 1 and source[0].startswith("relate") and self.draw.random() < 0.3:
            (_, one, first), (_, other, second) = (self.around(target, 1, "") for _ in range(2))
            if first != second and all(
                program[0].startswith("relate") for program in (first, second)
            ):
                tail = f"{one} and{other.replace(' {0}', '')}"
                source = ["intersect", *first, *second]
        model = self.objects[self.draw.choice(self.all)]
        filter_count = self.draw.choice([1, 1, 2, 0] if hops else [1, 1, 2])
        names = self.draw.sample(list(self.attributes), filter_count)
        values = {
            name: model[name]
            if self.draw.random() < 0.6
            else self.draw.choice(self.attributes[name])
            for name in names
            if f"same_{name}" != source[0]
        }
        words, filters = self.described(values, plural)
        verbs = ("are", "have") if plural else ("is", "has")
        return words + tail.format(*(v if verb else f"that {v}" for v in verbs)), filters + source

    def around(self, target: int, hops: int, secret: str) -> tuple[set[int], str, list[str]]:
        """Describe a set that holds the target, by its relation to another object if `hops`.

        Returns:
            The set's objects; its words, with format fields for "is" and "has"; and its program.
        """
        if not hops:
            return set(self.all), "", ["scene"]
        anchor = self.draw.choice([n for n in self.all if n != target])
        if self.draw.random() < 0.25:
            anchor_object = self.objects[anchor]
            shared = [
                n
                for n in self.attributes
                if anchor_object[n] == self.objects[target][n] and n != secret
            ]
            name = self.draw.choice(shared)  # an IndexError if there is none
            words, program = self.the(anchor, hops - 1, name)
            among = {n for n in self.all if self.objects[n][name] == anchor_object[name]} - {anchor}
            return among, f" {{1}} the same {name} as {words}", [f"same_{name}", *program]
        relation = self.draw.choice([r for r in RELATIONS if target in self.related[r][anchor]])
        words, program = self.the(anchor, hops - 1)
        tail = f" {{0}} {_PLACES[relation]} {words}"
        return set(self.related[relation][anchor]), tail, [f"relate[{relation}]", *program]

    def described(self, values: dict[str, str], plural: bool) -> Phrase:
        """Return a noun phrase for these attribute values, and the filters that select them."""
        named = [name for name in self.attributes if name in values]
        words = [
            self.draw.choice([v, *CLEVR_SYNONYMS.get(v, ())])
            for v in map(values.__getitem__, named)
        ]
        if list(self.attributes)[-1] not in values:
            words.append(self.draw.choice(["thing", "object"]))
        filters = [f"filter_{name}[{values[name]}]" for name in reversed(named)]
        suffix = "s" if plural else ""
        return " ".join(words) + suffix, filters
