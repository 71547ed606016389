"""A hash of each row of a dataset, by which a fit is known to have had the same examples."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from mmflow.core.files import save_array
from mmflow.data.shards import Arrays, Dataset, Rows, holds_arrays, read_shard
from mmflow.evaluation.units import hashes

_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it mixes a hash, and loses none of it


class RowHashes:
    """Hashes of a dataset's rows, over every column and each row's partners in side tables.

    Args:
        data: The dataset.
        folder: Its shards.
        cache: A folder in which each shard's hashes are kept, so that it is read only once.
    """

    def __init__(self, data: Dataset, folder: Path, cache: Path) -> None:
        by_table: dict[str, list[np.ndarray]] = {}
        for shard in data.manifest["shards"]:
            shard_hashes = _cached(folder / shard["file"], cache / f"{shard['hash']}.npy")
            by_table.setdefault(shard["file"].rpartition("/")[0], []).append(shard_hashes)
        self._hashes = np.concatenate(by_table[""])
        for side in sorted(data.sides):
            # A row without a partner has the number -1, which takes the last item.
            side_hashes = np.concatenate([*by_table[side], np.zeros(1, np.uint64)])
            self._hashes = self._hashes * _ODD + side_hashes[data.rows_in(side)]
        self._hashes = self._hashes * _ODD + data.weights(np.arange(len(data))).view(np.uint64)

    def digest(self, rows: Rows) -> str:
        """Return one hash of these rows in this order, wherever in the dataset they stand."""
        return xxhash.xxh3_128_hexdigest(self._hashes[rows].tobytes())


def _cached(shard: Path, file: Path) -> np.ndarray:
    with suppress(OSError, ValueError, EOFError):
        return np.load(file)
    batch = read_shard(shard)
    row_hashes = np.zeros(len(batch), np.uint64)
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        # An empty cell adds nothing, so a column that only some shards have makes no difference.
        if column.null_count < len(column):
            is_filled = column.is_valid().to_numpy(zero_copy_only=False)
            row_hashes += _cell_hashes(column, xxhash.xxh3_64_intdigest(name.encode())) * is_filled
    save_array(file, row_hashes)
    return row_hashes


def _cell_hashes(column: pa.Array, seed: int) -> np.ndarray:
    if holds_arrays(column.type) and not column.values.null_count:
        arrays = Arrays([column])
        cells = (xxhash.xxh3_64_intdigest(arrays[row].data, seed) for row in range(len(column)))
        return np.fromiter(cells, np.uint64, len(column))
    if pa.types.is_large_string(column.type):
        return hashes(column.fill_null("").to_pylist(), seed)
    return hashes(map(ascii, column.to_pylist()), seed)
