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
    examples: ExampleTable
    work: np.ndarray  # for each example, the bytes of compressed audio that take as long
    features: Mapping[str, Feature]
    record: Path  # written last: lists the chunk's shards, which lie beside it, and its rejects
    known: dict[int, tuple[Path, int]] = field(default_factory=dict)  # position: shard and row
    crashed: dict[int, str] = field(default_factory=dict)  # position: reason

    def is_built(self) -> bool:
        """Whether the cache holds it undamaged, which takes reading its shards."""
        return self.record.exists() and all(
            has_digest(file, content) for file, content in _shards_in(self.record).items()
        )

    def discard(self) -> None:
        for file in *_shards_in(self.record), self.record:
            file.unlink(missing_ok=True)

    def undecoded(self) -> list[int]:
        """The positions of the examples that no earlier shard holds."""
        return [position for position in range(len(self.examples)) if position not in self.known]

    def files(self) -> set[str]:
        """Those that building it reads."""
        return {file for position in self.undecoded() for file in self.examples.files(position)}


def _shards_in(record: Path) -> dict[Path, str]:
    """The shards that a chunk's record lists, with their hashes."""
    return {record.with_name(own["file"]): own["hash"] for own in read_json(record)["shards"]}


def digest_extraction(features: Mapping[str, Feature]) -> str:
    """A hash of the settings and code that turn media into rows."""
    built_in = [FEATURES[own.modality][own.kind] for own in features.values() if not own.code]
    if any(own.code for own in features.values()):  # which may build on any of ours
        built_in = sorted({kind for kinds in FEATURES.values() for kind in kinds.values()})
    settings = {name: feature.identity() for name, feature in features.items()}
    return digest(settings, digest_code("mmflow.data.extraction", *built_in))


def libraries_of(features: Mapping[str, Feature]) -> set[str]:
    return {"numpy", *(name for feature in features.values() for name in feature.libraries)}


def plan_chunks(
    listing: Listing, features: Mapping[str, Feature], cache: Path, redo_mark: str = ""
) -> list[Chunk]:
    """Cut a listing into chunks, whose records lie in `cache` under a key of all that they use."""
    versions = library_versions(libraries := libraries_of(features))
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
        for start, stop in _runs(examples.table, work)
    ]


def _runs(table: pa.Table, work: np.ndarray) -> Iterator[tuple[int, int]]:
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
    if not (chunks and (records := sorted(chunks[0].record.parent.glob("*.json")))):
        return
    contents = [reusable_contents(chunk.examples.table) for chunk in chunks]
    wanted = {content for own in contents for content in own} - {None}
    places: dict[str | None, tuple[Path, int]] = {}
    for shard, expected in (pair for record in records for pair in _shards_in(record).items()):
        try:
            (stored := read_shard(shard).select(["content", "missing"])).validate(full=True)
        except (OSError, KeyError, UnicodeError, pa.ArrowException):
            continue  # damaged, so its examples are decoded again
        rows = {own: row for row, own in enumerate(reusable_contents(stored)) if own in wanted}
        if rows and has_digest(shard, expected):
            places |= {content: (shard, row) for content, row in rows.items()}
    for chunk, own in zip(chunks, contents, strict=True):
        chunk.known = {at: places[content] for at, content in enumerate(own) if content in places}


def reusable_contents(table: pa.Table | pa.RecordBatch) -> list[str | None]:
    """Each row's `content`; or None if it lacks an input, as its hashes may then be of any."""
    return pc.if_else(table["missing"].is_null(), table["content"], None).to_pylist()
