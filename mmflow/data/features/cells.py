"""Numbers and categories from a table's own columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record, VectorFeature
from mmflow.data.features.text import hash_terms
from mmflow.data.tables.table import as_text


class Numbers(VectorFeature):
    """A row's numeric columns, as float32 of shape (columns,), with NaN for a gap."""

    names: list[str] = []  # of the columns, which are known once the table has been read

    def compute(self, example: Example) -> np.ndarray:
        try:
            values = np.asarray(example.media["numbers"], np.float32).ravel()
        except (TypeError, ValueError) as error:
            raise BadMedia(f"holds something other than numbers ({error})") from None
        _require_one_each(self.names, len(values))
        return values


class Categories(Feature):
    """A hash of each column's value, shape (filled columns,). Letter case does not matter."""

    names: list[str] = []

    def columns(self) -> dict[str, Any]:
        return {"categories": pa.large_list(pa.uint64())}

    def terms(self, values: Any) -> list[str]:
        """Return a term such as `site=oslo` for each column that has a value."""
        values = [values] if isinstance(values, str) else list(values)
        _require_one_each(self.names, len(values))
        names = self.names or map(str, range(len(values)))
        texts = ((as_text(value) or "").strip().casefold() for value in values)
        pairs = zip(names, texts, strict=True)
        # A column of whole numbers is often saved with 1.0 for 1.
        return [f"{name}={text.removesuffix('.0')}" for name, text in pairs if text]

    def extract(self, example: Example) -> Record:
        return {"categories": hash_terms(self.terms(example.media["categories"]))}


def _require_one_each(names: list[str], count: int) -> None:
    if names and count != len(names):
        raise BadMedia(f"has {count} values. Give one for each of {', '.join(names)}")
