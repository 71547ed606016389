"""Shared storage: the folder or bucket through which machines hand each other files.

blobs/HASH       any file, by content: shards, users' code, and files that settings name
chunks/, fits/   finished work, under its key in the project's cache
running/         checkpoints and curves
hashes/, jobs/   what is known of corpora in buckets; what submitted jobs take and give
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import filelock

from mmflow.core.buckets import BucketPath, locate
from mmflow.core.errors import MmflowError
from mmflow.core.files import link, read_json, remove, replacing, write_json
from mmflow.core.hashing import digest, digest_file, has_digest
from mmflow.core.integrity import damaged_files
from mmflow.core.machine import user_cache

Blob = tuple[str, int]  # a file's hash and size
Bundle = dict[str, Blob]  # a folder, by each file's path within it

_TRANSFERS = 16  # at once; a bucket is slow to answer, and answers many


def side_by_side[Item](transfer: Callable[[Item], Any], items: Iterable[Item]) -> list[Any]:
    """Call `transfer` on every item, in threads, and return the results in order."""
    pool = ThreadPoolExecutor(_TRANSFERS)
    try:
        return list(pool.map(transfer, items))
    finally:
        pool.shutdown(cancel_futures=True)


def blob_of(file: Path) -> Blob:
    """Return a file's hash and size."""
    return digest_file(file), file.stat().st_size


def download(source: Path, target: Path) -> None:
    """Copy a file, which can be in a bucket, to a local one that is then whole or absent."""
    with replacing(target) as scratch, source.open("rb") as stream, scratch.open("wb") as file:
        shutil.copyfileobj(stream, file, 8 << 20)


@dataclass(frozen=True)
class Storage:
    """A file in it is whole or absent."""

    root: Path

    @classmethod
    def configured(cls) -> Self | None:
        """Return the one that MMFLOW_STORAGE names, if it is set."""
        try:
            return cls(locate(url)) if (url := os.environ.get("MMFLOW_STORAGE")) else None
        except ValueError as error:
            raise MmflowError(f"MMFLOW_STORAGE: {error}") from None

    def put(self, file: Path, key: str) -> None:
        """Store a local file under a key."""
        target = self.root / key
        with self._explaining():
            if isinstance(target, BucketPath):
                target.filesystem.put_file(str(file), target.key)
            else:
                download(file, target)

    def get(self, key: str, file: Path) -> bool:
        """False if there is no such file."""
        with self._explaining(), suppress(FileNotFoundError):
            download(self.root / key, file)
            return True
        return False

    def put_json(self, value: Any, key: str) -> None:
        """Store a value as a JSON file."""
        with tempfile.TemporaryDirectory() as scratch:
            write_json(file := Path(scratch, "value.json"), value)
            self.put(file, key)

    def get_json(self, key: str) -> Any:
        """None if there is no such file, or if it is damaged."""
        with tempfile.TemporaryDirectory() as scratch:
            if self.get(key, file := Path(scratch, "value.json")):
                with suppress(MmflowError):
                    return read_json(file)
        return None

    def keys(self, prefix: str) -> set[str]:
        """Those in a folder and below it."""
        with self._explaining():
            paths = (self.root / prefix).rglob("[!.]*")
            return {path.relative_to(self.root).as_posix() for path in paths}

    def delete(self, key: str) -> None:
        """A folder, with all that is in it."""
        target = self.root / key
        with self._explaining(), suppress(FileNotFoundError):
            if isinstance(target, BucketPath):
                target.filesystem.rm(target.key, recursive=True)
            else:
                remove(target)

    def delete_file(self, key: str) -> None:
        """Delete one file, if it exists."""
        target = self.root / key
        with self._explaining(), suppress(FileNotFoundError):
            if isinstance(target, BucketPath):
                target.filesystem.rm_file(target.key)
            else:
                target.unlink()

    def put_blob(self, file: Path, blob: Blob | None = None) -> Blob:
        """Store a file under its hash, unless it is there. `blob` saves hashing it again."""
        content, size = blob = blob or blob_of(file)
        with self._explaining(), suppress(FileNotFoundError):
            if (self.root / "blobs" / content).stat().st_size == size:
                return blob
        self.put(file, f"blobs/{content}")
        return blob

    def get_blob(self, blob: Blob, file: Path) -> None:
        """Copy a blob to a local file. Raises `DamagedBlob` if it is absent or damaged."""
        if has_digest(file, blob[0]):
            return
        key = f"blobs/{blob[0]}"
        with replacing(file) as scratch:
            if not self.get(key, scratch) or digest_file(scratch) != blob[0]:
                self.delete_file(key)  # or `put_blob` would take it for whole, by its size
                raise DamagedBlob(f"{self.root}/{key} is absent or damaged. Run again.")

    def put_bundle(self, files: Mapping[str, Path]) -> Bundle:
        """Store files as blobs, and return each one's by its name."""
        return dict(zip(files, side_by_side(self.put_blob, files.values()), strict=True))

    def local_copy(self, bundle: Bundle) -> Path:
        """A folder in this machine's cache. Only files that it has never had are fetched."""
        blobs, folder = user_cache() / "blobs", user_cache() / "bundles" / digest(bundle)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            hashes = {name: content for name, (content, _) in bundle.items()}
            damaged = set(damaged_files(folder, hashes, user_cache() / "verified"))
            absent = {name: blob for name, blob in bundle.items() if folder / name in damaged}
            distinct = {(content, size) for content, size in absent.values()}
            side_by_side(lambda blob: self.get_blob(blob, blobs / blob[0]), distinct)
            for name, (content, _) in absent.items():
                with replacing(inside(folder, name)) as scratch:
                    link(blobs / content, scratch)
        return folder

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            bucket = "the bucket and this machine's keys, and for S3 any AWS_ENDPOINT_URL"
            fix = bucket if isinstance(self.root, BucketPath) else "the mount and its permissions"
            raise MmflowError(f"Cannot use {self.root} ({error}). Check {fix}.") from None


class DamagedBlob(MmflowError):
    """A file in the storage does not have the hash that it is stored under."""


def inside(folder: Path, name: str) -> Path:
    """A bundle may have been written by anyone who shares the storage."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise MmflowError(f"Shared storage names a file outside {folder}: {name!r}. Run again.")
    return folder / name
