"""Arrays that were computed elsewhere: one vector for an example, or one for each frame."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError, suggest
from mmflow.data.example import BadMedia, Example, Span
from mmflow.data.features import VectorFeature
from mmflow.data.tables import Header, Table, load_table
from mmflow.data.tables.table import matching

_LARGEST_ARRAY = 2 << 30  # bytes, unpacked
_CLOCKS = ("timestamp", "frametime", "time", "start")  # as OpenFace and openSMILE name them
_NO_VALUES = {*_CLOCKS, "end", "frame", "frameindex", "face_id", "confidence", "success"}
_NO_VALUES |= {"name", "file", "class"}
_SLACK = 0.5  # seconds by which a segment's own table may outlast it


class ArrayValues(VectorFeature):
    """Precomputed float32 values of shape (values,) or (frames, values).

    They come from a cell, a NumPy file or a table such as those of OpenFace and openSMILE.
    """

    key: str | None = None  # the array to take from an .npz file that holds several
    select: str | list[str] | None = None  # the columns to take from a table, such as "AU*_r"

    least_work = 16 << 10

    def compute(self, example: Example) -> np.ndarray:
        source = example.media["array"]
        if not isinstance(source, Path):
            return _numeric(source)
        if source.suffix.lower() in (".npy", ".npz"):
            return _numeric(load_array(source, self.key))
        try:
            return self._from_table(source, example.span)
        except MmflowError as error:
            raise BadMedia(str(error).removeprefix(str(source)).strip(":,. ")) from None

    def _from_table(self, file: Path, span: Span | None) -> np.ndarray:
        patterns = [self.select] if isinstance(self.select, str) else self.select
        table = load_table(file, Header(patterns or ["*"]))
        names = [name for name in table.names if name not in _NO_VALUES]
        if patterns:
            names = matching(patterns, table.names)
        if not (names and len(table)):
            raise BadMedia("has no columns of numbers under a header. Check it, and `select`")
        fix = "Name the columns to take with `select`"
        values = np.stack([table.numbers(name, fix) for name in names], axis=1)
        if "success" in table.names:  # OpenFace writes zeros where it has lost the face
            values[table.numbers("success") == 0] = np.nan
        if span and (times := _times(table)) is not None:
            start, end = span[0], np.inf if span[1] is None else span[0] + span[1]
            if times.max() > (span[1] or 0) + _SLACK:  # so it is of the whole recording
                values = values[(times >= start) & (times < end)]
        # Functionals of a whole file are one row, and no sequence.
        is_sequence = len(table) > 1 or "frame" in table.names
        return values if is_sequence else values.ravel()


def _times(table: Table) -> np.ndarray | None:
    clock = next((name for name in _CLOCKS[:3] if name in table.names), None)
    return table.numbers(clock) if clock else None


def load_array(file: Path, key: str | None) -> np.ndarray:
    """Load an .npy file, or one array of an .npz file, or raise `BadMedia`. Nothing is unpickled.

    `key` names the array, and can be None if the file holds only one.
    """
    try:
        with file.open("rb") as stream:
            loaded = np.load(stream)
            if isinstance(loaded, np.ndarray):
                return loaded
            if key not in loaded and (key or len(loaded) != 1):
                raise BadMedia(
                    f"needs a `key` for one of its arrays. {suggest(key or '', loaded)}"[:-1]
                )
            if sum(entry.file_size for entry in loaded.zip.infolist()) > _LARGEST_ARRAY:
                raise BadMedia(
                    f"unpacks to over {_LARGEST_ARRAY >> 30} GB. Save it as an .npy file"
                )
            return loaded[key or loaded.files[0]]
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise BadMedia(f"is no NumPy file of plain numbers ({error})") from None


def _numeric(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise BadMedia(f"is no array of numbers ({error})") from None
    return array
