"""Reading users' text, and writing files that are either whole or absent."""

import errno
import gzip
import io
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mmflow.core.buckets import BucketPath
from mmflow.core.errors import MmflowError


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with each line ending turned into a plain newline."""
    with open_text(path) as file:
        yield from file


def read_text(path: Path) -> str:
    """Return the whole text of a UTF-8 file, which is opened as by `open_text`."""
    with open_text(path) as file:
        return file.read()


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open a user's UTF-8 file for reading, and decompress it if its name ends in .gz.

    A byte order mark is dropped. A failure to read or decode the file raises `MmflowError`.
    """
    try:
        with path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(stream, "utf-8-sig") as file:
                yield file
    except (EOFError, zlib.error):
        raise MmflowError(f"{path} is damaged or cut off. Copy it again.") from None
    except UnicodeDecodeError:
        raise MmflowError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise MmflowError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number, from 1, and the stripped text of each line that is not blank."""
    for number, line in enumerate(read_lines(path), start=1):
        if line := line.strip():
            yield number, line


def find_files(root: Path, suffix: str | tuple[str, ...] = "") -> Iterator[Path]:
    """Yield the files below `root` whose name, in lower case, ends in `suffix`.

    Links are followed. Hidden files are skipped, as are folders that start with `.` or `__`.
    """
    if isinstance(root, BucketPath):
        for file in root.descendants():
            *folders, name = file.parts[len(root.parts) :]
            hidden = name.startswith(".") or any(part.startswith((".", "__")) for part in folders)
            if name.lower().endswith(suffix) and not hidden and file.is_file():
                yield file
        return
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        # A link back to a parent would otherwise be followed until the path is too long.
        real = os.path.realpath(folder)
        if real in visited and os.path.realpath(os.path.dirname(folder)).startswith(real):
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__")))
        parent = Path(folder)
        for name in sorted(names):
            if name.lower().endswith(suffix) and not name.startswith("."):
                yield parent / name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error.

    The block must create a file or a folder there. Missing parent folders are made first, and a
    full disk raises `MmflowError`.
    """
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        if scratch.is_dir():
            remove(path)
        scratch.replace(path)
    except Exception as error:
        # Libraries wrap the system's error in types of their own, and keep its words.
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise MmflowError(
                f"The disk is full, so {path} cannot be written. Free some space, as with "
                "`mmflow prune`, and run again. Finished work is kept."
            ) from None
        raise
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def link(source: str | Path, target: str | Path) -> None:
    """Hard-link a file so that it takes disk space once, or copy it if linking fails."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write an indented JSON file atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_jsonl(path: Path, records: Iterable[Any]) -> None:
    """Write a JSON Lines file atomically, with one record on each line."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(encode(record) + "\n" for record in records)


def save_array(path: Path, array: Any) -> None:
    """Write an array to a .npy file atomically."""
    import numpy as np

    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def read_json(path: Path) -> Any:
    """Read a JSON file that mmflow wrote. Invalid JSON raises `MmflowError`."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise MmflowError(f"{path} is damaged ({error}). Delete it and run again.") from None


def read_jsonl(path: Path) -> list[Any]:
    """Return the records of a JSON Lines file."""
    with path.open("rb") as file:
        return [json.loads(line) for line in file]


def read_versioned(path: Path, newest: int, *keys: str) -> dict[str, Any]:
    """Read one of mmflow's own JSON files, and check its format version and its keys.

    Args:
        path: The file, which holds an object with a `format` key.
        newest: The newest format version that the caller can read.
        *keys: Further keys that the object must have.
    """
    content = read_json(path)
    if isinstance(content, dict) and "format" in content:
        check_format(path, content["format"], newest)
        if content.keys() >= set(keys):
            return content
    raise MmflowError(f"{path} was not written by mmflow, or has been edited. Check the folder.")


def check_format(path: Path, found: Any, newest: int) -> None:
    """Raise `MmflowError` unless the format version `found` is an integer up to `newest`."""
    if not isinstance(found, int) or found > newest:
        raise MmflowError(
            f"{path} has format version {found!r}, and this mmflow reads up to {newest}. "
            "Upgrade mmflow."
        )
