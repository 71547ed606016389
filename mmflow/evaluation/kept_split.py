"""An earlier run's split, which `split.keep` names."""

from pathlib import Path

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.data.shards import Dataset


class KeptSplit:
    """An earlier run's splits.jsonl, matched to a dataset's rows by their ids.

    Each method returns an array of shape (rows,), with -1 for a row that the file does not list.
    """

    def __init__(self, file: Path, data: Dataset) -> None:
        rows = {name: row for row, name in enumerate(data.values("id"))}
        self._file, self._size = file, len(data)
        try:
            lines = [(line["id"], line["fold"], line["part"]) for line in read_jsonl(file)]
        except (KeyError, TypeError, ValueError):
            raise MmflowError(f"{file} is no splits.jsonl. Copy one from results/.") from None
        self._lines = [(rows[name], fold, part) for name, fold, part in lines if name in rows]
        self._folds = len({fold for _, fold, _ in lines})
        if not self._lines:
            raise MmflowError(f"{file} lists none of this dataset's examples. Name another file.")

    def test_folds(self, count: int) -> np.ndarray:
        """Return the number of the fold that tests on each row.

        A listed row that no fold tests on gets 1, which is the training side of a single fold.

        Args:
            count: The number of folds in the new split, which the file must have too.
        """
        if self._folds != count:
            raise MmflowError(
                f"{self._file} has {self._folds} folds, and this split has {count}. "
                "Give the split the `method` and `folds` that the file was made with."
            )
        return self._parts({row: fold for row, fold, part in self._lines if part == "test"})

    def validation(self, number: int) -> np.ndarray:
        """Return 0 for the rows that fold `number` validated on, and 1 for other listed rows.

        If the fold had no validation rows, those of its first search fold stand in. If it had
        neither, every row gets -1.
        """
        fold_lines = [(row, part) for row, fold, part in self._lines if fold == number]
        held_out = [row for row, part in fold_lines if part == "validation"]
        held_out = held_out or [row for row, part in fold_lines if part == "search 0"]
        return self._parts(dict.fromkeys(held_out, 0)) if held_out else np.full(self._size, -1)

    def _parts(self, chosen: dict[int, int]) -> np.ndarray:
        parts = np.full(self._size, -1)
        parts[[row for row, _, _ in self._lines]] = 1
        parts[list(chosen)] = list(chosen.values())
        return parts
