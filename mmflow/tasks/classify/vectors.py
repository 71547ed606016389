"""Features as vectors: the dense modalities end to end, then the text's sparse terms."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pydantic
import scipy.sparse

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.settings import Settings
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Arrays, Dataset, Rows
from mmflow.ops.neighbours import Vectors
from mmflow.training.model import Facts, Features, Request, require_features

MAX_DENSE_VALUES = 2**31  # 8 GB of float32, all of which these models hold in memory


class VectorSettings(Settings):
    modalities: list[str] | None = pydantic.Field(None, min_length=1)  # by default, all
    audio: Literal["flattened", "pooled"] = "flattened"
    slices: int = pydantic.Field(16, ge=1, le=1_000)  # of time, in flattened audio
    min_count: pydantic.PositiveInt = 1  # training items that a term must occur in


def modalities_of(config: VectorSettings, data: Dataset) -> list[str]:
    return chosen_modalities(config, data.features)


def chosen_modalities(config: VectorSettings, features: Features) -> list[str]:
    """Those that a model with these settings uses. Raises if they cannot be made a vector."""
    for name in config.modalities or []:
        if name not in features:
            raise MmflowError(
                f"`modalities`: the dataset has no {name!r}. {suggest(name, features)}"
            )
    chosen = [name for name in features if name in (config.modalities or features)]
    if features.get("text", {}).get("kind") == "one_hot" and chosen != ["text"]:
        raise MmflowError("`one_hot` words go with no other modality. Set `modalities: [text]`.")
    if "audio" in chosen and getattr(config, "distance", None) != "dtw":
        require_features({"audio": AUDIO_FRAMES}, features, "Classifying audio")
    return chosen


def alike(requests: Sequence[Request], *keys: str) -> Iterator[list[int]]:
    """The numbers of requests that have the same vectors, and the same value for `keys`."""
    groups: dict[str, list[int]] = {}
    for number, request in enumerate(requests):
        values = [getattr(request.config, key) for key in (*VectorSettings.model_fields, *keys)]
        groups.setdefault(repr(values), []).append(number)
    return iter(groups.values())


def dense_blocks(config: VectorSettings, data: Dataset, rows: Rows) -> dict[str, np.ndarray]:
    """Each dense modality as (rows, size), unscaled. These need nothing from training rows."""
    blocks = {}
    for name in modalities_of(config, data):
        if name == "audio":
            blocks[name] = _summaries(data.arrays(name), config.audio, config.slices)[rows]
        elif name != "text":
            lengths = data.arrays(name).lengths
            if lengths.min() != lengths.max():
                raise MmflowError(
                    f"The {name} have {lengths.min()} to {lengths.max()} values, and this model "
                    "needs one length. Cut or resample them to it."
                )
            if len(rows) * data.arrays(name)[0].size > MAX_DENSE_VALUES:
                raise MmflowError(
                    f"The {name} features hold over {MAX_DENSE_VALUES:,} values, too many for a "
                    "model that keeps them in memory. Lower `size`, or use a backbone."
                )
            blocks[name] = data.arrays(name).joined(rows).reshape(len(rows), -1)
    return blocks


def check_size(found: int, trained: int) -> None:
    if found != trained:
        raise MmflowError(
            f"The input has {found} values, and the model takes {trained}. Resample it."
        )


def join(blocks: dict[str, np.ndarray], items: int) -> np.ndarray:
    if len(blocks) == 1:
        return next(iter(blocks.values()))
    return np.concatenate([np.zeros((items, 0), np.float32), *blocks.values()], axis=1)


@functools.lru_cache(maxsize=1)
def _summaries(audio: Arrays, method: str, slices: int) -> np.ndarray:
    """Every recording as one vector. Each fold and batch then only picks its rows."""
    recordings = (audio[row].astype(np.float32) for row in range(len(audio.lengths)))
    if method == "pooled":
        return np.stack([np.r_[frames.mean(axis=0), frames.std(axis=0)] for frames in recordings])
    edges = np.arange(slices + 1) * audio.lengths[:, None] // slices
    sums = np.stack(list(map(np.add.reduceat, recordings, edges[:, :-1])))
    # A slice too short to hold a frame takes the one that it starts in.
    sums /= np.maximum(np.diff(edges), 1)[..., None]
    return sums.reshape(len(sums), -1)


def spread(dense: np.ndarray) -> np.ndarray:
    """Each column's standard deviation; 1 for a constant one, which scaling would blow up."""
    deviation = dense.std(axis=0, dtype=np.float32)
    return np.where(deviation > 1e-5 * np.abs(dense[0].astype(np.float32)), deviation, 1)


def survey_vectors(config: VectorSettings, data: Dataset, rows: Rows) -> Facts:
    """The modalities in use, and the vocabulary of the training rows if text is one."""
    facts: dict[str, Any] = {"modalities": modalities_of(config, data)}
    if "text" in facts["modalities"]:
        terms = np.unique(data.arrays("terms").joined(rows))
        holders = np.bincount((counts := _count_terms(terms, data, rows)).indices, None, len(terms))
        kept = holders >= config.min_count
        facts["vocabulary"] = terms[kept]
        if data.manifest["features"]["text"]["kind"] == "tf_idf":
            idf = np.log((1 + counts.shape[0]) / (1 + holders[kept])) + 1
            facts["idf"] = idf.astype(np.float32)
    return facts


def vectorize(config: VectorSettings, facts: Facts, data: Dataset, rows: Rows) -> Vectors:
    sparse = term_vectors(facts, data, rows)
    return Vectors(join(dense_blocks(config, data, rows), sparse.shape[0]), sparse)


def term_vectors(facts: Facts, data: Dataset, rows: Rows) -> scipy.sparse.csr_array:
    if "vocabulary" not in facts:
        return scipy.sparse.csr_array((len(rows), 0), dtype=np.float32)
    sparse = _count_terms(facts["vocabulary"], data, rows)
    if "idf" in facts:
        sparse.data *= facts["idf"][sparse.indices]
        sparse.data /= np.repeat(np.sqrt((sparse * sparse).sum(axis=1)), np.diff(sparse.indptr))
    return sparse


def _count_terms(vocabulary: np.ndarray, data: Dataset, rows: Rows) -> scipy.sparse.csr_array:
    """(items, vocabulary). Terms outside the vocabulary are dropped."""
    column = data.arrays("terms")
    terms = column.joined(rows)
    sizes = np.full(len(terms), terms.shape[1]) if terms.ndim == 2 else column.lengths[rows]
    items, terms = np.repeat(np.arange(len(sizes)), sizes), terms.ravel()
    places = np.searchsorted(vocabulary, terms)
    known = places < len(vocabulary)
    known[known] = vocabulary[places[known]] == terms[known]
    entries = (np.ones(known.sum(), np.float32), (items[known], places[known]))
    return scipy.sparse.csr_array(entries, shape=(len(sizes), len(vocabulary)))


def union(parts: Iterable[Rows]) -> Rows:
    present = np.zeros(0, bool)
    for rows in parts:
        present = np.pad(present, (0, max(0, rows.max() + 1 - len(present))))
        present[rows] = True
    return np.flatnonzero(present)
