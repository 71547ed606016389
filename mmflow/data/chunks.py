"""Chunks: the unit in which features are extracted and cached.

A chunk is a run of examples in id order. Its ends depend on the examples near them and on nothing
else, so a few new files change a few chunks, whatever the worker count. A changed chunk copies the
rows that older shards already hold, and decodes only the rest.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from mmflow.core.code import digest_code
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest, has_digest
from mmflow.core.machine import library_versions
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import FEATURES, Feature, Record, finish_in_batches
from mmflow.data.listing import Item
from mmflow.data.shards import (
    SHARD_BYTES,
    Dataset,
    by_bytes,
    describe_shard,
    holds_arrays,
    read_shard,
    shard_schema,
    to_batch,
    write_shard,
)

CHUNK_BYTES = 24 << 20  # of work, on average
_LARGEST_GAP = 0.5  # seconds


@dataclass
class Chunk:
    items: list[Item]
    features: Mapping[str, Feature]
    record: Path  # written last: lists the chunk's shards, which lie beside it, and its rejects
    known: dict[str, tuple[Path, int]] = field(default_factory=dict)  # content: shard and row
    crashed: dict[int, str] = field(default_factory=dict)  # position: reason

    def is_built(self) -> bool:
        """Whether the cache holds it undamaged, which takes reading its shards."""
        return self.record.exists() and all(
            has_digest(file, content) for file, content in _shards_in(self.record).items()
        )

    def discard(self) -> None:
        for file in *_shards_in(self.record), self.record:
            file.unlink(missing_ok=True)

    def undecoded(self) -> list[Item]:
        return [item for item in self.items if item.content not in self.known]


def _shards_in(record: Path) -> dict[Path, str]:
    """The shards that a chunk's record lists, with their hashes."""
    return {record.with_name(own["file"]): own["hash"] for own in read_json(record)["shards"]}


def digest_extraction(features: Mapping[str, Feature]) -> str:
    """A hash of the settings and code that turn media into rows."""
    code = [FEATURES[modality][feature.kind] for modality, feature in features.items()]
    settings = {modality: feature.identity() for modality, feature in features.items()}
    return digest(settings, digest_code(__name__, *code))


def libraries_of(features: Mapping[str, Feature]) -> set[str]:
    return {"numpy", *(name for feature in features.values() for name in feature.libraries)}


def plan_chunks(
    items: list[Item], features: Mapping[str, Feature], cache: Path, redo_mark: str = ""
) -> list[Chunk]:
    """Cut a listing into chunks, whose records lie in `cache` under a key of all that they use."""
    versions = library_versions(libraries := libraries_of(features))
    if absent := libraries - versions.keys():
        raise MmflowError(f"These features need {min(absent)}. Install it with pip.")
    folder = cache / digest(digest_extraction(features), versions, redo_mark)
    return [
        Chunk(run, features, folder / f"{digest([item.listed() for item in run])}.json")
        for run in _runs(items, features)
    ]


def work_of(item: Item, features: Mapping[str, Feature]) -> int:
    """In bytes of compressed audio that take as long to extract."""
    return max(item.size, *(feature.least_work for feature in features.values()))


def _runs(items: list[Item], features: Mapping[str, Feature]) -> Iterator[list[Item]]:
    run, total = [], 0
    for item in items:
        run.append(item)
        total += (size := work_of(item, features))
        draw = xxhash.xxh3_64_intdigest(item.example.id.encode()) / 2**64
        if total > 2 * CHUNK_BYTES or (total > CHUNK_BYTES / 2 and draw < 2 * size / CHUNK_BYTES):
            yield run
            run, total = [], 0
    if run:
        yield run


def find_known_rows(chunks: list[Chunk]) -> None:
    """Tell each chunk which of its examples an earlier shard already holds."""
    wanted = {item.content for chunk in chunks for item in chunk.items}
    places: dict[str, tuple[Path, int]] = {}
    for record in sorted(chunks[0].record.parent.glob("*.json")) if chunks else []:
        for shard, expected in _shards_in(record).items():
            try:
                contents = read_shard(shard)["content"]
                contents.validate(full=True)
            except (OSError, KeyError, UnicodeError, pa.ArrowException):
                continue  # damaged, so its examples are decoded again
            rows = {own: row for row, own in enumerate(contents.to_pylist()) if own in wanted}
            if rows and has_digest(shard, expected):
                places |= {content: (shard, row) for content, row in rows.items()}
    for chunk in chunks:
        chunk.known = {i.content: places[i.content] for i in chunk.items if i.content in places}


def build_chunk(chunk: Chunk, starting: Callable[[int], None]) -> None:
    """Write the chunk's shards and record. `starting` hears each position to be decoded."""
    schema = shard_schema(chunk.features)
    shards: list[dict[str, Any]] = []
    rejected: list[tuple[int, str]] = []
    records = finish_in_batches(chunk.features, _records(chunk, starting, rejected))
    for held in by_bytes(records, SHARD_BYTES):
        file = chunk.record.with_name(f"{chunk.record.stem}-{len(shards)}.arrow")
        write_shard(file, to_batch(held, schema))
        shards.append(describe_shard(file, len(held)))
    write_json(chunk.record, {"shards": shards, "rejected": rejected})


def _records(
    chunk: Chunk, starting: Callable[[int], None], rejected: list[tuple[int, str]]
) -> Iterator[tuple[Record, bool]]:
    """Each usable example's row, and whether it was decoded rather than copied."""
    columns = {modality: feature.columns() for modality, feature in chunk.features.items()}
    open_shard = functools.cache(lambda shard: Dataset([read_shard(shard)], {}))
    for position, item in enumerate(chunk.items):
        record, place = item.listed(), chunk.known.get(item.content)
        starting(position)
        try:
            if position in chunk.crashed:
                raise BadMedia(chunk.crashed[position])
            for modality, feature in chunk.features.items():
                # Equal content vouches for the media, and not for the text beside it.
                if place and modality != "text":
                    record |= _stored(open_shard(place[0]), place[1], columns[modality])
                else:
                    record |= feature.extract(item.example)
            _check_in_step(record, item.example, getattr(chunk.features.get("video"), "fps", None))
        except BadMedia as reason:
            rejected.append((position, str(reason)))
            continue
        finally:
            starting(-1)
        yield record, not place


def _check_in_step(record: Record, example: Example, fps: float | None) -> None:
    if "frame_times" in record and "seconds" in record and not example.frames:
        times = record["frame_times"]
        period = 1 / fps if fps else (times[-1] - times[0]) / max(len(times) - 1, 1)
        sound = (record["sound_start"], record["sound_start"] + record["seconds"])
        gap = max(abs(sound[0] - times[0]), abs(sound[1] - times[-1] - period))
        if gap > _LARGEST_GAP + period:
            raise BadMedia(f"has sound and picture whose ends lie {gap:.1f} s apart. Trim one")


def _stored(shard: Dataset, row: int, columns: Mapping[str, Any]) -> Record:
    return {
        name: shard.arrays(name)[row] if holds_arrays(kind) else shard.table[name][row].as_py()
        for name, kind in columns.items()
    }
