"""Which rows of a dataset have the very same input, as the captions of one picture do."""

import functools

import numpy as np
import xxhash

from mmflow.data.features import modality_of
from mmflow.data.shards import Dataset
from mmflow.evaluation.units import codes


@functools.lru_cache(maxsize=4)
def input_identities(data: Dataset, name: str) -> np.ndarray:
    """Return (rows,) numbers, which are equal for rows that have the same text or features."""
    view, modality = data.input(name), modality_of(name, data.features[name])
    if modality == "text":
        return codes(view.table["text"])
    # Under a modality's own name, the view has the other inputs' columns too.
    names = {modality, f"{modality}_values", *(("picture",) if modality == "image" else ())}
    columns = sorted(names.intersection(view.table.column_names))
    hashes = np.zeros(len(data), np.uint64)
    for arrays in map(view.arrays, columns):
        for row, earlier in enumerate(hashes.tolist()):
            hashes[row] = xxhash.xxh3_64_intdigest(arrays[row].tobytes(), earlier)
    return np.unique(hashes, return_inverse=True)[1]
