"""A series of numbers, as it is."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.core.files import read_text
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record


class Values(Feature):
    """A series as float32 of shape (steps,). NaN at the end is padding, and is dropped."""

    def columns(self) -> dict[str, Any]:
        return {"series": pa.large_list(pa.float32())}

    def extract(self, example: Example) -> Record:
        source = example.media["series"]
        if isinstance(source, Path):
            source = parse_numbers(read_text(source))
        values = np.asarray(source, np.float32).ravel()
        values = values[: np.flatnonzero(~np.isnan(values)).max(initial=-1) + 1]
        if not len(values) or not np.isfinite(values).all():
            raise BadMedia("is empty, or has gaps or infinite values. Fill them in")
        return {"series": values}


def parse_numbers(text: str) -> np.ndarray:
    """Parse a list of numbers to float32, or raise `BadMedia`.

    They can be separated by white space, semicolons or commas, but not by a mixture.
    """
    text = text.strip().strip(",;")
    parts = text.split(";") if ";" in text else text.split()
    if "," in text and all(part.endswith(",") for part in parts[:-1]):
        parts = text.split(",")
    try:
        return np.fromiter(map(float, parts or [""]), np.float32)
    except ValueError as error:
        raise BadMedia(f"is not a list of numbers with decimal points ({error})") from None
