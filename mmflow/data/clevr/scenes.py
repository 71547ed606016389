"""Scene graphs as padded arrays, and as the bit sets that the executor works on."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError
from mmflow.data.clevr.programs import ATTRIBUTES, VALUES
from mmflow.data.questions import RELATIONS
from mmflow.data.shards import Dataset

MOST_OBJECTS = 63  # a set of objects is one integer


@dataclass(frozen=True)
class Scenes:
    """A batch of scene graphs. A set of objects is an integer, with bit i for object i."""

    attributes: np.ndarray  # (scenes, objects, 4) int8 places in VALUES; -1 beyond the last object
    having: np.ndarray  # (scenes, 16): the objects with each of VALUES, then all objects
    related: np.ndarray  # (scenes, objects, 8): those in each of RELATIONS, then alike by attribute

    @classmethod
    def of(cls, attributes: np.ndarray, related: np.ndarray) -> Self:
        """Build scene graphs from the objects' attributes and their spatial relations.

        Args:
            attributes: (scenes, objects, 4), indices into VALUES, and -1 for padding.
            related: (scenes, objects, 4), the bit set of the objects that stand in each of
                RELATIONS to each object.
        """
        real, bits = attributes[..., 0] >= 0, 1 << np.arange(attributes.shape[1])
        members = [(attributes == value).any(axis=2) for value in range(len(VALUES))]
        having = np.stack([mask @ bits for mask in (*members, real)], axis=1)
        same = having[np.arange(len(having))[:, None, None], attributes] & ~bits[:, None]
        related = np.concatenate([related, same], axis=2) & having[:, -1:, None]
        return cls(attributes.astype(np.int8), having, related)

    @classmethod
    def placed(cls, attributes: np.ndarray, ground: np.ndarray, margin: float) -> Self:
        """Build scene graphs, and derive their spatial relations from the objects' positions.

        Args:
            attributes: As for `of`.
            ground: (scenes, objects, 2), how far to the right and how far back each object stands.
            margin: The distance that two objects must exceed along an axis to be related on it.
        """
        right, behind = np.moveaxis(ground[:, None] - ground[:, :, None], -1, 0)
        beyond = np.stack([-right, right, -behind, behind], axis=2) > margin
        return cls.of(attributes, beyond @ (1 << np.arange(attributes.shape[1])))


class Annotations:
    """A `scenes` table. Each array is (scenes, objects, ...), and is made when it is first used."""

    def __init__(self, scenes: Dataset) -> None:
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
        """Each object's attributes as indices into VALUES, (scenes, objects, 4). Padding is -1."""
        columns = []
        for name, values in ATTRIBUTES.items():
            given = self._objects.field(name)
            indices = pc.index_in(given, pa.array(values))
            if indices.null_count:
                raise MmflowError(
                    f"A scene has the {name} {given.filter(indices.is_null())[0].as_py()!r}. "
                    f"Scenes use CLEVR's: {', '.join(values)}."
                )
            columns.append(indices.to_numpy() + VALUES.index(values[0]))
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
        return Scenes.of(self.attributes, self._padded(related.T))


def _triples(points: pa.Array) -> np.ndarray:
    return points.flatten().to_numpy(zero_copy_only=False).reshape(-1, 3)


@functools.lru_cache(4)
def annotations_of(scenes: Dataset) -> Annotations:
    """Return the annotations of a `scenes` table. The result is cached."""
    return Annotations(scenes)
