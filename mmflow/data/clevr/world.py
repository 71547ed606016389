"""A world: the attributes that its objects have, and the programs and answers that follow."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.data.clevr.grammar import Grammar
from mmflow.data.questions import RELATIONS

MOST_OBJECTS = 63  # a set of objects is one integer
_MOST_VALUES = 1_000
_COMPARISONS = ("equal_integer", "less_than", "greater_than")


class World:
    """The concepts of some scenes. Build one with `world_with`, which shares equal ones.

    Attributes:
        attributes: Each attribute's values, such as {"color": ("red", "blue")}.
        values: Those of all attributes, in a row.
        owners: (values,), the number of each one's attribute.
        grammar: CLEVR's functions for these attributes. A token is a function with its argument.
        is_filter: (tokens,), true for those that filter a set by a value.
        answers: All that a program can give: the values, no, yes, and the counts from 0.
    """

    def __init__(self, attributes: Mapping[str, tuple[str, ...]]) -> None:
        self.attributes = dict(attributes)
        self.values = [value for values in attributes.values() for value in values]
        if len(self.values) > _MOST_VALUES:
            name = max(attributes, key=lambda name: len(attributes[name]))
            raise MmflowError(
                f"The objects' attribute {name} has {len(attributes[name]):,} values, and all "
                f"attributes together can have {_MOST_VALUES:,}. Take it out of the scenes, or "
                "list the other attributes under `concepts`."
            )
        self.owners = np.repeat(range(len(attributes)), list(map(len, attributes.values())))
        self.grammar = _grammar(attributes)
        self.is_filter = np.array([name.startswith("filter_") for name in self.grammar.names])
        self.answers = [*self.values, "no", "yes", *map(str, range(MOST_OBJECTS + 1))]

    def number_of(self, attribute: str, value: str) -> int | None:
        """Return the place of an attribute's value in `values`, or None if it has no such value."""
        if value not in self.attributes.get(attribute, ()):
            return None
        first = np.searchsorted(self.owners, list(self.attributes).index(attribute))
        return int(first) + self.attributes[attribute].index(value)

    def described(self, numbers: Sequence[int]) -> dict[str, str]:
        """Return an object's attributes by name, given their places in `values`."""
        return dict(zip(self.attributes, (self.values[n] for n in numbers), strict=True))


def world_with(attributes: Mapping[str, Sequence[str]]) -> World:
    """Return the world whose attributes have these values."""
    return _world(tuple((name, tuple(values)) for name, values in attributes.items()))


@functools.cache
def _world(attributes: tuple[tuple[str, tuple[str, ...]], ...]) -> World:
    return World(dict(attributes))


def _grammar(attributes: Mapping[str, Sequence[str]]) -> Grammar:
    kinds = {name: f"value of {name}" for name in attributes}  # as types
    signatures = {
        "scene": ("set",),
        **{f"filter_{a}[{v}]": ("set", "set") for a, values in attributes.items() for v in values},
        "unique": ("object", "set"),
        **{f"relate[{relation}]": ("set", "object") for relation in RELATIONS},
        **{f"same_{name}": ("set", "object") for name in attributes},
        **dict.fromkeys(["union", "intersect"], ("set", "set", "set")),
        "count": ("integer", "set"),
        "exist": ("boolean", "set"),
        **{f"query_{name}": (kind, "object") for name, kind in kinds.items()},
        **{f"equal_{name}": ("boolean", kind, kind) for name, kind in kinds.items()},
        **dict.fromkeys(_COMPARISONS, ("boolean", "integer", "integer")),
    }
    return Grammar(signatures, answers=["integer", "boolean", *kinds.values()])


CLEVR = world_with(
    {
        "size": ("small", "large"),
        "color": ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
        "material": ("rubber", "metal"),
        "shape": ("cube", "sphere", "cylinder"),
    }
)
# The other words that CLEVR's questions have for an attribute's value.
CLEVR_SYNONYMS = {
    "small": ("tiny",),
    "large": ("big",),
    "rubber": ("matte",),
    "metal": ("metallic", "shiny"),
    "cube": ("block",),
    "sphere": ("ball",),
}
