"""The size and hash of each of a corpus's files. A file is read again only once it has changed."""

import os
import stat
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.buckets import SCHEMES, BucketPath
from mmflow.core.hashing import digest_file, settled_before
from mmflow.core.machine import core_count
from mmflow.core.storage import side_by_side
from mmflow.data.shards import read_shard, write_shard
from mmflow.data.tables.table import TEXT

MISSING = "does not exist"
_STAMP = ("size", "modified", "changed")  # which every write changes
_AT_ONCE = 50_000  # files whose names are Python objects


@dataclass
class FileHashes:
    """The hashes of a corpus's files, with each file's size, mtime and ctime as its stamp."""

    files: pa.Array
    stamps: np.ndarray  # (files, 3), from before each was hashed
    hashes: pa.Array  # null for a file that cannot be used
    faults: dict[str, str]  # why not, by file

    def places(self, files: pa.Array) -> pa.Array:
        """Return each given file's index in `self.files`, or null if it is not there."""
        return pc.index_in(files, self.files)

    def changed(self, files: list[str]) -> list[str]:
        """Return the local files among these that have been written to since they were hashed."""
        files = [file for file in files if not file.startswith(SCHEMES)]
        before = self.stamps[self.places(pa.array(files, TEXT)).to_numpy()]
        return [files[row] for row in np.flatnonzero((_stamps(files, {}) != before).any(axis=1))]


def hash_files(files: pa.Array, size_limits: np.ndarray, memo: Path) -> FileHashes:
    """Look at every file, and hash those that are new or have changed.

    Args:
        files: Distinct absolute paths, on a disk or in a bucket.
        size_limits: The most bytes that each file may have, of shape (files,).
        memo: The file that caches the hashes between runs.
    """
    in_buckets = files.filter(
        pc.match_substring_regex(files, f"^({'|'.join(SCHEMES)})")
    ).to_pylist()
    # One request tells of a thousand files.
    side_by_side(BucketPath.iterdir, {BucketPath(file).parent for file in in_buckets})
    settled, faults = settled_before(), dict[str, str]()
    batches = (files[start : start + _AT_ONCE] for start in range(0, len(files) + 1, _AT_ONCE))
    stamps = np.concatenate([_stamps(batch.to_pylist(), faults) for batch in batches])
    sizes = stamps[:, 0]
    for row in np.flatnonzero((sizes == 0) | (sizes > size_limits)):
        limit = f"{size_limits[row] / 1e6:g} MB. Cut it up, or raise `max_file_mb`"
        faults[files[row].as_py()] = f"is over the limit of {limit}" if sizes[row] else "is empty"
    is_usable = (sizes > 0) & (sizes <= size_limits)
    hashes = pc.if_else(is_usable, _cached_hashes(memo, files, stamps), None)
    unread = is_usable & hashes.is_null().to_numpy(zero_copy_only=False)
    if unread.any():
        threads = 32 if in_buckets else min(core_count(), 8)
        new_hashes = _hash_all(files.filter(unread), sizes[unread], threads, faults)
        hashes = pc.replace_with_mask(hashes, pa.array(unread), new_hashes)
        columns = {"file": files, "hash": hashes} | dict(zip(_STAMP, stamps.T, strict=True))
        write_shard(memo, pa.record_batch(columns).filter(pa.array(stamps[:, 2] < settled)))
    return FileHashes(files, stamps, hashes, faults)


def _stamps(files: list[str], faults: dict[str, str]) -> np.ndarray:
    """Return each file's size, mtime and ctime, as an array of shape (files, 3).

    A file that cannot be looked at has -1 for all three, and the reason is added to `faults`.
    """
    stamps: list[int] = []
    for file in files:
        try:
            status = BucketPath(file).stat() if file.startswith(SCHEMES) else os.stat(file)
        except (FileNotFoundError, NotADirectoryError):
            faults[file] = MISSING
        except (OSError, ValueError) as error:
            faults[file] = f"cannot be read ({error})"
        else:
            if stat.S_ISREG(status.st_mode):
                stamps += status.st_size, status.st_mtime_ns, status.st_ctime_ns
                continue
            faults[file] = "is not a file"
        stamps += -1, -1, -1
    return np.array(stamps, np.int64).reshape(-1, 3)


def _cached_hashes(memo: Path, files: pa.Array, stamps: np.ndarray) -> pa.Array:
    with suppress(OSError, KeyError, pa.ArrowException):  # absent or damaged
        known = read_shard(memo)
        known.validate(full=True)
        if not known["file"].equals(files):
            known = known.take(pc.index_in(files, known["file"]))
        before = np.stack([known[name].fill_null(-1).to_numpy() for name in _STAMP], axis=1)
        return pc.if_else((before == stamps).all(axis=1), known["hash"], None)
    return pa.nulls(len(files), TEXT)


def _hash_all(files: pa.Array, sizes: np.ndarray, threads: int, faults: dict[str, str]) -> pa.Array:
    def hash_one(file: str) -> str | None:
        if file.startswith(SCHEMES):  # where an outage must not pass for a bad file
            return digest_file(BucketPath(file))
        try:
            return digest_file(file)
        except OSError as error:
            faults[file] = f"cannot be read ({error.strerror})"
            return None

    def hash_run(start: int) -> pa.Array:
        return pa.array(list(map(hash_one, files[start : start + step].to_pylist())), TEXT)

    step = min(_AT_ONCE, 1 + len(files) // (4 * threads))
    with ThreadPoolExecutor(threads) as pool:
        return pa.concat_arrays(list(pool.map(hash_run, range(0, len(files), step))))


def in_stored_form(file: str) -> str:
    """Return a local path in the Unicode form that the disk uses, or unchanged if none exists.

    macOS writes é as two characters, while tables usually write it as one.
    """
    if file.isascii() or file.startswith(SCHEMES) or os.path.lexists(file):
        return file
    resolved = "/"
    for part in Path(file).parts[1:]:
        forms = (part, unicodedata.normalize("NFD", part), unicodedata.normalize("NFC", part))
        paths = [os.path.join(resolved, form) for form in forms]
        if not (resolved := next(filter(os.path.lexists, paths), "")):
            return file
    return resolved
