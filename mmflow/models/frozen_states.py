"""A cache of what the frozen layers of an encoder give, which all fits on a dataset share.

The rows are cut into pieces. Fits that start together each compute those that no other has taken.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa

from mmflow.data.shards import Dataset, Rows, read_shard, schema_of, to_batch, write_shard


class FrozenStates:
    """An array for each of some rows, memory-mapped from Arrow files.

    Args:
        folder: Holds the files. Its name must stand for all that the arrays depend on.
        rows: The rows, in the order in which they are computed.
        compute: Gives the arrays of some rows.
        announce: Is told how far it has got.
        rows_per_piece: How many are computed together, and share a file.
    """

    def __init__(
        self,
        folder: Path,
        rows: Rows,
        compute: Callable[[Rows], Sequence[np.ndarray]],
        announce: Callable[[str], None],
        rows_per_piece: int = 128,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pieces = {
            folder / f"{start:09}.arrow": rows[start : start + rows_per_piece]
            for start in range(0, len(rows), rows_per_piece)
        }
        for waits in False, True:
            for number, (file, some_rows) in enumerate(pieces.items()):
                if not file.exists():
                    announce(f"running its frozen layers, {number / len(pieces):.0%} done")
                _fill(file, some_rows, compute, waits)
        stored = Dataset([read_shard(file) for file in pieces], {})
        self._values, self._shapes = stored.arrays("values"), stored.arrays("shape")
        self._places = np.full(rows.max() + 1, -1)
        self._places[rows] = np.arange(len(rows))

    def __getitem__(self, row: int) -> np.ndarray:
        place = self._places[row]
        return self._values[place].reshape(self._shapes[place])


def _fill(
    file: Path, rows: Rows, compute: Callable[[Rows], Sequence[np.ndarray]], waits: bool
) -> None:
    """Write one piece, unless it is there, or another fit is at it and `waits` is false."""
    try:
        with filelock.FileLock(file.with_suffix(".lock"), blocking=waits):
            if file.exists():
                return
            arrays = compute(rows)
            number = pa.from_numpy_dtype(arrays[0].dtype)
            columns = {"values": pa.large_list(number), "shape": pa.large_list(pa.int32())}
            records = [{"values": a.ravel(), "shape": np.array(a.shape)} for a in arrays]
            write_shard(file, to_batch(records, schema_of(columns)))
    except filelock.Timeout:
        return
