"""Listing a corpus: its examples in a fixed order, each with a hash of its media."""

import itertools
import os
import re
import stat
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mmflow.core.buckets import SCHEME, BucketPath, forget_listings, locate
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest, digest_file, is_settled, stamp_of
from mmflow.core.machine import core_count
from mmflow.core.storage import side_by_side
from mmflow.data.corpora import Reader
from mmflow.data.events import look_beside_video
from mmflow.data.example import SPLIT_NAMES, Example, files_of
from mmflow.data.shards import LISTED_COLUMNS

MISSING = "does not exist"
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_DIGESTED_AT_ONCE = 10_000


@dataclass(slots=True)
class Item:
    example: Example
    content: str
    size: int  # bytes of media
    recording: str | None = None

    def listed(self) -> dict[str, Any]:
        """The columns that come from the listing, not from decoding."""
        return {
            name: getattr(self if name in ("content", "recording") else self.example, name)
            for name in LISTED_COLUMNS
        }


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)  # of each file, from before it was hashed

    def changed_file(self, items: list[Item]) -> Path | None:
        """A local file of these items that has been written to since it was listed."""
        for file in (file for item in items for file in item.example.files()):
            if isinstance(file, BucketPath):
                continue
            if not file.exists() or stamp_of(file.stat()) != self.stamps[str(file)]:
                return file
        return None

    def digest(self) -> str:
        rejected = [(entry["id"], entry["reason"], entry["split"]) for entry in self.rejected]
        starts = range(0, len(self.items), _DIGESTED_AT_ONCE)
        runs = (self.items[start : start + _DIGESTED_AT_ONCE] for start in starts)
        return digest([digest([[*i.listed().values()] for i in run]) for run in runs], rejected)


def rejection(example: Example, file: Path | None, reason: str) -> dict[str, Any]:
    return {"id": example.id, "file": file and str(file), "reason": reason, "split": example.split}


def list_corpus(
    reader: Reader, path: Path, modalities: Collection[str], max_bytes: float, memo: Path
) -> Listing:
    """`memo` remembers file hashes between runs, so an unchanged file is not read again."""
    examples = read_examples(reader, path, modalities)
    every = {str(file) for example in examples for file in example.files()}
    listing = Listing()
    hashes, sizes, faults = _hash_files(every, max_bytes, memo, listing.stamps)
    for example in examples:
        own = list(map(str, example.files()))
        arrays = [media for media in example.media.values() if isinstance(media, np.ndarray)]
        if bad := next((file for file in own if file in faults), None):
            listing.rejected.append(rejection(example, locate(bad), faults[bad]))
            continue
        cut, wholes = example.span or example.frames, []
        for files in filter(None, map(files_of, example.media.values())):
            whole = digest([hashes[str(f)] for f in files]) if files[1:] else hashes[str(files[0])]
            wholes.append(whole)
        parts = [digest(whole, cut) if cut else whole for whole in wholes]
        parts += [digest(a.shape, xxhash.xxh3_128_hexdigest(a.tobytes())) for a in arrays]
        content = " ".join(parts) or digest((example.text or "").split())
        size = sum(sizes[file] for file in own) + sum(array.nbytes for array in arrays)
        if example.span and example.span[1]:
            size = min(size, int(example.span[1] * 32_000))  # about what the span takes as a file
        listing.items.append(Item(example, content, size, " ".join(wholes) if cut else None))
    return listing


def read_examples(reader: Reader, path: Path, modalities: Collection[str]) -> list[Example]:
    """The corpus's examples in id order, with only these modalities. No media is opened."""
    forget_listings()
    modalities = [modality for modality in modalities if modality != "text"]
    asks = reader.annotations(path)  # questions may come without their images
    if not (examples := list(reader.examples(path))) and not asks:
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
        if "video" in modalities:
            look_beside_video(example)
    examples.sort(key=lambda example: example.id)
    for first, second in itertools.pairwise(examples):
        if first.id == second.id:
            raise MmflowError(f"{path} lists {first.id!r} twice. Delete one, or give each an id.")
    _join_equal_numbers(examples)
    return examples


def _join_equal_numbers(examples: list[Example]) -> None:
    """A table with a gap in a column of whole numbers is often saved with 1.0 for 1."""
    labels = {example.label for example in examples}
    numbers = (_WHOLE_NUMBER.fullmatch(label) for label in labels if label)
    if plain := {number[0]: number[1] for number in numbers if number and number[1] in labels}:
        for example in examples:
            example.label = plain.get(example.label or "", example.label)


def _source(media: Any) -> Any:
    if isinstance(media, str):
        media = locate(media)
    return media.absolute() if isinstance(media, Path | BucketPath) else np.asarray(media)


def _hash_files(
    files: set[str], max_bytes: float, memo: Path, stamps: dict[str, str]
) -> tuple[dict[str, str], dict[str, int], dict[str, str]]:
    """Each file's hash and size, or else why it cannot be used. It fills in `stamps`."""
    remembered = read_json(memo) if memo.exists() else {}
    hashes, sizes, faults, unsettled = {}, {}, {}, set()
    objects = {file: BucketPath(file) for file in files if file.startswith(SCHEME)}
    # One request tells of a thousand files.
    side_by_side(BucketPath.iterdir, {path.parent for path in objects.values()})
    for file in files:
        try:
            status = objects[file].stat() if file in objects else os.stat(file)
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            faults[file] = MISSING if missing else f"cannot be read ({error})"
            continue
        if fault := _size_fault(status, max_bytes):
            faults[file] = fault
            continue
        sizes[file] = status.st_size
        stamps[file] = stamp = stamp_of(status)
        if not is_settled(status):
            unsettled.add(file)
        if (known := remembered.get(file)) and known[0] == stamp:
            hashes[file] = known[1]

    def hash_each(share: list[str]) -> None:
        for file in share:
            try:
                hashes[file] = digest_file(objects.get(file, file))
            except OSError as error:
                if file in objects:  # an outage must not pass for a bad file
                    raise
                faults[file] = f"cannot be read ({error.strerror})"

    unread, threads = sorted(sizes.keys() - hashes.keys()), 32 if objects else min(core_count(), 8)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(hash_each, [unread[start::threads] for start in range(threads)]))
    if unread:
        write_json(memo, {file: (stamps[file], hashes[file]) for file in hashes.keys() - unsettled})
    return hashes, sizes, faults


def _size_fault(status: os.stat_result, max_bytes: float) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "is not a file"
    if status.st_size > max_bytes:
        return f"is over the limit of {max_bytes / 1e6:g} MB. Cut it up, or raise `max_file_mb`"
    return None if status.st_size else "is empty"
