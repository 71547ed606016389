"""Listing a corpus: its examples in a fixed order, each with a hash of its media."""

import itertools
import os
import stat
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest, digest_file
from mmflow.core.machine import core_count
from mmflow.data.corpora import Reader
from mmflow.data.example import SPLIT_NAMES, Example
from mmflow.data.shards import LISTED_COLUMNS

MISSING = "does not exist"
# A file could change again within one tick of the filesystem's clock, unseen by its timestamps.
_SETTLED_NS = 2 * 10**9


@dataclass(slots=True)
class Item:
    example: Example
    content: str
    size: int  # bytes of media

    def listed(self) -> dict[str, Any]:
        """The columns that come from the listing, not from decoding."""
        return {
            name: self.content if name == "content" else getattr(self.example, name)
            for name in LISTED_COLUMNS
        }


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)

    def digest(self) -> str:
        rejected = [(entry["id"], entry["reason"]) for entry in self.rejected]
        return digest([list(item.listed().values()) for item in self.items], rejected)


def rejection(example: Example, file: Path | None, reason: str) -> dict[str, Any]:
    return {"id": example.id, "file": file and str(file), "reason": reason}


def list_corpus(
    reader: Reader, path: Path, modalities: Collection[str], max_bytes: float, memo: Path
) -> Listing:
    """`memo` remembers file hashes between runs, so an unchanged file is not read again."""
    modalities = [modality for modality in modalities if modality != "text"]
    examples = _checked(list(reader.examples(path)), path, modalities)
    files = {str(m) for example in examples for m in example.media.values() if isinstance(m, Path)}
    hashes, sizes, faults = _hash_files(files, max_bytes, memo)
    listing = Listing()
    for example in examples:
        own = [str(media) for media in example.media.values() if isinstance(media, Path)]
        arrays = [media for media in example.media.values() if not isinstance(media, Path)]
        if bad := next((file for file in own if file in faults), None):
            listing.rejected.append(rejection(example, Path(bad), faults[bad]))
            continue
        parts = [
            digest(hashes[file], example.span) if example.span else hashes[file] for file in own
        ]
        parts += [digest(a.shape, xxhash.xxh3_128_hexdigest(a.tobytes())) for a in arrays]
        content = " ".join(parts) or digest((example.text or "").split())
        size = sum(sizes[file] for file in own) + sum(array.nbytes for array in arrays)
        if example.span and example.span[1]:
            size = min(size, int(example.span[1] * 32_000))  # about what the span takes as a file
        listing.items.append(Item(example, content, size))
    return listing


def _checked(examples: list[Example], path: Path, modalities: Collection[str]) -> list[Example]:
    if not examples:
        raise MmflowError(f"{path} lists no examples. Check `path` and `corpus`.")
    for example in examples:
        # A user's reader may well give numbers for names, and plain strings for paths.
        for name in ("id", "label", "group"):
            if not isinstance(value := getattr(example, name), str | None):
                setattr(example, name, str(value))
        if example.split not in (None, *SPLIT_NAMES):
            raise MmflowError(
                f"{path}: the split of {example.id!r} is {example.split!r}. "
                "Use train, validation or test."
            )
        example.split = SPLIT_NAMES.get(example.split or "")
        for modality in modalities:
            if modality not in example.media:
                raise MmflowError(
                    f"{path}: example {example.id!r} has no {modality}. "
                    f"Take `{modality}` out of `features`, or give each example one."
                )
        example.media = {modality: _source(example.media[modality]) for modality in modalities}
    examples.sort(key=lambda example: example.id)
    for first, second in itertools.pairwise(examples):
        if first.id == second.id:
            raise MmflowError(f"{path} lists {first.id!r} twice. Delete one, or give each an id.")
    return examples


def _source(media: Any) -> Path | np.ndarray:
    if isinstance(media, str):
        media = Path(media)
    return media.absolute() if isinstance(media, Path) else np.asarray(media)


def _hash_files(
    files: set[str], max_bytes: float, memo: Path
) -> tuple[dict[str, str], dict[str, int], dict[str, str]]:
    """Each file's hash and size, or else why it cannot be used."""
    remembered = read_json(memo) if memo.exists() else {}
    hashes, sizes, faults, stamps = {}, {}, {}, {}
    settled = time.time_ns() - _SETTLED_NS
    for file in files:
        try:
            status = os.stat(file)
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            faults[file] = MISSING if missing else f"cannot be read ({error})"
            continue
        if fault := _size_fault(status, max_bytes):
            faults[file] = fault
            continue
        sizes[file] = status.st_size
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        if status.st_ctime_ns < settled:
            stamps[file] = stamp
        if (known := remembered.get(file)) and known[0] == stamp:
            hashes[file] = known[1]

    def hash_each(share: list[str]) -> None:
        for file in share:
            try:
                hashes[file] = digest_file(file)
            except OSError as error:
                faults[file] = f"cannot be read ({error.strerror})"

    unread, threads = sorted(sizes.keys() - hashes.keys()), min(core_count(), 8)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(hash_each, [unread[start::threads] for start in range(threads)]))
    if unread:
        write_json(memo, {file: (stamps[file], hashes[file]) for file in stamps.keys() & hashes})
    return hashes, sizes, faults


def _size_fault(status: os.stat_result, max_bytes: float) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "is not a file"
    if status.st_size > max_bytes:
        return f"is over the limit of {max_bytes / 1e6:g} MB. Cut it up, or raise `max_file_mb`"
    return None if status.st_size else "is empty"
