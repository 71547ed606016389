"""Each input's source in every row of a table: a file, or the cells themselves."""

import os
import re
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mmflow.core.buckets import SCHEMES, locate
from mmflow.core.errors import MmflowError
from mmflow.data.corpora.manifest.aligned import read_aligned
from mmflow.data.example import SUFFIXES, BadMedia
from mmflow.data.example_table import as_path
from mmflow.data.features.series import parse_numbers
from mmflow.data.sources import InputSource
from mmflow.data.tables import Table, column_key
from mmflow.data.tables.table import TEXT, as_list, join_texts, objects

_USUAL_FOLDERS = ("clips", "images", "audio", "wavs", "videos")
_PROBED_ROWS = 20
_DATA_ROOT = r"^(\{data_root\}|\$\{?data_root\}?)/*"  # SpeechBrain's name for `media_root`
_ELSEWHERE = rf"^(/|~|{'|'.join(SCHEMES)})"


@dataclass(frozen=True)
class Places:
    """The folders that a table's relative paths can start from."""

    folder: Path  # the table's own
    media_root: str | None

    def roots(self) -> list[Path]:
        """Return the media root, followed by those of its usual subfolders that exist."""
        root = below(self.folder, self.media_root or "")
        return [root, *(root / name for name in _USUAL_FOLDERS if (root / name).is_dir())]


def below(root: Path, name: str) -> Path:
    """Resolve a name against `root`, unless it is absolute, begins with ~ or is in a bucket."""
    try:
        return locate(name) if re.match(_ELSEWHERE, name) else root / name
    except ValueError as error:
        raise MmflowError(f"A table in {root} names a file wrongly: {error}") from None


def read_input(
    table: Table, source: InputSource, columns: list[str], places: Places
) -> tuple[np.ndarray, pa.Array | None]:
    """Read one input from every row of a table.

    Args:
        table: The table.
        source: The input's settings.
        columns: The table's columns that hold the input.
        places: Where relative paths start.

    Returns:
        The input's source in each row, as `ExampleTable.sources` holds it, and the files' names as
        the table gives them. The names are None unless each row names a file.
    """
    size = len(table)
    if source.file:
        return read_aligned(table, below(places.folder, source.file), source.key), None
    if source.modality == "text":
        return objects(read_text(table, columns).fill_null("").to_pylist(), size), None
    if source.modality == "categories":
        cells = zip(*(table.filled(name).to_pylist() for name in columns), strict=True)
        return objects(cells, size), None
    if source.modality == "numbers" or (len(columns) > 1 and not source.pattern):
        fix = "Leave it out of `columns`, or read it as `categories`"
        matrix = np.stack([table.numbers(name, fix) for name in columns], axis=1)
        return objects(matrix.astype(np.float32), size), None
    if source.pattern:
        names = _from_pattern(table, source.pattern)
    elif columns[0] in table.embedded:
        return table.embedded[columns[0]].copy(), None
    elif source.modality in ("array", "series") and not _names_files(table, columns[0], source):
        return _arrays_in_cells(table, columns[0], source.modality), None
    else:
        names = table.filled(columns[0])
        is_nested = pc.match_substring_regex(names, r'^(\{"|\[".*\]$)')
        table.refuse(columns[0], is_nested, "should be a file's name. Put one file in each row")
    names = pc.replace_substring_regex(pc.replace_substring(names, "\\", "/"), _DATA_ROOT, "")
    return _paths(names, places.roots()), names


def read_text(table: Table, columns: list[str]) -> pa.Array:
    """Return each row's text, with a line for each column. A list of words is joined by spaces."""
    texts = []
    for name in columns:
        cells = table.texts(name)
        is_list = pc.match_substring_regex(cells, r'^\["(.*")?\]$')
        if pc.any(is_list).as_py():
            lists = ((as_list(text), text) for text in cells.filter(is_list).to_pylist())
            joined = [" ".join(map(str, words)) if words else text for words, text in lists]
            cells = pc.replace_with_mask(cells, is_list.fill_null(False), pa.array(joined, TEXT))
        texts.append(cells)
    return join_texts(texts, "\n", len(table))


def _from_pattern(table: Table, pattern: str) -> pa.Array:
    pieces = []
    for literal, name, _, _ in string.Formatter().parse(pattern):
        pieces.append(pa.scalar(literal, TEXT))
        if name is not None:
            pieces.append(table.filled(column_key(name)))
    return pc.binary_join_element_wise(*pieces, pa.scalar("", TEXT))


def _paths(names: pa.Array, roots: list[Path]) -> np.ndarray:
    """Absolute paths, each under the first of the roots that holds it."""
    is_elsewhere = pc.match_substring_regex(names, _ELSEWHERE)
    relative = pc.replace_substring_regex(names, r"^(\./)+", "")
    if len(roots) > 1:
        local = relative.filter(pc.invert(is_elsewhere))
        probes = local.take(
            np.linspace(0, len(local) - 1, min(len(local), _PROBED_ROWS)).astype(int)
        )
        holders = [r for r in roots if any((r / name).exists() for name in probes.to_pylist())]
        roots = holders or roots[:1]
    first, slash = (pa.scalar(text, TEXT) for text in (str(roots[0]).rstrip("/"), "/"))
    joined = pc.binary_join_element_wise(first, relative, slash)
    paths = objects(pc.if_else(is_elsewhere, names, joined).to_pylist(), len(names))
    for row in pc.indices_nonzero(
        pc.match_substring_regex(names, f"^(~|{'|'.join(SCHEMES)})")
    ).to_pylist():
        paths[row] = str(below(roots[0], paths[row]))
    if len(roots) > 1:
        for row in pc.indices_nonzero(pc.invert(is_elsewhere)).to_pylist():
            if not as_path(paths[row]).exists():
                candidates = (root / relative[row].as_py() for root in roots[1:])
                paths[row] = str(next((path for path in candidates if path.exists()), paths[row]))
    return paths


def _names_files(table: Table, column: str, source: InputSource) -> bool:
    if pa.types.is_nested(table.cells[column].type):
        return False
    first = table.filled(column).drop_null()[:1].to_pylist()
    return bool(first) and os.path.splitext(first[0])[1].lower() in SUFFIXES[source.modality]


def _arrays_in_cells(table: Table, column: str, modality: str) -> np.ndarray:
    cells = table.cells[column]
    if pa.types.is_nested(cells.type) and pa.types.is_primitive(cells.type.field(0).type):
        rows = cells.to_numpy()  # views, where lists of Python numbers would take 8 times as much
        return objects((row if row is None else row.astype(np.float32) for row in rows), len(rows))
    return table.converted(column, _array if modality == "array" else lambda t: _array(t).ravel())


def _array(text: str) -> np.ndarray:
    """A list as JSON, Python or NumPy prints it, or bare numbers."""
    if "..." in text:
        raise BadMedia("holds an array that was shortened when it was printed. Save it whole")
    if (items := as_list(text)) is None:
        if text.count("[") > 1:
            raise BadMedia("holds a nested list that is not JSON. Save it as JSON")
        return parse_numbers(text.strip("[]"))
    try:
        return np.array(items, np.float32)
    except (TypeError, ValueError) as error:
        raise BadMedia(f"holds a list that is no array of numbers ({error})") from None
