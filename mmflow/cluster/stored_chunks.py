"""Building chunks whose media lies in a bucket, or whose shards pass through shared storage."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from mmflow.core.buckets import SCHEMES
from mmflow.core.files import read_json, write_json
from mmflow.core.settings import with_paths
from mmflow.core.storage import Blob, DamagedBlob, Storage, download, side_by_side
from mmflow.data.chunks import Chunk
from mmflow.data.embedded import Embedded
from mmflow.data.example_table import ExampleTable, as_path
from mmflow.data.isolation import build_safely
from mmflow.data.tables.table import objects


def _key(chunk: Chunk) -> str:
    return f"chunks/{chunk.record.parent.name}/{chunk.record.name}"


def stored_chunks(storage: Storage, chunks: list[Chunk]) -> list[Chunk]:
    """Return the chunks that shared storage has a record of. All must be of one dataset."""
    keys = storage.keys(_key(chunks[0]).rpartition("/")[0]) if chunks else set()
    return [chunk for chunk in chunks if _key(chunk) in keys]


def restore_chunk(storage: Storage, chunk: Chunk) -> bool:
    """Copy a chunk from shared storage into the project's cache.

    Returns:
        False if the storage lacks the chunk, or has a damaged copy.
    """
    if not (record := storage.get_json(_key(chunk))):
        return False
    try:
        for shard in record["shards"]:
            storage.get_blob((shard["hash"], shard["bytes"]), chunk.record.with_name(shard["file"]))
    except DamagedBlob:
        return False
    write_json(chunk.record, record)
    return True


def discard_chunk(chunk: Chunk) -> None:
    """Take a chunk out of the project's cache, and out of shared storage."""
    if storage := Storage.configured():
        storage.delete_file(_key(chunk))
    chunk.discard()


@dataclass
class ChunkOrder:
    """A chunk, with what its builder needs if it has none of the driver's files."""

    chunk: Chunk
    storage: Storage | None
    away: bool = False  # built on another machine's disk
    sent: dict[Path, Blob] = field(default_factory=dict)  # the driver's files, now in the storage
    kept: dict[Path, Blob] = field(default_factory=dict)  # the same, of use to every chunk

    @classmethod
    def for_cluster(cls, chunks: list[Chunk], storage: Storage, project: Path) -> list[Self]:
        """Upload the files that other nodes will need, and return an order for each chunk.

        These are the media within the `project` folder, older shards that rows are copied from, and
        the files that the features' settings name.
        """
        chunk_files = [
            {file for file in map(as_path, chunk.files()) if file.is_relative_to(project)}
            | {shard for shard, _ in chunk.known.values()}
            for chunk in chunks
        ]
        feature_files = [
            file for feature in chunks[0].features.values() for file in feature.files()
        ]
        files = list(set(feature_files).union(*chunk_files))
        blobs = dict(zip(files, side_by_side(storage.put_blob, files), strict=True))
        kept = {file: blobs[file] for file in feature_files}
        return [
            cls(chunk, storage, True, {file: blobs[file] for file in sent}, kept)
            for chunk, sent in zip(chunks, chunk_files, strict=True)
        ]

    def build(self) -> None:
        """Fetch the chunk's files, build it, and upload its shards if there is a storage."""
        with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
            chunk = self._fetched(Path(scratch))
            build_safely(chunk)
            if storage := self.storage:
                for shard in read_json(chunk.record)["shards"]:
                    file = chunk.record.with_name(shard["file"])
                    storage.put_blob(file, (shard["hash"], shard["bytes"]))
                storage.put(chunk.record, _key(self.chunk))

    def _fetched(self, scratch: Path) -> Chunk:
        """Download the chunk's remote files, and return a chunk that names the local copies."""
        chunk, storage = self.chunk, self.storage
        remote = [*self.sent, *_to_download(chunk)]
        # Decoders can go by a file's suffix.
        local_paths = {
            file: scratch / f"{number}{file.suffix}" for number, file in enumerate(remote)
        }

        def fetch(file: Path) -> None:
            if storage and file in self.sent:
                storage.get_blob(self.sent[file], local_paths[file])
            else:
                download(file, local_paths[file])

        if local_paths:
            side_by_side(fetch, local_paths)
            known = {
                key: (local_paths.get(file, file), row) for key, (file, row) in chunk.known.items()
            }
            chunk = replace(chunk, examples=_moved(chunk.examples, local_paths), known=known)
        if not (storage and self.away):
            return chunk
        copies = {
            str(file): str(storage.local_copy({file.name: blob}) / file.name)
            for file, blob in self.kept.items()
        }
        features = {
            name: feature.with_settings(with_paths(feature.model_dump(mode="json"), copies))
            for name, feature in chunk.features.items()
        }
        return replace(chunk, features=features, record=scratch / chunk.record.name)


def _to_download(chunk: Chunk) -> list[Path]:
    """Return the chunk's media files that lie in buckets, except containers.

    A container is read where it lies, since a chunk needs only a part of it.
    """
    if not (files := {file for file in chunk.files() if file.startswith(SCHEMES)}):
        return []
    for name in chunk.examples.media_inputs:
        sources = chunk.examples.sources[name]
        files -= {source.container for source in sources if isinstance(source, Embedded)}
    return list(map(as_path, files))


def _moved(examples: ExampleTable, local_paths: dict[Path, Path]) -> ExampleTable:
    """Return the examples with each downloaded file replaced by its local copy."""
    places = {str(file): str(copy) for file, copy in local_paths.items()}

    def move(source: Any) -> Any:
        if isinstance(source, Embedded):
            return source._replace(container=move(source.container))
        if isinstance(source, tuple):
            return tuple(map(move, source))
        return places.get(source, source) if isinstance(source, str) else source

    moved = {
        name: objects(map(move, examples.sources[name]), len(examples))
        for name in examples.media_inputs
    }
    return replace(examples, sources=examples.sources | moved)
