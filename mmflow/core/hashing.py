"""Content hashes: the names under which work is cached."""

import json
import os
import time
from pathlib import Path
from typing import Any

import xxhash

from mmflow.core.buckets import BucketPath

# A file could change again within one tick of the filesystem's clock, unseen by its timestamps.
_SETTLED_NS = 2 * 10**9


def digest(*values: Any) -> str:
    """Return a hash of JSON-like values that ignores the order of dictionary keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=str).encode())


def digest_file(path: str | Path | BucketPath) -> str:
    """Return a hash of the content of a file, on disk or in a bucket."""
    hasher = xxhash.xxh3_128()
    with path.open("rb") if isinstance(path, BucketPath) else open(path, "rb", 0) as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def digest_path(path: Path) -> str:
    """Return a hash of a file, or of the names and contents of a folder's files except .pyc."""
    if not path.is_dir():
        return digest_file(path)
    files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return digest({file.relative_to(path).as_posix(): digest_file(file) for file in files})


def has_digest(file: Path, expected: str) -> bool:
    """Return whether the file exists and has the `expected` hash."""
    return file.is_file() and digest_file(file) == expected


def stamp_of(status: os.stat_result) -> str:
    """Return a file's stamp: a string of its size and timestamps, which a write changes."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_settled(status: os.stat_result) -> bool:
    """Return whether a file is old enough that any further write would change its stamp."""
    return status.st_ctime_ns < settled_before()


def settled_before() -> int:
    """Return the cut-off of `is_settled`, in nanoseconds since the epoch."""
    return time.time_ns() - _SETTLED_NS
