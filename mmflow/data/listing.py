"""Reading a corpus: its examples, checked and in a fixed order."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.buckets import forget_listings
from mmflow.core.errors import MmflowError
from mmflow.data.corpora import Reader
from mmflow.data.embedded import Embedded
from mmflow.data.events import frames_in, read_events
from mmflow.data.example_table import COLUMNS, ExampleTable, as_path
from mmflow.data.file_hashes import in_stored_form
from mmflow.data.tables.table import TEXT, objects

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def read_examples(reader: Reader, path: Path) -> ExampleTable:
    """List a corpus's examples with the reader's inputs, checked and in a fixed order.

    Rows that lack a required input, or every input, become faults. No media is hashed.
    """
    forget_listings()
    examples = reader.table(path)
    examples.table = examples.table.combine_chunks()
    if not len(examples) and not reader.layout(path).may_lack_media:
        left_out = "".join(f" {fault['id']} {fault['reason']}." for fault in examples.faults[:1])
        raise MmflowError(
            f"{path} lists no examples that can be used.{left_out} Check `path` and `corpus`."
        )
    examples = _ordered(_with_missing(examples, reader, path), path)
    for name in examples.media_inputs:
        _respell_files(examples.sources[name])
        if examples.modalities[name] == "video":
            examples = _look_beside_videos(examples, name)
    examples = examples.with_column("label", _merge_equal_numbers(examples.table["label"]))
    return examples.with_column("group", _merge_letter_cases(examples.table["group"]))


def _with_missing(examples: ExampleTable, reader: Reader, path: Path) -> ExampleTable:
    """Note the inputs that each row lacks, and take out the rows that cannot do without them."""
    absent = {
        name: np.fromiter((source is None for source in sources), bool, len(sources))
        for name, sources in examples.sources.items()
    }
    absent = {name: rows for name, rows in absent.items() if rows.any()}
    if not absent:
        return examples
    for name, rows in absent.items():
        if rows.all():
            raise MmflowError(
                f"{path}: no example has any {name}. Fill it in, or take it out of `features`."
            )
    names, matrix = np.array(list(absent)), np.stack(list(absent.values()), axis=1)
    offsets = np.append(0, matrix.sum(axis=1).cumsum())
    lacking = pa.array(names[np.nonzero(matrix)[1]], TEXT)
    missing = pa.LargeListArray.from_arrays(offsets, lacking, mask=pa.array(~matrix.any(axis=1)))
    examples = examples.with_column("missing", missing)
    has_text = pc.not_equal(examples.table["text"], "").fill_null(False).to_numpy()
    is_empty = matrix.sum(axis=1) == len(examples.sources)
    if "text" in examples.modalities:
        is_empty &= ~has_text
    reason = f"names no {' or '.join(examples.modalities)}. Fill it in, or delete the row"
    required = [name for name in absent if reader.inputs[name].required]
    reasons = {
        row: (None, f"has no {name}, which is `required`")
        for name in required
        for row in np.flatnonzero(absent[name]).tolist()
    }
    is_empty = np.delete(is_empty, list(reasons))
    examples = examples.without(reasons, skipped=True)
    return examples.without(dict.fromkeys(np.flatnonzero(is_empty).tolist(), (None, reason)))


def _ordered(examples: ExampleTable, path: Path) -> ExampleTable:
    """Sort examples by id, except where another order lets a long file be read only once."""
    order = pc.sort_indices(examples.table["id"]).to_numpy().astype(np.int64)
    _refuse_repeats(examples.table.select(["id", "subset"]).take(order), path)
    media = [examples.sources[name] for name in examples.media_inputs]
    for sources in media:
        first_source = next((source for source in sources if source is not None), None)
        if isinstance(first_source, Embedded):
            return examples
    starts = examples.table["start"].to_numpy()[order]
    segments = np.flatnonzero(~np.isnan(starts))
    if len(segments):
        # A recording's segments stand where its first one does, in the order of their starts.
        places, firsts = np.arange(len(order)), dict[tuple[str, ...], int]()
        for place in segments.tolist():
            places[place] = firsts.setdefault(tuple(examples.files(order[place])[:1]), place)
        order = order[np.lexsort([starts, places])]
    return examples.take(order)


def _refuse_repeats(ordered: pa.Table, path: Path) -> None:
    ids = ordered["id"]
    if ids.null_count:
        raise MmflowError(f"{path} lists an example without an id. Give each one.")
    if len(ids) < 2:
        return
    row = pc.index(pc.equal(ids[1:], ids[:-1]), True).as_py()
    if row < 0:
        return
    first, second = ordered.slice(row, 2).to_pylist()
    if first["subset"] != second["subset"]:
        raise MmflowError(
            f"{path} lists {first['id']!r} twice, in {first['subset']} and in {second['subset']}. "
            "Name the ones to use with `subsets`, or give each example an id of its own."
        )
    raise MmflowError(f"{path} lists {first['id']!r} twice. Delete one, or give each an id.")


def _respell_files(sources: np.ndarray) -> None:
    for row, source in enumerate(sources):
        if type(source) is str and not source.isascii():
            sources[row] = in_stored_form(source)


def _look_beside_videos(examples: ExampleTable, name: str) -> ExampleTable:
    """Add each video's events, and list its frames if it is a folder."""
    sources, events = examples.sources[name], examples.table["events"].to_pylist()
    by_video = {}
    for video in {source for source in sources if type(source) is str}:
        frames = tuple(map(str, frames_in(as_path(video))))
        by_video[video] = frames or video, read_events(as_path(video))
    by_row = [by_video[source] if type(source) is str else (source, None) for source in sources]
    events = [listed or beside for listed, (_, beside) in zip(events, by_row, strict=True)]
    sources = objects((source for source, _ in by_row), len(by_row))
    examples = replace(examples, sources=examples.sources | {name: sources})
    return examples.with_column("events", pa.array(events, COLUMNS["events"]))


def _merge_equal_numbers(column: pa.ChunkedArray) -> pa.Array:
    """Write 1.0 as 1 where both occur. A column of integers with a gap is often saved as floats."""
    encoded = column.combine_chunks().dictionary_encode()
    labels = encoded.dictionary.to_pylist()
    known, numbers = set(labels), map(_WHOLE_NUMBER.fullmatch, labels)
    pairs = zip(labels, numbers, strict=True)
    plain = [number[1] if number and number[1] in known else label for label, number in pairs]
    return pa.array(plain, TEXT).take(encoded.indices)


def _merge_letter_cases(column: pa.ChunkedArray) -> pa.Array:
    """Give groups that differ only in case, such as `Ann` and `ann`, the first one's spelling."""
    groups = column.combine_chunks()
    codes = pc.utf8_lower(groups).dictionary_encode().indices
    known = pc.indices_nonzero(codes.is_valid()).to_numpy()
    firsts = known[np.unique(codes.drop_null().to_numpy(), return_index=True)[1]]
    return groups.take(firsts).take(codes)
