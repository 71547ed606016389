"""Detected objects: where they stand, what they are, and how they compare with the truth."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mmflow.data.clevr.scenes import Scenes
from mmflow.data.clevr.world import World

NEAR = 0.05  # of the image's width and height: how far a found centre may lie from the true one
_BOX = np.array([-0.06, -0.09, 0.06, 0.09])  # for drawing; CLEVR has no boxes to learn from


@dataclass(frozen=True)
class Objects:
    """Each array is (images, objects, ...), with the surest object first."""

    real: np.ndarray
    centres: np.ndarray  # across and down, as shares of the image
    probabilities: np.ndarray  # of a world's values; empty if the detector learned no attributes
    features: np.ndarray

    def trimmed(self) -> Self:
        """The same without the places that no image fills."""
        most = max(self.real.sum(axis=1).max(), 1)
        return type(self)(*(getattr(self, field.name)[:, :most] for field in fields(self)))

    def at_least_one(self) -> np.ndarray:
        """`real`, except that an image in which nothing is found keeps its likeliest place."""
        return self.real | (np.arange(self.real.shape[1]) == 0)

    def boxes(self) -> np.ndarray:
        """(images, objects, 4): a box of one size around each centre."""
        return (np.tile(self.centres, 2) + _BOX).astype(np.float32)

    def attributes(self, world: World) -> np.ndarray:
        """(images, objects, attributes): each likeliest value's place among the world's, or -1."""
        columns = [
            np.where(number == world.owners, self.probabilities, -1).argmax(-1)
            for number in range(len(world.attributes))
        ]
        return np.where(self.real[..., None], np.stack(columns, axis=-1), -1)

    def scenes(self, world: World, ground: Any) -> Scenes:
        """CLEVR's objects stand at least 0.4 apart, so its margin would only add to our error."""
        attributes = self.attributes(world)
        places = _terms(self.centres, attributes, world) @ ground
        return Scenes.placed(attributes, places, 0, world)

    def listed(self, image: int, world: World, ground: Any = None) -> list[dict[str, Any]]:
        """As JSON."""
        present = type(self)(
            *(getattr(self, f.name)[image, self.real[image]] for f in fields(self))
        )
        objects = [{"centre": centre} for centre in present.centres.astype(float).round(4).tolist()]
        for number, values in enumerate(
            present.attributes(world) if self.probabilities.shape[2] else ()
        ):
            objects[number] |= world.described(values)
            if ground is not None:
                place = _terms(present.centres[number], values, world) @ ground
                objects[number]["ground"] = place.round(2).tolist()
        return objects


def _terms(centres: np.ndarray, attributes: np.ndarray, world: World) -> np.ndarray:
    """Perspective is nearly a quadratic. A large object's centre is higher above the floor."""
    x, y = np.moveaxis(centres - 0.5, -1, 0)
    large = (attributes == world.number_of("size", "large")).any(axis=-1)
    terms = [np.ones_like(x), x, y, x * y, y * y, x * y * y, y**3, large, large * x, large * y]
    return np.stack(terms, axis=-1).astype(float)


def fit_ground(
    centres: np.ndarray, attributes: np.ndarray, ground: np.ndarray, world: World
) -> np.ndarray:
    """The least-squares map from a centre in the image to a place on the floor."""
    return np.linalg.lstsq(_terms(centres, attributes, world), ground.astype(float))[0]


def pair_up(found: np.ndarray, true: np.ndarray, fits: Any = True) -> tuple[np.ndarray, np.ndarray]:
    """Places among the found and the true centres of as many near pairs as there can be."""
    from scipy.optimize import linear_sum_assignment

    distances = np.linalg.norm(found.reshape(-1, 1, 2) - true, axis=2)
    near = (distances <= NEAR) & fits
    rows, columns = linear_sum_assignment(np.where(near, distances, 1e3))
    paired = near[rows, columns]
    return rows[paired], columns[paired]


def count_matches(
    found: list[dict[str, Any]], centres: np.ndarray, attributes: np.ndarray | None, world: World
) -> int:
    """Return how many found objects lie near a true one, and have its attributes if given."""
    fits: Any = True
    if attributes is not None:
        values = [
            [world.number_of(name, thing[name]) for name in world.attributes] for thing in found
        ]
        fits = (np.array(values).reshape(-1, 1, len(world.attributes)) == attributes).all(axis=2)
    return len(pair_up(np.array([thing["centre"] for thing in found]), centres, fits)[0])
