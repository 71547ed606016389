"""S3 buckets: the connection, and paths into them that a corpus reader can use like any other."""

import fnmatch
import functools
import io
import os
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, Self, cast

from mmflow.core.machine import expanded

SCHEME = "s3://"

_listings: dict[str, dict[str, Any]] = {}  # folder: name: pyarrow's FileInfo


def locate(text: str) -> Path:
    """A bucket's path, or an absolute local one."""
    if not text.startswith(SCHEME):
        return expanded(text).absolute()
    if not (bucket := text.split("/")[2]) or "@" in bucket or "endpoint_override=" in text:
        # Not quoted, since it may hold a secret.
        raise ValueError(
            "write only s3://BUCKET/PREFIX. Put keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
        )
    return cast(Path, BucketPath(text))


@functools.cache
def connect(bucket: str) -> Any:
    from pyarrow import fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint or os.environ.get("AWS_ACCESS_KEY_ID"):
        # Only an instance's role is worth asking the cloud's metadata address for.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=5),
    )


def forget_listings() -> None:
    _listings.clear()


class BucketPath(PurePosixPath):
    """The reading half of `Path`. A folder is listed once, and then answers for its files."""

    def __str__(self) -> str:
        text = super().__str__()
        return SCHEME + text[3:].lstrip("/") if text.startswith("s3:/") else text

    def __fspath__(self) -> str:
        raise OSError(f"{self} is in a bucket. In a reader, use its `open` or `read_text`.")

    @property
    def key(self) -> str:
        return posixpath.normpath("/".join(self.parts[1:]))

    @property
    def filesystem(self) -> Any:
        return connect(self.parts[1])

    def absolute(self) -> Self:
        return self

    def stat(self) -> Any:
        folder, name = posixpath.split(self.key)
        listing = _listings.get(folder)
        info = self.filesystem.get_file_info(self.key) if listing is None else listing.get(name)
        if info is None or info.type.name == "NotFound":
            raise FileNotFoundError(2, "No such object", str(self))
        return SimpleNamespace(
            st_mode=stat.S_IFREG if info.is_file else stat.S_IFDIR,
            st_size=info.size,
            st_mtime_ns=info.mtime_ns,
            st_ctime_ns=info.mtime_ns,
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
        if self.key not in _listings:
            _listings[self.key] = {info.base_name: info for info in self._list(recursive=False)}
        return (self / name for name in sorted(_listings[self.key]))

    def descendants(self) -> list[Self]:
        """Every file and folder below, from one listing, which takes a request a thousand."""
        infos, found = self._list(recursive=True), {self.key: {}}  # type: ignore[var-annotated]
        for info in infos:
            found.setdefault(posixpath.dirname(info.path), {})[info.base_name] = info
        _listings.update(found)
        start = len(self.key) + 1
        return sorted(self / info.path[start:] for info in infos)

    def _list(self, recursive: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        return self.filesystem.get_file_info(FileSelector(self.key, True, recursive))

    def glob(self, pattern: str) -> Iterator[Self]:
        steps = pattern.split("/")
        below = self.descendants() if steps[1:] or "**" in steps else self.iterdir()
        return (path for path in below if _matches(path.parts[len(self.parts) :], steps))

    def rglob(self, pattern: str) -> Iterator[Self]:
        return self.glob(f"**/{pattern}")

    def open(self, mode: str = "r", **options: Any) -> Any:
        stream = io.BufferedReader(self.filesystem.open_input_file(self.key), 8 << 20)
        return stream if "b" in mode else io.TextIOWrapper(stream, **options)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        with self.open(encoding=encoding) as file:
            return file.read()


def _matches(names: tuple[str, ...], steps: list[str]) -> bool:
    if steps[:1] == ["**"]:
        return any(_matches(names[skipped:], steps[1:]) for skipped in range(len(names) + 1))
    if not (names and steps):
        return not (names or steps)
    return fnmatch.fnmatchcase(names[0], steps[0]) and _matches(names[1:], steps[1:])
