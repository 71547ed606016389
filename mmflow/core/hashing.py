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
    """A hash of JSON-like values that ignores the order of dictionary keys."""
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=str).encode())


def digest_file(path: str | Path | BucketPath) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") if isinstance(path, BucketPath) else open(path, "rb", 0) as file:
        while block := file.read(1 << 20):
            state.update(block)
    return state.hexdigest()


def digest_path(path: Path) -> str:
    """A hash of a file, or of the names and contents of all files in a folder."""
    if not path.is_dir():
        return digest_file(path)
    files = (file for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return digest({file.relative_to(path).as_posix(): digest_file(file) for file in files})


def has_digest(file: Path, expected: str) -> bool:
    return file.is_file() and digest_file(file) == expected


def stamp_of(status: os.stat_result) -> str:
    """A file's size and timestamps, which every write changes."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_settled(status: os.stat_result) -> bool:
    """Whether a file is old enough for its stamp to vouch for its content."""
    return status.st_ctime_ns < settled_before()


def settled_before() -> int:
    """The time, in nanoseconds, before which such a file last changed."""
    return time.time_ns() - _SETTLED_NS
