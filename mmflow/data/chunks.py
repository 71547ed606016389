"""Chunks: the unit in which features are extracted and cached.

A chunk is a run of examples in their order. Its ends depend on the examples near them and on
nothing else, so a few new files change a few chunks, whatever the worker count. A changed chunk
copies the rows that older shards already hold, and decodes only the rest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from mmflow.core.code import digest_code
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json
from mmflow.core.hashing import digest, has_digest
from mmflow.core.machine import library_versions
from mmflow.data.contents import Listing
from mmflow.data.example_table import ExampleTable
from mmflow.data.features import FEATURES, Feature
from mmflow.data.shards import read_shard

CHUNK_BYTES = 24 << 20  # of work, on average
_LONGEST_RECORDING = 8  # chunks' worth of one recording's segments, which stay in one chunk


@dataclass
class Chunk:
    """A run of consecutive examples whose features are extracted and cached together."""

    examples: ExampleTable
    work: np.ndarray  # for each example, the bytes of compressed audio that take as long
    features: Mapping[str, Feature]
    record: Path  # written last: lists the chunk's shards, which lie beside it, and its rejects
    known: dict[int, tuple[Path, int]] = field(default_factory=dict)  # position: shard and row
    crashed: dict[int, str] = field(default_factory=dict)  # position: reason

    def is_built(self) -> bool:
        """Return whether the cache holds the chunk undamaged. This reads all of its shards."""
        return self.record.exists() and all(
            has_digest(file, content) for file, content in _shards_in(self.record).items()
        )

    def discard(self) -> None:
        """Delete the chunk's shards and its record from the cache."""
        for file in *_shards_in(self.record), self.record:
            file.unlink(missing_ok=True)

    def undecoded(self) -> list[int]:
        """Return the positions of the examples that no earlier shard holds."""
        return [position for position in range(len(self.examples)) if position not in self.known]

    def files(self) -> set[str]:
        """Return the media files that building the chunk reads."""
        return {file for position in self.undecoded() for file in self.examples.files(position)}


def _shards_in(record: Path) -> dict[Path, str]:
    """Return the shards that a chunk's record lists, with their hashes."""
    return {record.with_name(shard["file"]): shard["hash"] for shard in read_json(record)["shards"]}


def digest_extraction(features: Mapping[str, Feature]) -> str:
    """Hash the settings and code that turn media into rows."""
    built_in = [
        FEATURES[feature.modality][feature.kind]
        for feature in features.values()
        if not feature.code
    ]
    if any(feature.code for feature in features.values()):  # which may build on any of ours
        built_in = sorted({path for kinds in FEATURES.values() for path in kinds.values()})
    settings = {name: feature.identity() for name, feature in features.items()}
    return digest(settings, digest_code("mmflow.data.extraction", *built_in))


def libraries_of(features: Mapping[str, Feature]) -> set[str]:
    """Return the names of the libraries whose versions can change these features."""
    return {"numpy", *(name for feature in features.values() for name in feature.libraries)}


def plan_chunks(
    listing: Listing, features: Mapping[str, Feature], cache: Path, redo_mark: str = ""
) -> list[Chunk]:
    """Cut a listing into chunks, without building them.

    Args:
        listing: The examples and their hashes.
        features: Each input's feature, by the input's name.
        cache: The folder of cached chunks. A chunk's path in it is a hash of its rows, and of the
            features' settings, code and library versions.
        redo_mark: A further part of that hash, which `mmflow redo` changes.
    """
    libraries = libraries_of(features)
    versions = library_versions(libraries)
    if absent := libraries - versions.keys():
        raise MmflowError(f"These features need {min(absent)}. Install it with pip.")
    folder = cache / digest(digest_extraction(features), versions, redo_mark)
    least = max((feature.least_work for feature in features.values()), default=0)
    work = np.maximum(listing.sizes, least)
    examples = replace(listing.examples, faults=[], roles={}, names={})
    return [
        Chunk(
            examples.take(np.arange(start, stop)),  # a slice would be pickled with all the others
            work[start:stop],
            features,
            folder / f"{listing.digest_rows(start, stop)}.json",
        )
        for start, stop in _chunk_bounds(examples.table, work)
    ]


def _chunk_bounds(table: pa.Table, work: np.ndarray) -> Iterator[tuple[int, int]]:
    recordings = table["recording"]
    goes_on = pc.equal(recordings[:-1], recordings[1:]).fill_null(False).to_pylist()
    rows = zip(table["id"].to_pylist(), work.tolist(), [*goes_on, False], strict=False)
    start = total = 0
    for stop, (name, size, is_followed) in enumerate(rows, start=1):
        total += size
        if total <= CHUNK_BYTES * (_LONGEST_RECORDING if is_followed else 0.5):
            continue
        draw = xxhash.xxh3_64_intdigest(name.encode()) / 2**64
        if total > 2 * CHUNK_BYTES or draw < 2 * size / CHUNK_BYTES:
            yield start, stop
            start, total = stop, 0
    if start < len(work):
        yield start, len(work)


def find_known_rows(chunks: list[Chunk]) -> None:
    """Tell each chunk which of its examples an earlier shard already holds."""
    if not chunks:
        return
    records = sorted(chunks[0].record.parent.glob("*.json"))
    if not records:
        return
    contents = [reusable_contents(chunk.examples.table) for chunk in chunks]
    wanted = {content for hashes in contents for content in hashes} - {None}
    places: dict[str | None, tuple[Path, int]] = {}
    for shard, expected in (pair for record in records for pair in _shards_in(record).items()):
        try:
            stored = read_shard(shard).select(["content", "missing"])
            stored.validate(full=True)
        except (OSError, KeyError, UnicodeError, pa.ArrowException):
            continue  # damaged, so its examples are decoded again
        rows = {
            content: row
            for row, content in enumerate(reusable_contents(stored))
            if content in wanted
        }
        if rows and has_digest(shard, expected):
            places |= {content: (shard, row) for content, row in rows.items()}
    for chunk, hashes in zip(chunks, contents, strict=True):
        chunk.known = {
            at: places[content] for at, content in enumerate(hashes) if content in places
        }


def reusable_contents(table: pa.Table | pa.RecordBatch) -> list[str | None]:
    """Return each row's `content`, by which its features can be reused.

    A row that lacks an input gets None, because it is unclear which inputs its hashes are of.
    """
    return pc.if_else(table["missing"].is_null(), table["content"], None).to_pylist()
