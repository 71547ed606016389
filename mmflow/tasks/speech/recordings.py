"""Small datasets in memory: pieces of a long recording, and utterances with added noise."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mmflow.core.hashing import digest
from mmflow.data.shards import Dataset, Rows, schema_of, shard_schema, to_batch
from mmflow.tasks.speech.noise import NoiseSource, with_noise

_NOISY_AT_ONCE = 128


def dataset_of(recordings: Sequence[np.ndarray], feature: Any) -> Dataset:
    """Return a row for each recording, which is (samples,) at the audio feature's sample rate."""
    records = [
        feature.arrays(samples) | {"seconds": len(samples) / feature.sample_rate}
        for samples in recordings
    ]
    manifest = {"features": {"audio": feature.model_dump()}}
    return Dataset([to_batch(records, shard_schema({"audio": feature}))], manifest)


def noisy_datasets(data: Dataset, rows: Rows, source: NoiseSource, snr: float) -> Iterator[Dataset]:
    """Yield copies of some rows, a few at a time, with noise in their waveforms.

    An utterance's noise follows from its id, so every model hears the same, at every ratio. Babble
    is made of the other rows.
    """
    schema = schema_of({"audio": data.table["audio"].type})
    place = data.table.column_names.index("audio")
    for start in range(0, len(rows), _NOISY_AT_ONCE):
        some_rows, records = rows[start : start + _NOISY_AT_ONCE], []
        for row, name in zip(some_rows, data.values("id", some_rows), strict=True):
            noise = source.draw(data, row, rows, np.random.default_rng(int(digest(name), 16)))
            records.append({"audio": with_noise(data.arrays("audio")[row], noise, snr)})
        # `take` would first join all shards.
        table = pa.concat_tables([data.table.slice(row, 1) for row in some_rows]).combine_chunks()
        table = table.set_column(place, "audio", to_batch(records, schema)["audio"])
        yield Dataset(table.to_batches(), dict(data.manifest))
