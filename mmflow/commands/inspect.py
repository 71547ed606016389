"""Describe a prepared dataset."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import rich.box
import rich.console
import rich.table

from mmflow.commands.describe import (
    commonest,
    describe_columns,
    describe_faults,
    describe_gaps,
    describe_targets,
)
from mmflow.config.project import Project
from mmflow.core.errors import printable
from mmflow.core.figures import new_figure, save_figure, shorten
from mmflow.core.files import read_jsonl
from mmflow.data.features import modality_of
from mmflow.data.pictures import draw_example
from mmflow.data.shards import Dataset, evenly_spaced

_PICTURED = 4


def inspect(project: Project, name: str) -> None:
    """Print a summary of a prepared dataset, and save a picture of a few of its examples."""
    project.block("datasets", name)
    data = Dataset.open(project.shards / name)
    manifest = data.manifest
    size = sum(shard["bytes"] for shard in manifest["shards"])
    print(f"{name}: {len(data)} examples, {size / 1e6:.1f} MB in {len(manifest['shards'])} shards")
    rich.console.Console(markup=False).print(_splits(data))
    for line in _details(data):
        print(printable(line))
    rejected, skipped = manifest["rejected"], manifest["skipped"]
    listed = len(data) + rejected + skipped
    print(f"Listed: {listed}. Used: {len(data)}. Rejected: {rejected}. Skipped: {skipped}.")
    for line in describe_faults(read_jsonl(project.shards / name / "rejected.jsonl")):
        print(printable(f"  {line}"))

    rows = data.with_features(np.arange(len(data)))
    rows = rows[evenly_spaced(len(rows), _PICTURED)]
    figure, panels = new_figure(rows=len(rows), height=1.7)
    for panel, row in zip(panels, rows, strict=True):
        draw_example(panel, data, int(row))
        cells = data.table.select(["id", "label", "text"]).slice(row, 1).to_pylist()[0]
        panel.set_title(shorten(": ".join(filter(None, cells.values()))), loc="left")
    picture = project.results / f"{name}.examples.png"
    save_figure(figure, picture)
    print(f"Picture: {picture.relative_to(project.root)}")


def _sound(data: Dataset) -> Dataset | None:
    """Return a view of the first audio input that has durations, or None if there is none."""
    names = (
        name for name, settings in data.features.items() if modality_of(name, settings) == "audio"
    )
    views = map(data.input, names)
    return next((view for view in views if "seconds" in view.table.column_names), None)


def _splits(data: Dataset) -> rich.table.Table:
    table = rich.table.Table("split", "examples", "groups", box=rich.box.SIMPLE_HEAD)
    if sound := _sound(data):
        table.add_column("hours")
    pairs = zip(data.values("split"), data.values("subset"), strict=True)
    names = np.array([_split_name(*pair) for pair in pairs])
    for name in np.unique(names):
        rows = np.flatnonzero(names == name)
        groups = set(data.values("group", rows)) - {None}
        hours = [f"{sum(filter(None, sound.values('seconds', rows))) / 3600:.2f}"] if sound else []
        table.add_row(printable(str(name)), str(len(rows)), str(len(groups)), *hours)
    return table


def _split_name(split: str | None, subset: str | None) -> str:
    if split and subset and subset.lower() != split:
        return f"{split} ({subset})"
    return split or "none"


def _details(data: Dataset) -> Iterator[str]:
    yield from describe_columns(data.manifest.get("columns", {}))
    if sound := _sound(data):
        low, median, high = np.nanquantile(sound.table["seconds"].to_numpy(), [0, 0.5, 1])
        yield f"Seconds: {low:.2f} to {high:.2f}, median {median:.2f}"
        rates = Counter(filter(None, sound.values("source_rate")))
        yield f"Source rates, in Hz: {commonest(rates)}"
    yield from describe_targets(data)
    yield from describe_gaps(data)
    if data.sides:
        yield ", ".join(f"{len(side)} {name}" for name, side in sorted(data.sides.items()))
    if "question_type" in data.table.column_names and data.has("question_type").any():
        yield f"Question types: {commonest(Counter(data.values('question_type')))}"
