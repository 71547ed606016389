"""Features as vectors: the dense inputs end to end, then the sparse terms of the others."""

import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
import pydantic
import scipy.sparse

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.features import AUDIO_FRAMES, modality_of
from mmflow.data.inputs import column_prefix
from mmflow.data.shards import Arrays, Dataset, Rows
from mmflow.ops.neighbours import Vectors
from mmflow.training.model import Facts, Features, Request, require_features

MAX_DENSE_VALUES = 2**31  # 8 GB of float32, all of which these models hold in memory
_POOLED: WeakKeyDictionary[Dataset, dict[str, np.ndarray]] = WeakKeyDictionary()


class VectorSettings(Settings):
    """The keys that say how a model's inputs become vectors."""

    modalities: list[str] | None = pydantic.Field(None, min_length=1)  # inputs; by default, all
    audio: Literal["flattened", "pooled"] = "flattened"
    slices: int = pydantic.Field(16, ge=1, le=1_000)  # of time, in flattened audio
    min_count: pydantic.PositiveInt = 1  # training items that a term must occur in


def modalities_of(config: VectorSettings, data: Dataset) -> list[str]:
    """Return the names of the dataset's inputs that a model with these settings uses."""
    return chosen_modalities(config, data.features)


def chosen_modalities(config: VectorSettings, features: Features) -> list[str]:
    """Those that a model with these settings uses. Raises if they cannot be made a vector."""
    for name in config.modalities or []:
        if name not in features:
            raise MmflowError(
                f"`modalities`: the dataset has no {name!r}. {suggest(name, features)}"
            )
    chosen = [name for name in features if name in (config.modalities or features)]
    for name in chosen:
        modality, kind = modality_of(name, features[name]), features[name].get("kind")
        if modality == "text" and kind == "one_hot" and chosen != ["text"]:
            raise MmflowError("`one_hot` words go with no other input. Set `modalities: [text]`.")
        if modality == "audio" and getattr(config, "distance", None) != "dtw":
            require_features({name: (*AUDIO_FRAMES, "pretrained")}, features, "A vector of audio")
    return chosen


def term_column(data: Dataset, name: str) -> str | None:
    """The column of an input's hashed terms, if it is a sparse input such as a text."""
    column = {"text": "terms", "categories": "categories"}.get(_modality(data, name))
    return column if column in data.input(name).table.column_names else None


def _modality(data: Dataset, name: str) -> str:
    return modality_of(name, data.features[name])


def _holds_vectors(data: Dataset, name: str) -> bool:
    return f"{_modality(data, name)}_shape" in data.input(name).table.column_names


def _may_have_gaps(data: Dataset, name: str) -> bool:
    return _holds_vectors(data, name) or bool(data.lacks(name).any())


def depends_on_fold(config: VectorSettings, data: Dataset) -> bool:
    """Whether vectors depend on the training rows, as a vocabulary and the filling of gaps do."""
    for name in modalities_of(config, data):
        if term_column(data, name) or data.lacks(name).any():
            return True
        if _holds_vectors(data, name) and np.isnan(_pooled_vectors(data, name)).any():
            return True
    return False


def alike(requests: Sequence[Request], *keys: str) -> Iterator[list[int]]:
    """The numbers of requests that have the same vectors, and the same value for `keys`."""
    groups: dict[str, list[int]] = {}
    for number, request in enumerate(requests):
        values = [getattr(request.config, key) for key in (*VectorSettings.model_fields, *keys)]
        groups.setdefault(repr(values), []).append(number)
    return iter(groups.values())


def dense_blocks(
    config: VectorSettings, facts: Facts, data: Dataset, rows: Rows
) -> dict[str, np.ndarray]:
    """Each dense input as (rows, size), unscaled. A gap gets the mean of the training rows."""
    blocks = {}
    for name in modalities_of(config, data):
        if term_column(data, name):
            continue
        block, fill = _dense_block(config, data, name, rows), facts.get(f"{name}.fill")
        if _may_have_gaps(data, name) and (gaps := np.isnan(block)).any():
            if fill is None:
                raise MmflowError(
                    f"Some examples lack {name}, and the model has learned from none that do. "
                    "Leave them out with `required: true` under that input."
                )
            if block.shape[1] != 1 or not gaps.all():  # or else no row has it, to tell its size
                check_size(block.shape[1], len(fill))
            block = np.where(gaps, fill, block)
        blocks[name] = block
    return blocks


