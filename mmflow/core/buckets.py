"""Buckets: their file systems, and paths into them that a corpus reader can use like any other."""

import functools
import io
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, Self, cast

from mmflow.core.errors import MmflowError
from mmflow.core.machine import expanded

SCHEMES = ("s3://", "gs://", "az://")
_DRIVERS = {"gs": "gcsfs", "az": "adlfs"}  # the packages that give fsspec these schemes

_listings: dict[str, dict[str, Any]] = {}  # by a folder's URL, and by name: fsspec's details


def locate(text: str) -> Path:
    """Return a bucket's path, or an absolute local one."""
    if not text.startswith(SCHEMES):
        return expanded(text).absolute()
    if not (bucket := text.split("/")[2]) or "@" in bucket or "endpoint_override=" in text:
        # Not quoted, since it may hold a secret.
        raise ValueError(
            f"write only {text[:5]}BUCKET/PREFIX. Put keys in the environment, such as in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and an S3 server in AWS_ENDPOINT_URL."
        )
    return cast(Path, BucketPath(text))


@functools.cache
def connect(scheme: str, bucket: str) -> Any:
    """Return the fsspec file system of a bucket."""
    if scheme == "s3":
        from mmflow.core.s3 import connect_to_s3

        return connect_to_s3(bucket)
    import fsspec

    try:
        # Other machines write too, so only `BucketPath` decides when a listing may be kept.
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError:
        raise MmflowError(f"{scheme}:// needs {_DRIVERS[scheme]}. Install it with pip.") from None


def forget_listings() -> None:
    """Make the next question about any folder ask its bucket again."""
    _listings.clear()


class BucketPath(PurePosixPath):
    """The reading half of `Path`. A folder is listed once, and then answers for its files."""

    def __str__(self) -> str:
        text = super().__str__()
        scheme, _, rest = text.partition(":/")
        return f"{scheme}://{rest.lstrip('/')}" if f"{scheme}://" in SCHEMES else text

    def __fspath__(self) -> str:
        raise OSError(f"{self} is in a bucket. In a reader, use its `open` or `read_text`.")

    @property
    def key(self) -> str:
        """The bucket's name and the path within it."""
        return posixpath.normpath("/".join(self.parts[1:]))

    @property
    def filesystem(self) -> Any:
        """Its bucket's, from fsspec."""
        return connect(self.parts[0].removesuffix(":"), self.parts[1])

    def absolute(self) -> Self:
        return self

    def stat(self) -> Any:
        folder, name = posixpath.split(self.key)
        listing = _listings.get(self.parts[0] + folder)
        details = self.filesystem.info(self.key) if listing is None else listing.get(name)
        if details is None:
            raise FileNotFoundError(2, "No such object", str(self))
        modified = details.get("mtime") or details.get("last_modified") or 0
        seconds = modified.timestamp() if isinstance(modified, datetime) else modified
        return SimpleNamespace(
            st_mode=stat.S_IFREG if details["type"] == "file" else stat.S_IFDIR,
            st_size=details["size"],
            st_mtime_ns=round(seconds * 1e9),
            st_ctime_ns=round(seconds * 1e9),
        )

    def exists(self) -> bool:
        return self._mode() is not None

    def is_dir(self) -> bool:
        return self._mode() == stat.S_IFDIR

    def is_file(self) -> bool:
        return self._mode() == stat.S_IFREG

    def _mode(self) -> int | None:
        try:
            return self.stat().st_mode
        except FileNotFoundError:
            return None

    def iterdir(self) -> Iterator[Self]:
        if (folder := self.parts[0] + self.key) not in _listings:
            listed = []
            with suppress(FileNotFoundError):
                listed = self.filesystem.ls(self.key, detail=True)
            self._keep({details["name"]: details for details in listed})
        return (self / name for name in sorted(_listings[folder]))

    def descendants(self) -> list[Self]:
        """Every file and folder below, from one listing, which takes a request a thousand."""
        keys = self._keep(self.filesystem.find(self.key, withdirs=True, detail=True))
        return sorted(self / key.removeprefix(f"{self.key}/") for key in keys)

    def _keep(self, listed: dict[str, Any]) -> list[str]:
        """Note the details of what lies below this folder, and return its keys."""
        below = {key.strip("/"): details for key, details in listed.items()}
        below.pop(self.key, None)
        listings: dict[str, dict[str, Any]] = {self.parts[0] + self.key: {}}
        for key, details in below.items():
            folder, name = posixpath.split(key)
            listings.setdefault(self.parts[0] + folder, {})[name] = details
        _listings.update(listings)
        return list(below)

    def glob(self, pattern: str) -> Iterator[Self]:
        from fsspec.utils import glob_translate

        matches = re.compile(glob_translate(pattern)).match
        below = self.descendants() if "/" in pattern or "**" in pattern else self.iterdir()
        return (path for path in below if matches("/".join(path.parts[len(self.parts) :])))

    def rglob(self, pattern: str) -> Iterator[Self]:
        return self.glob(f"**/{pattern}")

    def open(self, mode: str = "r", **options: Any) -> Any:
        stream = self.filesystem.open(self.key, "rb")
        return stream if "b" in mode else io.TextIOWrapper(stream, **options)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        with self.open(encoding=encoding) as file:
            return file.read()
