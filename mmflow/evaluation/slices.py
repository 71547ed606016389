"""Parts of a dataset that have one value in a column of the corpus's table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.shards import METADATA, Dataset, Rows
from mmflow.data.tables import column_key

MAX_SLICES = 1_000  # of one column
_LISTED = ("group", "label", "split", "subset", "text", "channel", "anomaly")


def column_values(data: Dataset, name: str) -> pa.Array:
    """Return each row's value in a column as text, or null where it is empty.

    Args:
        data: The dataset.
        name: A column of the corpus's table, or a role such as `group`.
    """
    columns = {role: role for role in _LISTED if data.has(role).any()}
    for column, uses in data.manifest.get("columns", {}).items():
        for role in set(uses.split(" and ")).intersection(columns):
            columns[column] = "subset" if role == "split" else role
    columns |= {field: METADATA + field for field in data.metadata}
    if (key := column_key(name)) not in columns:
        raise MmflowError(f"the dataset has no column {name!r}. {suggest(key, columns)}")
    values = data.table[columns[key]].combine_chunks().cast(pa.large_string())
    return pc.if_else(pc.equal(values, ""), None, values)


def slices_of(data: Dataset, name: str, rows: Rows) -> dict[str, np.ndarray]:
    """Return, for each value in the column `name`, the positions within `rows` that have it.

    Numbers come first in numeric order, then other text. Rows without a value come last, under "".
    """
    encoded = column_values(data, name).take(rows).fill_null("").dictionary_encode()
    values, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    if len(values) > MAX_SLICES:
        raise MmflowError(
            f"{name} has {len(values):,} different values, and the limit is {MAX_SLICES:,}. "
            "Add a column that bins them."
        )
    positions = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    by_value = dict(zip(values, positions, strict=True))
    return {value: by_value[value] for value in sorted(values, key=_sort_key)}


def named_sets_of(data: Dataset, rows: Rows) -> dict[str, np.ndarray]:
    """Return `slices_of` the corpus's named subsets, such as test-clean.

    The result is empty if the rows have fewer than two subsets, or `MAX_SLICES` or more.
    """
    if not 1 < pc.count_distinct(data.table["subset"].take(rows)).as_py() < MAX_SLICES:
        return {}
    return slices_of(data, "subset", rows)


def _sort_key(value: str) -> tuple[bool, float, str]:
    is_number = value.removeprefix("-").replace(".", "", 1).isdecimal()
    return not value, float(value) if is_number else np.inf, value
