"""Questions about images, and scene graphs: what a reader yields, and their typed columns.

A question is a row of a dataset. Its image and its scene are rows of the side tables `images` and
`scenes`, whose `id` is the question's `image_id`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mmflow.data.example import Split

SIDE_KEYS = {"images": "image_id", "scenes": "image_id"}  # the table with the features comes first
POINTS = ("3d_coords", "pixel_coords")  # an object's keys beside its attributes
RELATIONS = ("left", "right", "front", "behind")
CLEVR_TYPES = ("count", "exist", "compare_number", "query_attribute", "compare_attribute")

_NODE = pa.struct(
    {"function": pa.string(), "inputs": pa.list_(pa.int16()), "value_inputs": pa.list_(pa.string())}
)
_POINT = pa.list_(pa.float32(), 3)
QUESTION_COLUMNS = {
    "image_id": pa.large_string(),
    "question_type": pa.large_string(),
    "answers": pa.large_list(pa.large_string()),
    "program": pa.large_list(_NODE),
}


def scene_columns(attributes: Sequence[str]) -> dict[str, pa.DataType]:
    """Return the keys of a scene in CLEVR's form, whose objects have these attributes."""
    thing = pa.struct(dict.fromkeys(attributes, pa.string()) | dict.fromkeys(POINTS, _POINT))
    return {
        "id": pa.large_string(),
        "objects": pa.large_list(thing),
        "directions": pa.struct(dict.fromkeys(RELATIONS, _POINT)),
        "relationships": pa.struct(dict.fromkeys(RELATIONS, pa.list_(pa.list_(pa.int16())))),
    }


@dataclass(slots=True)
class Question:
    """One question about an image, as a reader lists it."""

    id: str
    image_id: str  # the `id` of the reader's example that holds the image
    text: str
    label: str | None = None  # the answer; None where it is withheld
    split: Split | None = None
    group: str | None = None  # by default, the image
    question_type: str | None = None
    answers: list[str] | None = None  # of several people
    program: list[dict[str, Any]] | None = None  # nodes, each after those that it takes
    subset: str | None = None  # the corpus's name for its split
    metadata: dict[str, str | None] | None = None
