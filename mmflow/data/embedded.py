"""Media that lies inside another file: in a Parquet column, or in a tar archive."""

import functools
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mmflow.core.buckets import BucketPath, locate
from mmflow.core.errors import MmflowError
from mmflow.core.hashing import stamp_of

_ROWS_AT_ONCE = 16  # few, since each can be a long video
_READ_AHEAD = 1 << 20  # bytes. Without it, pyarrow would load a whole row group

Content = bytes | memoryview


class Embedded(NamedTuple):
    """The location of a media file inside a Parquet file or a tar archive."""

    container: str  # the path of the Parquet file or the archive
    column: str | None  # in a Parquet file
    position: int  # its row there, or its offset in the unpacked archive
    suffix: str
    size: int = 0  # in an archive


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Open a `pyarrow.parquet.ParquetFile`. Errors in reading it are raised as `MmflowError`."""
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=_READ_AHEAD, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise MmflowError(f"{path} is no whole Parquet file ({error}). Copy it again.") from None


@contextmanager
def open_archive(path: Path) -> Iterator[tarfile.TarFile]:
    """Open a tar archive, compressed or not. Errors in reading it are raised as `MmflowError`."""
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
            yield archive
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise MmflowError(f"{path} is no whole tar archive ({cause}). Copy it again.") from None


def read_embedded(file: Embedded) -> Content:
    """Return an embedded file's bytes, of which an empty Parquet cell has none.

    The container stays open between calls, so reading its files in order takes a single pass.
    """
    path = locate(file.container)
    stamp = "" if isinstance(path, BucketPath) else stamp_of(path.stat())  # which takes a request
    return _cursor(path, stamp, file.column).read(file)


def read_in_order(files: Sequence[Embedded]) -> Iterator[Content]:
    """Yield the bytes of files that lie in one container and column. Threads may each call this."""
    cursor = _new_cursor(locate(files[0].container), files[0].column)
    return map(cursor.read, files)


@functools.lru_cache(4)  # one for each of an example's inputs
def _cursor(path: Path, stamp: str, column: str | None) -> "_ParquetCursor | _ArchiveCursor":
    return _new_cursor(path, column)


def _new_cursor(path: Path, column: str | None) -> "_ParquetCursor | _ArchiveCursor":
    return _ParquetCursor(path, column) if column else _ArchiveCursor(path)


class _ArchiveCursor:
    def __init__(self, path: Path) -> None:
        self._open = ExitStack()
        self._stream: Any = self._open.enter_context(open_archive(path)).fileobj

    def read(self, file: Embedded) -> bytes:
        self._stream.seek(file.position)
        return self._stream.read(file.size)


class _ParquetCursor:
    """A row group can only be read from its start, so this goes on from the last row read."""

    def __init__(self, path: Path, column: str) -> None:
        self._path, self._column = path, column
        with open_parquet(path) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._batches: Iterator[pa.Array] = iter(())
        self._held, self._first, self._group = pa.array([]), 0, -1

    def read(self, file: Embedded) -> Content:
        group = int(np.searchsorted(self._starts, file.position, "right")) - 1
        if file.position < self._first or group > self._group + 1 or self._group < 0:
            self._batches = _batches_from(self._path, self._column, group)
            self._held, self._first = pa.array([]), int(self._starts[group])
        self._group = group
        while file.position >= self._first + len(self._held):
            self._first += len(self._held)
            self._held = next(self._batches)
        cell = self._held[file.position - self._first]
        return memoryview(cell.as_buffer()) if cell.is_valid else b""


def _batches_from(path: Path, column: str, first_group: int) -> Iterator[pa.Array]:
    """No method, since a cursor that its own generator holds would keep its row group in memory."""
    with open_parquet(path) as file:
        for group in range(first_group, file.num_row_groups):
            for batch in file.iter_batches(_ROWS_AT_ONCE, [group], [column], False):
                cells = batch.column(0)
                yield cells.flatten()[0] if pa.types.is_struct(cells.type) else cells
