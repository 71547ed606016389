"""Building a chunk: decoding its examples, and writing their features as shards."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.core.files import write_json
from mmflow.data.chunks import Chunk, reusable_contents
from mmflow.data.embedded import Embedded, read_embedded
from mmflow.data.example import BadMedia, Example, NoSoundTrack
from mmflow.data.example_table import files_in
from mmflow.data.features import Record
from mmflow.data.inputs import extract_input, finish_in_batches, input_columns
from mmflow.data.shards import (
    METADATA,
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

_LARGEST_GAP = 0.5  # seconds
_REPEATED = "repeated inputs"  # a record's key for those that it shares with the record before


def build_chunk(chunk: Chunk, starting: Callable[[int], None]) -> None:
    """Extract a chunk's features, and write its shards and then its record.

    Args:
        chunk: The chunk to build.
        starting: Called with an example's position before it is decoded, and with -1 afterwards, so
            that a crash can be traced to its file.
    """
    metadata = [name for name in chunk.examples.table.column_names if name.startswith(METADATA)]
    schema = shard_schema(chunk.features, metadata)
    shards: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(prefix="mmflow-") as scratch:
        extraction = _Extraction(chunk, Path(scratch))
        records = finish_in_batches(chunk.features, extraction.records(starting))
        for batch in by_bytes(extraction.with_repeats_filled(records), SHARD_BYTES):
            file = chunk.record.with_name(f"{chunk.record.stem}-{len(shards)}.arrow")
            write_shard(file, to_batch(batch, schema))
            shards.append(describe_shard(file, len(batch)))
    write_json(chunk.record, {"shards": shards, "rejected": extraction.rejected})


class _Extraction:
    def __init__(self, chunk: Chunk, scratch: Path) -> None:
        self._chunk, self._scratch = chunk, scratch
        self._columns = {
            name: input_columns(name, feature) for name, feature in chunk.features.items()
        }
        self._open_shard = functools.cache(lambda shard: Dataset([read_shard(shard)], {}))
        self._file_numbers = itertools.count()
        # Each example's position, the input at fault if one is, and the reason.
        self.rejected: list[tuple[int, str | None, str]] = []

    def records(self, starting: Callable[[int], None]) -> Iterator[tuple[Record, list[str]]]:
        """Yield each usable example's row, with the names of the inputs extracted for it."""
        examples, last_content = self._chunk.examples, None
        contents = reusable_contents(examples.table)
        for position, (record, example) in enumerate(examples.rows()):
            # Equal content vouches for an example's files, and not for the cells beside them.
            in_files = [n for n in examples.media_inputs if files_in(examples.sources[n][position])]
            place, copied = self._chunk.known.get(position), []
            if place:
                copied = in_files
                record |= self._stored(place, copied)
            elif last_content and contents[position] == last_content:  # as for an image's captions
                copied = record[_REPEATED] = in_files
            names = [n for n in self._columns if n not in (*copied, *(record["missing"] or ()))]
            starting(position)
            is_usable = self._extract(position, example, names, record)
            starting(-1)
            if is_usable:
                last_content = None if record["missing"] else contents[position]
                yield record, names

    def with_repeats_filled(self, records: Iterator[Record]) -> Iterator[Record]:
        """Give finished records the features that they share with the record before them."""
        last: Record = {}
        for record in records:
            for name in record.get(_REPEATED, ()):
                record |= {column: last[column] for column in self._columns[name]}
            last = record
            yield record

    def _extract(self, position: int, example: Example, names: list[str], record: Record) -> bool:
        """Add these inputs to the record, or else note why the example is rejected."""
        name, unpacked = None, []
        try:
            if position in self._chunk.crashed:
                raise BadMedia(self._chunk.crashed[position])
            unpacked = self._unpack(example, names)
            for name in names:
                record |= self._features_or_gap(name, example, record)
            name = None
            _check_in_sync(record, example, getattr(self._chunk.features.get("video"), "fps", None))
        except BadMedia as reason:
            self.rejected.append((position, name, str(reason)))
            return False
        finally:
            for file in unpacked:
                file.unlink()
        return True

    def _features_or_gap(self, name: str, example: Example, record: Record) -> Record:
        """In a study of a video's picture and sound, a silent one only lacks an input."""
        try:
            return self._features_of(name, example)
        except NoSoundTrack:
            missing = sorted([name, *(record["missing"] or ())])
            features = self._chunk.features
            if features[name].kind != "pretrained" or len(missing) == len(features):
                raise
            return {"missing": missing}

    def _features_of(self, name: str, example: Example) -> Record:
        feature = self._chunk.features[name]
        try:
            return extract_input(name, feature, example)
        except (MmflowError, MemoryError, ImportError):
            raise
        except Exception as error:
            if feature.code or (feature.uses_gpu and isinstance(error, RuntimeError | OSError)):
                raise  # the fault of the user's code or of the machine, and not of the file
            raise BadMedia(f"cannot be decoded ({type(error).__name__}: {error})") from None

    def _unpack(self, example: Example, names: list[str]) -> list[Path]:
        """Make a file of each embedded input, so that features need to know only files."""
        files: dict[Embedded, Path] = {}
        for name in names:
            if isinstance(source := example.media.get(name), Embedded):
                if source not in files:
                    files[source] = self._scratch / f"{next(self._file_numbers)}{source.suffix}"
                    files[source].write_bytes(read_embedded(source))
                example.media[name] = files[source]
        return list(files.values())

    def _stored(self, place: tuple[Path, int], names: list[str]) -> Record:
        shard, row = self._open_shard(place[0]), place[1]
        columns: dict[str, pa.DataType] = {}
        for name in names:
            columns |= self._columns[name]
        return {
            name: shard.arrays(name)[row] if holds_arrays(dtype) else shard.table[name][row].as_py()
            for name, dtype in columns.items()
        }


def _check_in_sync(record: Record, example: Example, fps: float | None) -> None:
    """Raise `BadMedia` if an example's audio and video start or end too far apart."""
    if "frame_times" in record and "seconds" in record and not example.frames:
        times = record["frame_times"]
        period = 1 / fps if fps else (times[-1] - times[0]) / max(len(times) - 1, 1)
        sound = (record["sound_start"], record["sound_start"] + record["seconds"])
        gap = max(abs(sound[0] - times[0]), abs(sound[1] - times[-1] - period))
        if gap > _LARGEST_GAP + period:
            raise BadMedia(f"has sound and picture whose ends lie {gap:.1f} s apart. Trim one")
