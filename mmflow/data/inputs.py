"""Named inputs: where each one's features go in a shard, and extracting them by name.

An input that is named after its modality fills the columns that its feature names, such as
`terms`. Any other has its name before them, as in `title.terms`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from mmflow.core.errors import MmflowError
from mmflow.data.example import Example
from mmflow.data.features import Feature, Record


def column_prefix(name: str, modality: str) -> str:
    """Return the prefix of an input's columns, which is empty if it is named after its modality."""
    return "" if name == modality else f"{name}."


def input_columns(name: str, feature: Feature) -> dict[str, pa.DataType]:
    """Return the shard columns that one input fills, with their Arrow types.

    A text input keeps its raw text beside its features.
    """
    prefix, columns = column_prefix(name, feature.modality), feature.columns()
    if feature.modality == "text":
        columns = {"text": pa.large_string()} | columns
    return {prefix + column: dtype for column, dtype in columns.items()}


def require_own_columns(features: Mapping[str, Feature], where: str) -> None:
    """Refuse two inputs that would fill the same column. The error message begins with `where`."""
    owners: dict[str, str] = {}
    for name, feature in features.items():
        # A pretrained network's columns are known only once it has been loaded.
        if feature.modality == "video":
            continue
        for column in input_columns(name, feature):
            if owners.setdefault(column, name) != name:
                raise MmflowError(
                    f"{where}: `{owners[column]}` gives {column} too, as `{name}` does. Change "
                    "the kind of one, or give it a name of its own."
                )


def extract_input(name: str, feature: Feature, example: Example) -> Record:
    """Compute one input's columns for an example. There are none if it lacks that input."""
    source = (example.text or "") if name == "text" else example.media.get(name)
    if source is None:
        return {}
    if feature.modality == "text":
        record = {"text": source} if name != "text" else {}
        record |= feature.extract(replace(example, text=source) if record else example)
    elif name == feature.modality:
        record = feature.extract(example)
    else:
        record = feature.extract(replace(example, media=example.media | {feature.modality: source}))
    prefix = column_prefix(name, feature.modality)
    return {prefix + column: value for column, value in record.items()} if prefix else record


def finish_in_batches(
    features: Mapping[str, Feature], records: Iterable[tuple[Record, Iterable[str]]]
) -> Iterator[Record]:
    """Run each feature's `finish` on batches of records, and yield the records in their order.

    Args:
        features: Each input's feature, by the input's name.
        records: Pairs of a record and the names of the inputs that were just extracted into it.
    """
    batched = {name: f for name, f in features.items() if type(f).finish is not Feature.finish}
    waiting: list[Record] = []
    fresh: dict[str, list[Record]] = {name: [] for name in batched}
    largest_batch = max((feature.finished_together for feature in batched.values()), default=0)

    def finish(name: str) -> None:
        if fresh[name]:
            _finish(name, batched[name], fresh[name])
            fresh[name] = []

    def release() -> Iterator[Record]:
        for name in batched:
            finish(name)
        yield from waiting
        waiting.clear()

    for record, extracted in records:
        waiting.append(record)
        for name in batched.keys() & extracted:
            fresh[name].append(record)
        sizes = {name: len(batch) for name, batch in fresh.items()}
        if max(sizes.values(), default=0) in (0, largest_batch):
            yield from release()
        for name in batched:
            if sizes[name] == batched[name].finished_together:
                finish(name)
    yield from release()


def _finish(name: str, feature: Feature, records: list[Record]) -> None:
    if not (prefix := column_prefix(name, feature.modality)):
        return feature.finish(records)
    unprefixed = [
        {key.removeprefix(prefix): value for key, value in record.items() if key.startswith(prefix)}
        for record in records
    ]
    feature.finish(unprefixed)
    for record, finished in zip(records, unprefixed, strict=True):
        record |= {prefix + column: value for column, value in finished.items()}
