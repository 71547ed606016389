"""Hashing what each example holds, so that work is cached and duplicates are found by content."""

import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from mmflow.core.files import read_json, write_json
from mmflow.core.hashing import digest
from mmflow.core.machine import core_count
from mmflow.data.embedded import Embedded, read_in_order
from mmflow.data.example_table import ExampleTable, files_in
from mmflow.data.file_hashes import FileHashes, hash_files
from mmflow.data.tables.table import TEXT, join_texts

_TIMED = ("audio", "video", "array")  # the modalities that a segment is cut from
_CONTAINERS_AT_ONCE = 4  # each holds a row group in memory
_BYTES_A_SECOND = 32_000  # about what a segment would take as a file


@dataclass
class Listing:
    """A corpus's usable examples, with the hashes in `content` and `recording` filled in."""

    examples: ExampleTable
    sizes: np.ndarray  # (examples,), bytes of media
    cells: pa.Array  # for each example, a hash of the inputs that `content` may not cover
    files: FileHashes

    def digest_rows(self, start: int, stop: int) -> str:
        """Hash the contents of the rows from `start` up to `stop`, wherever their files are."""
        table, state = self.examples.table.slice(start, stop - start), xxhash.xxh3_128()
        for name in table.column_names:
            state.update(name.encode())
            _update_hash(state, table[name].combine_chunks())
        _update_hash(state, self.cells[start:stop])
        return state.hexdigest()

    def digest(self) -> str:
        """Hash the whole listing: its rows, its faults, and the roles and names of its columns."""
        examples = self.examples
        faults = [
            (fault["id"], fault["reason"], fault["split"])
            for fault in examples.faults
            # A file that only lies beside the corpus is not sent to a cluster.
            if not (fault.get("skipped") and fault["file"])
        ]
        rows = self.digest_rows(0, len(examples))
        return digest(rows, sorted(faults, key=str), examples.roles, examples.names)


