"""Building chunks whose media lies in a bucket, or whose shards pass through shared storage."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from mmflow.core.buckets import BucketPath
from mmflow.core.files import read_json, write_json
from mmflow.core.settings import with_paths
from mmflow.core.storage import Blob, DamagedBlob, Storage, download, side_by_side
from mmflow.data.chunks import Chunk
from mmflow.data.example import files_of
from mmflow.data.isolation import build_safely
from mmflow.data.listing import Item


def _key(chunk: Chunk) -> str:
    return f"chunks/{chunk.record.parent.name}/{chunk.record.name}"


def stored_chunks(storage: Storage, chunks: list[Chunk]) -> list[Chunk]:
    keys = storage.keys(_key(chunks[0]).rpartition("/")[0]) if chunks else set()
    return [chunk for chunk in chunks if _key(chunk) in keys]


def restore_chunk(storage: Storage, chunk: Chunk) -> bool:
    """Copy it into the project's cache. False if the storage does not have it whole."""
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


def media_of(chunk: Chunk) -> set[Path]:
    """The files that building it decodes."""
    return {file for item in chunk.undecoded() for file in item.example.files()}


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
        """Sends media that lies in the project, older shards to copy from, and features' files."""
        own = [
            {file for file in media_of(chunk) if file.is_relative_to(project)}
            | {shard for shard, _ in chunk.known.values()}
            for chunk in chunks
        ]
        named = [file for feature in chunks[0].features.values() for file in feature.files()]
        files = list(set(named).union(*own))
        blobs = dict(zip(files, side_by_side(storage.put_blob, files), strict=True))
        kept = {file: blobs[file] for file in named}
        return [
            cls(chunk, storage, True, {file: blobs[file] for file in sent}, kept)
            for chunk, sent in zip(chunks, own, strict=True)
        ]

    def build(self) -> None:
        with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
            build_safely(chunk := self._fetched(Path(scratch)))
            if storage := self.storage:
                for shard in read_json(chunk.record)["shards"]:
                    file = chunk.record.with_name(shard["file"])
                    storage.put_blob(file, (shard["hash"], shard["bytes"]))
                storage.put(chunk.record, _key(self.chunk))

    def _fetched(self, scratch: Path) -> Chunk:
        """The chunk, with every file that it names on this machine."""
        chunk, storage = self.chunk, self.storage
        remote = [*self.sent, *(file for file in media_of(chunk) if isinstance(file, BucketPath))]
        # Decoders can go by a file's suffix.
        here = {file: scratch / f"{number}{file.suffix}" for number, file in enumerate(remote)}

        def fetch(file: Path) -> None:
            if storage and file in self.sent:
                storage.get_blob(self.sent[file], here[file])
            else:
                download(file, here[file])

        if here:
            side_by_side(fetch, here)
            known = {key: (here.get(file, file), row) for key, (file, row) in chunk.known.items()}
            chunk = replace(chunk, items=[_moved(item, here) for item in chunk.items], known=known)
        if not (storage and self.away):
            return chunk
        copies = {
            str(file): str(storage.local_copy({file.name: blob}) / file.name)
            for file, blob in self.kept.items()
        }
        features = {
            modality: feature.model_validate(with_paths(feature.model_dump(mode="json"), copies))
            for modality, feature in chunk.features.items()
        }
        return replace(chunk, features=features, record=scratch / chunk.record.name)


def _moved(item: Item, here: dict[Path, Path]) -> Item:
    media = dict(item.example.media)
    for modality, source in media.items():
        if files := tuple(here.get(file, file) for file in files_of(source)):
            media[modality] = files if isinstance(source, tuple) else files[0]
    return replace(item, example=replace(item.example, media=media))
