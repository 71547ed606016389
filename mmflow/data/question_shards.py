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
from mmflow.data.example_table import ExampleTable, rejection
from mmflow.data.file_hashes import MISSING
from mmflow.data.layouts import Accounts, Layout, Written
from mmflow.data.questions import POINTS, QUESTION_COLUMNS, SIDE_KEYS, Question, scene_columns
from mmflow.data.shards import (
    LISTED_COLUMNS,
    METADATA,
    SHARD_BYTES,
    describe_shard,
    schema_of,
    write_shard,
)

_CONVERTED_AT_ONCE = 500  # few enough that their Python objects stay in the processor's cache


class QuestionLayout(Layout):
    """A layout in which each row is a question. The reader's examples are the side table `images`.

    Args:
        reader: A reader with the methods `questions` and `scenes`.
        path: The corpus.
        annotations: The corpus's files by role, as `Reader.annotations` returns them.
    """

    examples_table = "images"
    may_lack_media = True

    def __init__(self, reader: Any, path: Path, annotations: dict[str, list[Path]]) -> None:
        self._reader, self._path, self._annotations = reader, path, annotations
        self._images: dict[str, str] | None = None  # each one's hash, if the dataset takes images
        self._scenes: dict[str, str] = {}
        self._object_keys: set[str] | None = None  # those of the first object
        self._id_hashes: list[np.ndarray] = []
        self._listed: Counter[str | None] = Counter()  # questions, by split
        self._lacking: Counter[tuple[str | None, str]] = Counter()  # by the image that they lack

    def files(self) -> list[Path]:
        return [file for files in self._annotations.values() for file in files]

    def describe(self, examples: ExampleTable) -> str:
        files = self._annotations["questions"]
        for file in files:  # reading them whole would take as long as preparing them
            next(self._reader.questions(self._path, file), None)
        names = ", ".join(file.name for file in files)
        return f"{len(examples)} images listed, with questions in {names}"

    def write(self, folder: Path, examples: ExampleTable, skips_missing: bool) -> Written:
        if self._reader.inputs:
            pairs = (examples.table[name].to_pylist() for name in ("id", "content"))
            self._images = dict(zip(*pairs, strict=True))
        shards = self._write_tables(folder)
        lacking: Counter[str] = Counter()
        for (_, image), count in self._lacking.items():
            lacking[image] += count
        faulty = {fault["id"] for fault in examples.faults}
        absent = sorted(lacking.keys() - self._scenes - faulty)
        mark = {"skipped": True} if skips_missing else {}
        faults = examples.faults + [rejection(name, None, None, MISSING) | mark for name in absent]
        faults = [fault | {"questions": lacking[fault["id"]]} for fault in faults]
        rows = sum(shard["rows"] for shard in shards if "/" not in shard["file"])
        if not rows:
            cause = f"lacks the images that it asks about, such as {absent[0]}" if absent else ""
            hint = " For the questions alone, set `features: {}`." if absent else ""
            raise MmflowError(f"{self._path} {cause or 'lists no questions'}. Check `path`.{hint}")
        accounts = Accounts(self._listed, Counter(), Counter())
        skipped = {fault["id"] for fault in faults if "skipped" in fault}
        for (split, image), count in self._lacking.items():
            if image not in self._scenes:  # with which its questions are kept
                (accounts.skipped if image in skipped else accounts.rejected)[split] += count
        without_image = sum(count for image, count in lacking.items() if image in self._scenes)
        manifest: dict[str, Any] = {"images": len(examples), "without_image": without_image}
        manifest["side_keys"] = SIDE_KEYS
        return Written(
            shards, accounts, faults, manifest, f"{rows} questions, {len(examples)} images"
        )

    def _write_tables(self, folder: Path) -> list[dict[str, Any]]:
        files = self._annotations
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
        for scenes in _batched(self._reader.scenes(file)):
            for scene in scenes:
                if scene["id"] in self._scenes:
                    raise MmflowError(f"{file} repeats the scene of {scene['id']}. Delete one.")
                self._scenes[scene["id"]] = digest(scene["objects"])
                self._require_same_attributes(scene, file)
            dtypes = scene_columns(sorted((self._object_keys or set()).difference(POINTS)))
            columns = {key: [scene[key] for scene in scenes] for key in dtypes}
            yield _batch(columns, schema_of(dtypes), file)

    def _require_same_attributes(self, scene: dict[str, Any], file: Path) -> None:
        for thing in scene["objects"]:
            self._object_keys = self._object_keys or set(thing)
            if thing.keys() != self._object_keys:
                raise MmflowError(
                    f"{file}: in the scene of {scene['id']}, an object differs from the first "
                    f"one in having {' and '.join(sorted(thing.keys() ^ self._object_keys))} or "
                    "not. Give every object the same attributes, as text."
                )

    def _question_batches(self, file: Path) -> Iterator[pa.RecordBatch]:
        for run in _batched(filter(self._usable, self._reader.questions(self._path, file))):
            columns = {f.name: [getattr(q, f.name) for q in run] for f in fields(Question)}
            columns["group"] = [question.group or question.image_id for question in run]
            columns["content"] = list(map(self._content, columns["image_id"]))
            dtypes = LISTED_COLUMNS | QUESTION_COLUMNS
            metadata = [question.metadata or {} for question in run]
            for key in dict.fromkeys(key for cells in metadata for key in cells):
                dtypes[METADATA + key] = pa.large_string()
                columns[METADATA + key] = [cells.get(key) for cells in metadata]
            batch = _batch(columns, schema_of(dtypes), file)
            self._id_hashes.append(np.array([_hash(q.id) for q in run], np.uint64))
            yield batch

    def _usable(self, question: Question) -> bool:
        self._listed[question.split] += 1
        if self._images is None or question.image_id in self._images:
            return True
        self._lacking[question.split, question.image_id] += 1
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


def _batched(items: Iterable[Any]) -> Iterator[list[Any]]:
    return map(list, itertools.batched(items, _CONVERTED_AT_ONCE))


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
    pending, size = [], 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            pending.append(batch)
            size += batch.nbytes
        if pending and (batch is None or size >= SHARD_BYTES):
            name = f"{table}{len(shards):05}.arrow"
            tables = [pa.Table.from_batches([part]) for part in pending]
            combined = pa.concat_tables(tables, promote_options="default").combine_chunks()
            (whole,) = combined.to_batches()
            write_shard(folder / name, whole)
            shards.append(describe_shard(folder / name, len(whole)) | {"file": name})
            pending, size = [], 0
    return shards