def _update_hash(state: Any, array: pa.Array) -> None:
    """Hash an array's values, and nothing of how Arrow has laid them out."""
    state.update(array.is_null().to_numpy(zero_copy_only=False))
    array = array.drop_null()
    if not len(array):
        return
    if pa.types.is_large_string(array.type):
        offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset :][: len(array) + 1]
        state.update(np.diff(offsets))
        state.update(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    elif pa.types.is_large_list(array.type):
        state.update(pc.list_value_length(array).to_numpy())
        _update_hash(state, array.flatten())
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            _update_hash(state, child)
    else:
        state.update(array.to_numpy(zero_copy_only=False))


@dataclass
class _Media:
    """The hashes, sizes and faults of one input, for every row."""

    hashes: pa.Array  # of its whole files, or null if it has none
    sizes: np.ndarray
    faults: dict[int, tuple[str, str]]  # by row: a file, and why it cannot be used


def hash_examples(examples: ExampleTable, max_bytes: float, memo: Path) -> Listing:
    """Hash each example's media, and reject those whose files cannot be used.

    Args:
        examples: The examples, as `read_examples` returns them.
        max_bytes: The largest size that a media file may have.
        memo: The file that caches hashes between runs. Those of embedded media are kept beside it.
    """
    inputs = {name: examples.sources[name] for name in examples.media_inputs}
    paths = {name: _plain_paths(sources) for name, sources in inputs.items()}
    others = {name: _other_files(inputs[name], paths[name]) for name in inputs}
    all_files = [*paths.values(), *(pa.array(list(names), TEXT) for names in others.values())]
    distinct = pa.chunked_array(all_files, TEXT).unique().drop_null()
    containers = [file for flags in others.values() for file in flags if flags[file]]
    is_container = pc.is_in(distinct, pa.array(containers, TEXT)).to_numpy(zero_copy_only=False)
    files = hash_files(distinct, np.where(is_container, math.inf, max_bytes), memo)
    media = {
        name: _hash_input(inputs[name], paths[name], files, max_bytes, memo) for name in inputs
    }

    cells, sizes = _hash_cells(examples)
    content, recording = _contents(examples, media, cells)
    sizes += sum((medium.sizes for medium in media.values()), np.zeros(len(examples), np.int64))
    seconds = examples.table["duration"].to_numpy()
    sizes = np.fmin(sizes, seconds * _BYTES_A_SECOND).astype(np.int64)
    examples = examples.with_column("content", content).with_column("recording", recording)
    faults = {
        row: fault for medium in reversed(media.values()) for row, fault in medium.faults.items()
    }
    kept = np.delete(np.arange(len(examples)), list(faults))
    return Listing(examples.without(faults), sizes[kept], cells.take(kept), files)


def _plain_paths(sources: np.ndarray) -> pa.Array:
    """Return the path of each source that is one whole file, and null for the others."""
    return pa.array([source if type(source) is str else None for source in sources], TEXT)


def _null_rows(paths: pa.Array) -> list[int]:
    return pc.indices_nonzero(paths.is_null()).to_pylist() if paths.null_count else []


def _other_files(sources: np.ndarray, paths: pa.Array) -> dict[str, bool]:
    """Map each frame image and container file to whether it is a container."""
    others = sources[_null_rows(paths)]
    return {file: isinstance(source, Embedded) for source in others for file in files_in(source)}


def _hash_input(
    sources: np.ndarray, paths: pa.Array, files: FileHashes, max_bytes: float, memo: Path
) -> _Media:
    indices = files.places(paths)
    hashes = files.hashes.take(indices)
    sizes = pa.array(files.stamps[:, 0]).take(indices).fill_null(0).to_numpy().copy()
    bad = pc.indices_nonzero(pc.and_(paths.is_valid(), hashes.is_null())).to_pylist()
    faults = {row: (sources[row], files.faults[sources[row]]) for row in bad}
    rows = [row for row in _null_rows(paths) if files_in(sources[row])]
    if not rows:
        return _Media(hashes, sizes, faults)

    names = pa.array(list(_other_files(sources, paths)), TEXT)
    indices = files.places(names).to_numpy()
    hashes_and_sizes = zip(
        files.hashes.take(indices).to_pylist(), files.stamps[indices, 0], strict=True
    )
    known = dict(zip(names.to_pylist(), hashes_and_sizes, strict=True))
    others: list[str | None] = [None] * len(sources)
    embedded: list[tuple[str, list[int]]] = []  # each container, with its rows
    for container, run in itertools.groupby(rows, lambda row: files_in(sources[row])):
        run_rows = list(run)
        if file := next((file for file in container if file in files.faults), None):
            faults |= dict.fromkeys(run_rows, (file, files.faults[file]))
        elif isinstance(sources[run_rows[0]], Embedded):
            embedded.append((container[0], run_rows))
        else:
            frames = [known[file][0] for file in container]
            for row in run_rows:
                others[row] = digest(frames) if frames[1:] else frames[0]
                sizes[row] = sum(known[file][1] for file in container)

    def hash_members(run: tuple[str, list[int]]) -> list[Any]:
        return _hash_members(list(sources[run[1]]), known[run[0]][0], memo.parent)

    with ThreadPoolExecutor(min(core_count(), _CONTAINERS_AT_ONCE)) as pool:
        for (file, run_rows), members in zip(
            embedded, pool.map(hash_members, embedded), strict=True
        ):
            for row, (member_hash, member_size) in zip(run_rows, members, strict=True):
                others[row], sizes[row] = member_hash, member_size
                if not 0 < member_size <= max_bytes:
                    cause = "over `max_file_mb`" if member_size else "empty"
                    faults[row] = (file, f"holds a file that is {cause}")
    return _Media(pc.coalesce(hashes, pa.array(others, TEXT)), sizes, faults)


def _hash_members(members: list[Embedded], container_hash: str, folder: Path) -> list[Any]:
    """Return the hash and size of some files inside one container, cached in `folder`."""
    memo = folder / f"{digest(container_hash, [member[1:3] for member in members])}.json"
    if memo.exists():
        return read_json(memo)
    contents = read_in_order(members)
    hashes_and_sizes = [(xxhash.xxh3_128_hexdigest(content), len(content)) for content in contents]
    write_json(memo, hashes_and_sizes)
    return hashes_and_sizes


def _hash_array(array: np.ndarray) -> str:
    return digest(array.shape, xxhash.xxh3_128_hexdigest(array.tobytes()))


def _hash_cells(examples: ExampleTable) -> tuple[pa.Array, np.ndarray]:
    """Return a hash of each row's inputs that are not in files (or null), and their bytes."""
    hashes: list[str | None] = [None] * len(examples)
    sizes = np.zeros(len(examples), np.int64)
    for name, sources in examples.sources.items():
        is_media = name in examples.media_inputs
        for row, source in enumerate(sources):
            if isinstance(source, np.ndarray):
                value = str(source.shape).encode() + source.tobytes()
            elif is_media or source is None:
                continue
            else:
                value = repr(source).encode()
            sizes[row] += len(value)
            hashes[row] = xxhash.xxh3_128_hexdigest(f"{hashes[row]}{name}".encode() + value)
    return pa.array(hashes, TEXT), sizes


def _contents(
    examples: ExampleTable, media: dict[str, _Media], cells: pa.Array
) -> tuple[pa.Array, pa.Array]:
    """Return the columns `content` and `recording`, each with space-separated hashes of media."""
    table, size = examples.table, len(examples)
    is_cut = pc.or_(table["start"].is_valid(), table["frames"].is_valid())
    is_cut = pc.or_(is_cut, table["channel"].is_valid()).combine_chunks()
    cuts = table.select(["start", "duration", "frames", "channel"]).filter(is_cut).to_pylist()
    parts, arrays = [], []
    for name, medium in media.items():
        hashes, modality = medium.hashes, examples.modalities[name]
        if cuts and modality in _TIMED:
            wholes = hashes.filter(is_cut).to_pylist()
            digests = [
                whole and _hash_cut(whole, cut, modality)
                for whole, cut in zip(wholes, cuts, strict=True)
            ]
            hashes = pc.replace_with_mask(hashes, is_cut, pa.array(digests, TEXT))
        parts.append(hashes)
        if modality in ("image", "series") and hashes.null_count:
            sources = examples.sources[name]
            digests = [_hash_array(s) if isinstance(s, np.ndarray) else None for s in sources]
            arrays.append(pa.array(digests, TEXT))
    content = join_texts([*parts, *arrays], " ", size)
    is_bare = content.is_null()
    if is_bare.true_count:  # with no media, an example is all its cells
        texts = table["text"].filter(is_bare).to_pylist()
        if "text" not in examples.modalities:
            texts = [None] * len(texts)
        pairs = zip(map(hash_text, texts), cells.filter(is_bare).to_pylist(), strict=True)
        digests = [
            xxhash.xxh3_128_hexdigest(f"{text}{cell_hash}".encode()) if cell_hash else text
            for text, cell_hash in pairs
        ]
        content = pc.replace_with_mask(content, is_bare, pa.array(digests, TEXT))
    if not cuts:
        return content, pa.nulls(size, TEXT)
    recordings = join_texts([medium.hashes for medium in media.values()], " ", size)
    return content, pc.if_else(is_cut, recordings, None)


def _hash_cut(whole: str, cut: dict[str, Any], modality: str) -> str:
    bounds = cut["frames"] if cut["start"] is None else (cut["start"], cut["duration"])
    if modality == "audio" and cut["channel"] is not None:
        return digest(whole, bounds, cut["channel"])
    return digest(whole, bounds) if bounds else whole


def hash_text(text: str | None) -> str:
    """Hash a text's words, ignoring its spacing. Models remember texts by this hash.

    The result equals `digest(text.split())`, at a fifth of the cost.
    """
    words = json.encoder.encode_basestring_ascii(" ".join((text or "").split()))
    listed = "" if words == '""' else words.replace(" ", '", "')
    return xxhash.xxh3_128_hexdigest(f"[[{listed}]]".encode())
