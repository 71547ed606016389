"""Which concepts a model has: those of its settings, or else those of its dataset."""

from typing import Annotated, Any

import pydantic

from mmflow.core.settings import Settings
from mmflow.data.clevr.scenes import world_of
from mmflow.data.clevr.world import CLEVR, World, world_with
from mmflow.data.shards import Dataset
from mmflow.training.model import Facts

_Values = Annotated[list[str], pydantic.Field(min_length=1)]


class ConceptSettings(Settings):
    """The key of a model that names what objects are like."""

    concepts: dict[str, _Values] | None = None  # each attribute's values


def survey_concepts(config: Any, data: Dataset) -> Facts:
    """Return the `concepts`, as pairs of an attribute and its values."""
    attributes = config.concepts or world_of(data).attributes
    return {"concepts": [[name, list(values)] for name, values in attributes.items()]}


def world_in(facts: Facts) -> World:
    """Return the world in a model's facts. A model of format 1 has CLEVR's."""
    return world_with(dict(facts["concepts"])) if "concepts" in facts else CLEVR
