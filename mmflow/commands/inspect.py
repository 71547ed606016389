"""Describe a prepared dataset."""

from collections import Counter
from typing import Any

import numpy as np
import rich.box
import rich.console
import rich.table

from mmflow.config.project import Project
from mmflow.core.errors import printable
from mmflow.core.figures import new_figure, save_figure, shorten
from mmflow.core.files import read_jsonl
from mmflow.data.pictures import draw_example
from mmflow.data.shards import Dataset, evenly_spaced

_PICTURED = 4
_LISTED = 10


def inspect(project: Project, name: str) -> None:
    project.block("datasets", name)
    data = Dataset.open(project.shards / name)
    manifest = data.manifest
    size = sum(shard["bytes"] for shard in manifest["shards"])
    print(f"{name}: {len(data)} examples, {size / 1e6:.1f} MB in {len(manifest['shards'])} shards")

    table = rich.table.Table("split", "examples", "groups", box=rich.box.SIMPLE_HEAD)
    if has_audio := "audio" in manifest["features"]:
        table.add_column("hours")
    splits = np.array([split or "none" for split in data.values("split")])
    for split in np.unique(splits):
        rows = np.flatnonzero(splits == split)
        groups = set(data.values("group", rows)) - {None}
        hours = [f"{sum(data.values('seconds', rows)) / 3600:.2f}"] if has_audio else []
        table.add_row(str(split), str(len(rows)), str(len(groups)), *hours)
    rich.console.Console().print(table)
    if has_audio:
        low, median, high = np.quantile(data.table["seconds"].to_numpy(), [0, 0.5, 1])
        print(f"Seconds: {low:.2f} to {high:.2f}, median {median:.2f}")
        print("Source rates, in Hz:", _commonest(Counter(data.values("source_rate"))))
    several = (
        name for column in ("labels", "tags") for own in data.values(column) for name in own or ()
    )
    if classes := Counter(filter(None, data.values("label"))) + Counter(several):
        print(f"{len(classes)} {'answers' if data.asks else 'classes'}:", _commonest(classes))

    if data.asks:
        print(", ".join(f"{len(data.sides.get(side, ()))} {side}" for side in ("images", "scenes")))
        print("Question types:", _commonest(Counter(data.values("question_type"))))

    print(f"Rejected: {manifest['rejected']}. Skipped for lack of media: {manifest['skipped']}.")
    faults = read_jsonl(project.shards / name / "rejected.jsonl")
    files = {fault["reason"]: fault["file"] or fault["id"] for fault in reversed(faults)}
    for reason, count in Counter(fault["reason"] for fault in faults).most_common(_LISTED):
        print(printable(f"  {count}, such as: {files[reason]} {reason}"))

    rows = np.arange(len(data))
    rows = rows[data.rows_in("images") >= 0] if "images" in data.sides else rows
    rows = rows[evenly_spaced(len(rows), _PICTURED)]
    figure, panels = new_figure(rows=len(rows), height=1.7)
    for panel, row in zip(panels, rows, strict=True):
        draw_example(panel, data, int(row))
        cells = data.table.select(["id", "label", "text"]).slice(row, 1).to_pylist()[0]
        panel.set_title(shorten(": ".join(filter(None, cells.values()))), loc="left")
    picture = project.results / f"{name}.examples.png"
    save_figure(figure, picture)
    print(f"Picture: {picture.relative_to(project.root)}")


def _commonest(counts: Counter[Any]) -> str:
    listed = ", ".join(f"{value} ({count})" for value, count in counts.most_common(_LISTED))
    return printable(listed) + ", ..." * (len(counts) > _LISTED)
