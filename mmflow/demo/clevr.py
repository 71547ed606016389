"""Scenes of solids with questions about them, in CLEVR's own layout."""

import json
import random
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pydantic
from pydantic import PositiveInt

from mmflow.data.clevr.world import CLEVR
from mmflow.data.questions import RELATIONS
from mmflow.demo import Generator
from mmflow.demo.clevr_questions import ask
from mmflow.demo.clevr_render import Camera, radius_of
from mmflow.demo.toys import TOYS

_WORLDS = {"clevr": CLEVR, "toys": TOYS}
_DIRECTIONS = dict(zip(RELATIONS, ([-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]), strict=True))
_MARGIN = 0.4  # between any two objects along each direction, as in CLEVR


class ClevrCorpus(Generator):
    """Generates images, scene graphs and questions for a training and a validation split."""

    world: Literal["clevr", "toys"] = "clevr"  # toys have other attributes
    scenes: int = pydantic.Field(1_000, ge=2)  # a fifth of them are the validation split
    objects: tuple[PositiveInt, PositiveInt] = (3, 5)  # the fewest and the most in a scene
    questions: PositiveInt = 10  # about each scene
    hops: int = pydantic.Field(1, ge=0, le=3)  # the most relations that a question follows
    width: int = pydantic.Field(96, ge=48, le=960)  # of an image, whose height is two thirds

    @pydantic.model_validator(mode="after")
    def _objects_fit(self) -> Self:
        if not 2 <= self.objects[0] <= self.objects[1] <= 10:
            raise ValueError("`objects` is the fewest and the most, from 2 to 10, as in [3, 5].")
        return self

    def write(self, folder: Path) -> None:
        rng = random.Random(self.seed)
        camera = Camera(self.width, reach=1.3 * max(self.objects[1], 4) ** 0.5)
        held_out = max(self.scenes // 5, 1)
        for split, count in ("train", self.scenes - held_out), ("val", held_out):
            images = folder / "images" / split
            images.mkdir(parents=True)
            scenes = [self._scene(rng, camera, split, number) for number in range(count)]
            for scene in scenes:
                image = camera.render(scene["objects"], rng)
                image.save(images / scene["image_filename"], compress_level=1)
            questions = ask(_WORLDS[self.world], scenes, self.questions, self.hops, rng)
            for name, items in ("scenes", scenes), ("questions", questions):
                (folder / name).mkdir(exist_ok=True)
                text = json.dumps({"info": {"split": split}, name: items})
                (folder / name / f"CLEVR_{split}_{name}.json").write_text(text)

    def _scene(self, rng: random.Random, camera: Camera, split: str, number: int) -> dict[str, Any]:
        count, objects = rng.randint(*self.objects), list[dict[str, Any]]()
        while len(objects) < count:
            thing: dict[str, Any] = {
                name: rng.choice(values) for name, values in _WORLDS[self.world].attributes.items()
            }
            place = [round(rng.uniform(-camera.reach, camera.reach), 3) for _ in range(2)]
            thing["3d_coords"] = [*place, radius_of(thing)]
            if all(_apart(thing, other) for other in objects):
                objects.append(thing | {"pixel_coords": camera.project(thing["3d_coords"])})
            elif rng.random() < 0.01:  # there may be no room left
                objects.clear()
        coordinates = np.array([thing["3d_coords"] for thing in objects])
        along = coordinates @ np.transpose(list(_DIRECTIONS.values()))
        return {
            "image_index": number,
            "image_filename": f"CLEVR_{split}_{number:06}.png",
            "split": split,
            "objects": objects,
            "directions": _DIRECTIONS,
            "relationships": {
                relation: [np.flatnonzero(positions - place > 0.2).tolist() for place in positions]
                for relation, positions in zip(RELATIONS, along.T, strict=True)
            },
        }


def _apart(one: dict[str, Any], other: dict[str, Any]) -> bool:
    (x, y, radius), (u, v, other_radius) = one["3d_coords"], other["3d_coords"]
    touching = (x - u) ** 2 + (y - v) ** 2 < (radius + other_radius + 0.4) ** 2
    return not touching and min(abs(x - u), abs(y - v)) > _MARGIN
