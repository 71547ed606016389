"""Scene graphs as padded arrays, and as the bit sets that the executor works on."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.data.clevr.world import CLEVR, MOST_OBJECTS, World, world_with
from mmflow.data.questions import POINTS, RELATIONS
from mmflow.data.shards import Dataset


@dataclass(frozen=True)
class Scenes:
    """A batch of scene graphs. A set of objects is an integer, with bit i for object i."""

    attributes: np.ndarray  # (scenes, objects, attributes): places among a world's values, or -1
    having: np.ndarray  # (scenes, values + 1): the objects with each value, then all objects
    related: (
        np.ndarray
    )  # (scenes, objects, ...): those in each of RELATIONS, then alike by attribute

    @classmethod
    def of(cls, attributes: np.ndarray, related: np.ndarray, world: World) -> Self:
        """Build scene graphs from the objects' attributes and their spatial relations.

        Args:
            attributes: (scenes, objects, attributes), places among the values, and -1 for padding.
            related: (scenes, objects, 4), the bit set of the objects that stand in each of
                RELATIONS to each object.
            world: Lists the values.
        """
        real, bits = attributes[..., 0] >= 0, 1 << np.arange(attributes.shape[1])
        members = [(attributes == value).any(axis=2) for value in range(len(world.values))]
        having = np.stack([mask @ bits for mask in (*members, real)], axis=1)
        same = having[np.arange(len(having))[:, None, None], attributes] & ~bits[:, None]
        related = np.concatenate([related, same], axis=2) & having[:, -1:, None]
        return cls(attributes.astype(np.int16), having, related)

    @classmethod
    def placed(
        cls, attributes: np.ndarray, ground: np.ndarray, margin: float, world: World
    ) -> Self:
        """Build scene graphs, and derive their spatial relations from the objects' positions.

        Args:
            attributes: As for `of`.
            ground: (scenes, objects, 2), how far to the right and how far back each object stands.
            margin: The distance that two objects must exceed along an axis to be related on it.
            world: As for `of`.
        """
        right, behind = np.moveaxis(ground[:, None] - ground[:, :, None], -1, 0)
        beyond = np.stack([-right, right, -behind, behind], axis=2) > margin
        return cls.of(attributes, beyond @ (1 << np.arange(attributes.shape[1])), world)


class Annotations:
    """A `scenes` table. Each array is (scenes, objects, ...), and is made when it is first used."""

    def __init__(self, scenes: Dataset, world: World) -> None:
        self._world = world
        self._scenes, column = scenes, scenes.table["objects"].combine_chunks()
        self._objects = column.flatten()
        self.sizes = pc.list_value_length(column).to_numpy()
        if self.sizes.max() > MOST_OBJECTS:
            name = scenes.values("id")[self.sizes.argmax()]
            raise MmflowError(f"The scene {name} has over {MOST_OBJECTS} objects. Take it out.")
        self.real = np.arange(max(self.sizes.max(), 1)) < self.sizes[:, None]

    def _padded(self, values: np.ndarray, fill: int = 0) -> np.ndarray:
        padded = np.full((*self.real.shape, *values.shape[1:]), fill, values.dtype)
        padded[self.real] = values
        return padded

    def _points(self, field: str) -> np.ndarray:
        return self._padded(_triples(self._objects.field(field)))

    @functools.cached_property
    def pixels(self) -> np.ndarray:
        """Each object's x and y in the pixels of the source image, (scenes, objects, 2)."""
        return self._points("pixel_coords")[..., :2]

    @functools.cached_property
    def ground(self) -> np.ndarray:
        """Each object's position to the camera's right and away from it, (scenes, objects, 2)."""
        directions = self._scenes.table["directions"].combine_chunks()
        axes = np.stack([_triples(directions.field(name)) for name in ("right", "behind")], axis=2)
        return self._points("3d_coords") @ axes

    @functools.cached_property
    def attributes(self) -> np.ndarray:
        """Each object's attributes as places among the world's values, or -1 for padding."""
        columns, first = [], 0
        for name, values in self._world.attributes.items():
            if name not in self._objects.type.names:
                raise MmflowError(f"The model needs each object's {name}. Add that to the scenes.")
            given = self._objects.field(name)
            indices = pc.index_in(given, pa.array(values))
            if indices.null_count:
                raise MmflowError(
                    f"A scene has the {name} {given.filter(indices.is_null())[0].as_py()!r}. "
                    f"The model knows only {', '.join(values)}. List it under `concepts`."
                )
            columns.append(indices.to_numpy() + first)
            first += len(values)
        return self._padded(np.stack(columns, axis=1), -1)

    @functools.cached_property
    def graphs(self) -> Scenes:
        """The scene graphs for the executor, with the relationships that the table stores."""
        stored = self._scenes.table["relationships"].combine_chunks()
        related = np.zeros((len(RELATIONS), len(self._objects)), np.int64)
        for sets, relation in zip(related, RELATIONS, strict=True):
            lists = stored.field(relation).flatten()  # one for each object
            bits = 1 << lists.flatten().to_numpy().astype(np.int64)
            np.bitwise_or.at(sets, pc.list_parent_indices(lists).to_numpy(), bits)
        return Scenes.of(self.attributes, self._padded(related.T), self._world)


def _triples(points: pa.Array) -> np.ndarray:
    return points.flatten().to_numpy(zero_copy_only=False).reshape(-1, 3)


@functools.lru_cache(4)
def annotations_of(scenes: Dataset, world: World) -> Annotations:
    """Return the annotations of a `scenes` table. The result is cached."""
    return Annotations(scenes, world)


def has_attributes(scenes: Dataset, world: World) -> bool:
    """Return whether the objects of a `scenes` table have all of a world's attributes."""
    return world.attributes.keys() <= set(scenes.table["objects"].type.value_type.names)


@functools.lru_cache(4)
def world_of(data: Dataset) -> World:
    """Return the world of a dataset of questions: that of its scenes, or else of its programs.

    A sample of CLEVR gets all of CLEVR's concepts, even if it lacks some.
    """
    found = _in_scenes(data.sides["scenes"]) if "scenes" in data.sides else {}
    found = found or _in_programs(data)
    known = CLEVR.attributes
    is_within = all(set(values) <= set(known.get(name, ())) for name, values in found.items())
    return CLEVR if is_within and len(found) in (0, len(known)) else world_with(found)


def _in_scenes(scenes: Dataset) -> dict[str, list[str]]:
    objects = scenes.table["objects"].combine_chunks().flatten()
    names = [name for name in objects.type.names if name not in POINTS]
    return {name: sorted(objects.field(name).unique().to_pylist()) for name in names}


def _in_programs(data: Dataset) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for nodes in (chunk.flatten() for chunk in data.table["program"].chunks):
        arguments = pc.binary_join(nodes.field("value_inputs"), ",")
        pairs = pa.table({"function": nodes.field("function"), "value": arguments})
        for pair in pairs.group_by(["function", "value"]).aggregate([]).to_pylist():
            verb, _, name = pair["function"].partition("_")
            if verb == "filter" and pair["value"]:
                found.setdefault(name, set()).add(pair["value"])
    return {name: sorted(found[name]) for name in sorted(found)}
