"""Converting what `predict` is given into the example that a reader would have listed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_text
from mmflow.core.machine import expanded
from mmflow.data.events import frames_in, read_events
from mmflow.data.example import IN_CELLS, SUFFIXES, BadMedia, Example
from mmflow.data.features import Feature
from mmflow.data.tables.table import TEXT, Table, as_list, as_text, column_key


def is_name(source: Any) -> bool:
    """Return whether a value is a string or a path, and so could name a file."""
    return isinstance(source, str | os.PathLike)


def column_names(feature: Feature) -> list[str]:
    """Return the table columns of an input of numbers or categories. Other inputs have none."""
    return getattr(feature, "names", []) if feature.modality in IN_CELLS else []


def sources_in(given: Mapping[str, Any], features: Mapping[str, Feature]) -> dict[str, Any]:
    """Pick each input's value out of a mapping that the user gave.

    Args:
        given: Values by input name. Numbers and categories can also be given by column name.
        features: Each input's feature, by the input's name.

    Returns:
        The value of each input that is present. An input given by its columns becomes a dict.
    """
    cells, sources = {column_key(str(key)): value for key, value in given.items()}, {}
    for name, feature in features.items():
        columns = column_names(feature)
        if name in given and name not in columns:
            sources[name] = given[name]
        elif not cells.keys().isdisjoint(columns):
            sources[name] = {column: cells[column] for column in columns if column in cells}
    return {name: source for name, source in sources.items() if source is not None}


def add_input(example: Example, name: str, feature: Feature, source: Any) -> None:
    """Put one input into an example, in place. Raises `BadMedia` if it has the wrong form.

    An input that is a file also sets the example's id, and a video sets its events.
    """
    modality = feature.modality
    if modality == "text":
        text = source if isinstance(source, str) else read_text(_file(example, source, modality))
        if name == "text":
            example.text = text.strip()
        else:
            example.media[name] = text.strip()
    elif modality in IN_CELLS:
        cells = _cells(source, column_names(feature))
        example.media[name] = _numbers(cells) if modality == "numbers" else tuple(cells)
    elif not is_name(source) or (modality == "array" and str(source).startswith("[")):
        if modality not in ("image", "series", "array"):
            raise BadMedia("must be a file's path")
        example.media[name] = _array(source)
    elif modality == "video" and (path := expanded(source).absolute()).exists():
        example.id, example.events = path.stem, read_events(path)
        example.media[name] = frames_in(path) or path
    else:
        example.media[name] = _file(example, source, modality)


def takes_file(feature: Feature, file: Path) -> bool:
    """Return whether a file's suffix belongs to the feature's modality."""
    return file.suffix.lower() in SUFFIXES.get(feature.modality, ())


def _file(example: Example, source: Any, modality: str) -> Path:
    if not is_name(source) or not (path := expanded(source)).is_file():
        fix = ", or pass text as text" if modality == "text" else ""
        raise BadMedia(f"is not a file. Check the path{fix}")
    example.id = path.stem
    return path


def _array(source: Any) -> np.ndarray:
    try:
        return np.asarray(as_list(source) if isinstance(source, str) else source)
    except ValueError as error:
        raise BadMedia(f"is no array ({error})") from None


def _cells(source: Any, columns: list[str]) -> list[Any]:
    """Return a value for each column, from a mapping, a list or comma-separated text."""
    if isinstance(source, Mapping):
        cells = {column_key(str(key)): value for key, value in source.items()}
        if absent := [column for column in columns if column not in cells]:
            raise BadMedia(f"lacks {', '.join(absent[:5])}. Give each column, if only as a gap")
        return [cells[column] for column in columns]
    if isinstance(source, str):
        if len(columns) == 1:
            return [source]
        return as_list(source) or source.split(",")
    return np.asarray(source, object).ravel().tolist()


def _numbers(cells: list[Any]) -> np.ndarray:
    """Parse numbers as in a table, so that a gap or a decimal comma means the same in both."""
    texts = pa.table({"numbers": pa.array(list(map(as_text, cells)), TEXT)})
    try:
        return Table(Path(), texts, np.arange(len(cells))).numbers("numbers")
    except MmflowError:
        raise BadMedia("holds something other than numbers. Write them with points") from None
