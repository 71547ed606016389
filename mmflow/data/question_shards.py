"""Streaming a corpus's questions and scenes into shards, a few hundred at a time."""

import gc
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.hashing import digest
from mmflow.data.corpora import Reader
from mmflow.data.questions import SCENE_COLUMNS, Question
from mmflow.data.shards import QUESTION_SCHEMA, SHARD_BYTES, describe_shard, schema_of, write_shard

_CONVERTED_AT_ONCE = 500  # few enough that their Python objects stay in the processor's cache
_SCENES = schema_of(SCENE_COLUMNS)


class QuestionWriter:
    """`images` maps each usable image to its hash. It is None if the dataset takes no images."""

    def __init__(self, reader: Reader, path: Path, images: dict[str, str] | None) -> None:
        self._reader, self._path, self._images = reader, path, images
        self._scenes: dict[str, str] = {}
        self._id_hashes: list[np.ndarray] = []
        self.lacking: Counter[str] = Counter()  # questions, by the image that they lack
        self.listed: Counter[str | None] = Counter()  # questions, by split
        self.lacking_by_split: Counter[tuple[str | None, str]] = Counter()  # and by image

    @property
    def dropped(self) -> set[str]:
        """The lacking images that have no scene either, so that their questions are left out."""
        return self.lacking.keys() - self._scenes.keys()

    @property
    def without_image(self) -> int:
        """How many questions are kept for their scene."""
        return sum(count for image, count in self.lacking.items() if image in self._scenes)

    def write(self, folder: Path) -> list[dict[str, Any]]:
        """Returns the manifest's entry for each shard."""
        files = self._reader.annotations(self._path)
        scenes = (batch for file in files.get("scenes", ()) for batch in self._scene_batches(file))
        questions = (b for file in files["questions"] for b in self._question_batches(file))
        gc.disable()  # JSON has no cycles, and looking for them would take a third of the time
        try:
            shards = _write(scenes, folder, "scenes/") + _write(questions, folder, "")
        finally:
            gc.enable()
        self._refuse_repeated_ids(files["questions"])
        return shards

    def _scene_batches(self, file: Path) -> Iterator[pa.RecordBatch]:
        for scenes in _runs(self._reader.scenes(file)):
            for scene in scenes:
                if scene["id"] in self._scenes:
                    raise MmflowError(f"{file} repeats the scene of {scene['id']}. Delete one.")
                self._scenes[scene["id"]] = digest(scene["objects"])
            yield _batch({key: [s[key] for s in scenes] for key in SCENE_COLUMNS}, _SCENES, file)

    def _question_batches(self, file: Path) -> Iterator[pa.RecordBatch]:
        for run in _runs(filter(self._usable, self._reader.questions(self._path, file))):
            columns = {f.name: [getattr(q, f.name) for q in run] for f in fields(Question)}
            columns["group"] = [question.group or question.image_id for question in run]
            columns["content"] = list(map(self._content, columns["image_id"]))
            batch = _batch(columns, QUESTION_SCHEMA, file)
            self._id_hashes.append(np.array([_hash(q.id) for q in run], np.uint64))
            yield batch

    def _usable(self, question: Question) -> bool:
        self.listed[question.split] += 1
        if self._images is None or question.image_id in self._images:
            return True
        self.lacking[question.image_id] += 1
        self.lacking_by_split[question.split, question.image_id] += 1
        return question.image_id in self._scenes

    def _content(self, image: str) -> str:
        """Questions about the same picture have the same content, so that no split parts them."""
        return (self._images or {}).get(image) or self._scenes.get(image) or digest(image)

    def _refuse_repeated_ids(self, files: list[Path]) -> None:
        hashes = np.sort(np.concatenate([np.zeros(0, np.uint64), *self._id_hashes]))
        if repeated := set(hashes[1:][hashes[1:] == hashes[:-1]].tolist()):
            for file in files:
                for question in self._reader.questions(self._path, file):
                    if _hash(question.id) in repeated:
                        raise MmflowError(
                            f"{file} lists {question.id!r}, which is listed twice. "
                            "Delete one, or give each an id."
                        )


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def _runs(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, _CONVERTED_AT_ONCE)), [])


def _batch(columns: dict[str, list[Any]], schema: pa.Schema, file: Path) -> pa.RecordBatch:
    size, arrays = len(columns["id"]), []
    for field in schema:
        try:
            values = columns.get(field.name)
            arrays.append(pa.array(values, field.type) if values else pa.nulls(size, field.type))
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise MmflowError(
                f"{file}: from {columns['id'][0]!r} to {columns['id'][-1]!r}, some {field.name} "
                f"has the wrong form ({error}). Mend it."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _write(batches: Iterable[pa.RecordBatch], folder: Path, table: str) -> list[dict[str, Any]]:
    shards: list[dict[str, Any]] = []
    held, size = [], 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            held.append(batch)
            size += batch.nbytes
        if held and (batch is None or size >= SHARD_BYTES):
            name, whole = f"{table}{len(shards):05}.arrow", pa.concat_batches(held)
            write_shard(folder / name, whole)
            shards.append(describe_shard(folder / name, len(whole)) | {"file": name})
            held, size = [], 0
    return shards