def _dense_block(config: VectorSettings, data: Dataset, name: str, rows: Rows) -> np.ndarray:
    """(rows, size), with NaN for a gap, and in all of a row that lacks the input."""
    if _holds_vectors(data, name):
        block = _pooled_vectors(data, name)[rows]
        block[data.lacks(name)[rows]] = np.nan
        return block
    if (is_present := ~data.lacks(name)[rows]).all():
        return _stored_block(config, data, name, rows)
    if not is_present.any():
        return np.full((len(rows), 1), np.nan, np.float32)
    present = _stored_block(config, data, name, rows[is_present])
    block = np.full((len(rows), present.shape[1]), np.nan, np.float32)
    block[is_present] = present
    return block


def _stored_block(config: VectorSettings, data: Dataset, name: str, rows: Rows) -> np.ndarray:
    arrays = data.input(name).arrays(modality := _modality(data, name))
    if modality == "audio":
        places = np.cumsum(arrays.lengths > 0) - 1
        return _summaries(arrays, config.audio, config.slices)[places[rows]]
    _require_one_size(name, arrays.lengths[~data.lacks(name)])
    if len(rows) * arrays[rows[0]].size > MAX_DENSE_VALUES:
        raise MmflowError(
            f"The {name} features hold over {MAX_DENSE_VALUES:,} values, too many for a "
            "model that keeps them in memory. Lower `size`, or use a backbone."
        )
    return arrays.joined(rows).reshape(len(rows), -1)


def _require_one_size(name: str, sizes: np.ndarray) -> None:
    if sizes.min() != sizes.max():
        raise MmflowError(
            f"The {name} have {sizes.min()} to {sizes.max()} values, and this model "
            "needs one length. Cut or resample them to it."
        )


def _pooled_vectors(data: Dataset, name: str) -> np.ndarray:
    """Every row's vector. Of frames, that is each value's mean and then its deviation."""
    known = _POOLED.setdefault(data, {})
    if name not in known:
        known[name] = _pool_vectors(data, name)
    return known[name]


def _pool_vectors(data: Dataset, name: str) -> np.ndarray:
    arrays = data.vectors(name, np.arange(len(data)))
    if not (rows := [row for row, array in enumerate(arrays) if array is not None]):
        return np.full((len(data), 1), np.nan, np.float32)
    present = [array for array in arrays if array is not None]
    if any(array.ndim == 2 for array in present):
        frames = map(np.atleast_2d, present)
        with warnings.catch_warnings(action="ignore"):  # a value can be a gap in every frame
            present = [
                np.r_[np.nanmean(sequence, axis=0), np.nanstd(sequence, axis=0)]
                for sequence in frames
            ]
    _require_one_size(name, np.array(list(map(len, present))))
    block = np.full((len(data), len(present[0])), np.nan, np.float32)
    block[rows] = present
    return block


def check_size(found: int, trained: int) -> None:
    """Refuse an input whose vector has another length than in training."""
    if found != trained:
        raise MmflowError(
            f"The input has {found} values, and the model takes {trained}. Resample it."
        )


def join(blocks: dict[str, np.ndarray], items: int) -> np.ndarray:
    """Return (items, values): dense blocks side by side."""
    if len(blocks) == 1:
        return next(iter(blocks.values()))
    return np.concatenate([np.zeros((items, 0), np.float32), *blocks.values()], axis=1)


@functools.lru_cache(maxsize=4)
def _summaries(audio: Arrays, method: str, slices: int) -> np.ndarray:
    """Every recording as one vector. Each fold and batch then only picks its rows."""
    present = np.flatnonzero(audio.lengths).tolist()
    recordings = (audio[row].astype(np.float32) for row in present)
    if method == "pooled":
        return np.stack([np.r_[frames.mean(axis=0), frames.std(axis=0)] for frames in recordings])
    edges = np.arange(slices + 1) * audio.lengths[present, None] // slices
    sums = np.stack(list(map(np.add.reduceat, recordings, edges[:, :-1])))
    # A slice too short to hold a frame takes the one that it starts in.
    sums /= np.maximum(np.diff(edges), 1)[..., None]
    return sums.reshape(len(sums), -1)


def spread(dense: np.ndarray) -> np.ndarray:
    """Each column's standard deviation; 1 for a constant one, which scaling would blow up."""
    deviation = dense.std(axis=0, dtype=np.float32)
    return np.where(deviation > 1e-5 * np.abs(dense[0].astype(np.float32)), deviation, 1)


def survey_vectors(config: VectorSettings, data: Dataset, rows: Rows) -> Facts:
    """The inputs in use, with the training rows' vocabularies and what fills their gaps."""
    names = modalities_of(config, data)
    facts: Facts = {"modalities": names}
    if optional := [name for name in names if data.lacks(name).any()]:
        facts["optional"] = optional
    for name in names:
        if term_column(data, name):
            facts |= _survey_terms(config, data, name, rows)
        elif _may_have_gaps(data, name):
            if data.lacks(name)[rows].all():
                raise MmflowError(f"No training example has {name}. Leave it out of `modalities`.")
            with warnings.catch_warnings(action="ignore"):  # a column can be all gaps
                means = np.nanmean(_dense_block(config, data, name, rows), axis=0)
            facts[f"{name}.fill"] = np.nan_to_num(means)
    return facts


def _survey_terms(config: VectorSettings, data: Dataset, name: str, rows: Rows) -> Facts:
    column = _terms(data, name)
    terms = np.unique(column.joined(rows))
    counts = _count_terms(terms, column, rows)
    holders = np.bincount(counts.indices, None, len(terms))
    kept = holders >= config.min_count
    facts = {fact_of(name, "vocabulary"): terms[kept]}
    if data.features[name]["kind"] == "tf_idf":
        idf = np.log((1 + counts.shape[0]) / (1 + holders[kept])) + 1
        facts[fact_of(name, "idf")] = idf.astype(np.float32)
    return facts


def fact_of(name: str, fact: str) -> str:
    """The key of a sparse input's fact."""
    return column_prefix(name, "text") + fact


def vectorize(config: VectorSettings, facts: Facts, data: Dataset, rows: Rows) -> Vectors:
    """Return the rows' dense and sparse vectors, by the vocabularies in `facts`."""
    parts = list(sparse_blocks(facts, data, rows).values())
    parts = parts or [scipy.sparse.csr_array((len(rows), 0), dtype=np.float32)]
    sparse = scipy.sparse.hstack(parts, format="csr") if parts[1:] else parts[0]
    return Vectors(join(dense_blocks(config, facts, data, rows), sparse.shape[0]), sparse)


def sparse_blocks(facts: Facts, data: Dataset, rows: Rows) -> dict[str, scipy.sparse.csr_array]:
    """Each sparse input that the data has, as (items, vocabulary)."""
    blocks = {}
    for name in facts.get("modalities", ()):
        if name in data.features and (key := fact_of(name, "vocabulary")) in facts:
            blocks[name] = sparse = _count_terms(facts[key], _terms(data, name), rows)
            if (is_lacking := data.lacks(name)[rows]).any():
                sparse.data *= np.repeat(~is_lacking, np.diff(sparse.indptr))
                sparse.eliminate_zeros()
            if (idf := facts.get(fact_of(name, "idf"))) is not None:
                sparse.data *= idf[sparse.indices]
                lengths = np.sqrt((sparse * sparse).sum(axis=1))
                sparse.data /= np.repeat(lengths, np.diff(sparse.indptr))
    return blocks


def _terms(data: Dataset, name: str) -> Arrays:
    return data.input(name).arrays(term_column(data, name))


def _count_terms(vocabulary: np.ndarray, column: Arrays, rows: Rows) -> scipy.sparse.csr_array:
    """(items, vocabulary). Terms outside the vocabulary are dropped."""
    terms = column.joined(rows)
    sizes = np.full(len(terms), terms.shape[1]) if terms.ndim == 2 else column.lengths[rows]
    items, terms = np.repeat(np.arange(len(sizes)), sizes), terms.ravel()
    places = np.searchsorted(vocabulary, terms)
    known = places < len(vocabulary)
    known[known] = vocabulary[places[known]] == terms[known]
    entries = (np.ones(known.sum(), np.float32), (items[known], places[known]))
    return scipy.sparse.csr_array(entries, shape=(len(sizes), len(vocabulary)))


def union(parts: Iterable[Rows]) -> Rows:
    """Return the sorted rows that occur in any of these."""
    present = np.zeros(0, bool)
    for rows in parts:
        present = np.pad(present, (0, max(0, rows.max() + 1 - len(present))))
        present[rows] = True
    return np.flatnonzero(present)
