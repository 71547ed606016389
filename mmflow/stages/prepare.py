"""Turn a raw corpus into Arrow shards."""

from collections import Counter
from pathlib import Path
from typing import Any

from mmflow.cluster.extraction import build_chunks, unbuilt
from mmflow.config.datasets import DatasetPlan, parse_dataset
from mmflow.config.project import Project
from mmflow.core.console import console, progress_bars
from mmflow.core.errors import MmflowError
from mmflow.core.files import link, read_json, replacing, write_json, write_jsonl
from mmflow.core.hashing import digest
from mmflow.data.chunks import Chunk, find_known_rows, plan_chunks
from mmflow.data.example import Example
from mmflow.data.listing import MISSING, Listing, rejection
from mmflow.data.question_shards import QuestionWriter
from mmflow.data.shards import FORMAT


def prepare(project: Project, name: str) -> None:
    plan, folder = parse_dataset(project, name), project.shards / name
    listing = plan.list()
    faults = listing.rejected
    for fault in faults:
        if fault["reason"] == MISSING and plan.skips_missing:
            fault["skipped"] = True
    listed = len(listing.items) + len(faults)
    _check_faults(plan, folder, faults, listed)  # before the long part, where that is already lost

    chunks = plan_chunks(listing.items, plan.features, project.cache / "shards")
    decoded = _build(project, plan, unbuilt(chunks))
    shards = []
    for chunk in chunks:
        record = read_json(chunk.record)
        shards += [(chunk.record.with_name(shard["file"]), shard) for shard in record["shards"]]
        for position, reason in record["rejected"]:
            example = chunk.items[position].example
            faults.append(rejection(example, example.file(), reason))
    faults.sort(key=lambda fault: fault["id"])
    _check_faults(plan, folder, faults, listed)

    asks = bool(plan.reader.annotations(plan.settings.path))
    table = "images/" * asks
    entries = [shard | {"file": f"{table}{n:05}.arrow"} for n, (_, shard) in enumerate(shards)]
    counts = {"examples": listed - len(faults)} | _count(faults)
    with replacing(folder) as scratch:
        (scratch / table).mkdir(parents=True)
        for (cached, _), entry in zip(shards, entries, strict=True):
            link(cached, scratch / entry["file"])
        if asks:
            counts = _add_questions(plan, listing, scratch, entries, faults)
        manifest = {
            "format": FORMAT,
            "corpus": plan.settings.corpus,
            "features": {name: f.model_dump(mode="json") for name, f in plan.features.items()},
            **counts,
            "hash": digest([entry["hash"] for entry in entries]),
            "shards": entries,
        }
        write_jsonl(scratch / "rejected.jsonl", faults)
        write_json(scratch / "manifest.json", manifest)
    noun = f"questions, {counts['images']} images" if asks else "examples"
    console.print(
        f"{name}: {counts['examples']} {noun} ({decoded} extracted anew), "
        f"{counts['rejected']} rejected, {counts['skipped']} skipped for lack of media"
    )


def _count(faults: list[dict[str, Any]]) -> dict[str, int]:
    counts = {"rejected": 0, "skipped": 0}
    for fault in faults:
        counts["skipped" if "skipped" in fault else "rejected"] += fault.get("questions", 1)
    return counts


def _add_questions(
    plan: DatasetPlan,
    listing: Listing,
    scratch: Path,
    entries: list[dict[str, Any]],
    faults: list[dict[str, Any]],
) -> dict[str, int]:
    """Extends `entries` and `faults`, and returns the manifest's counts, which are of questions."""
    failed = {fault["id"] for fault in faults}
    images = {i.example.id: i.content for i in listing.items if i.example.id not in failed}
    writer = QuestionWriter(plan.reader, plan.settings.path, images if plan.features else None)
    entries += writer.write(scratch)
    skipped = {"skipped": True} if plan.skips_missing else {}
    absent = sorted(writer.dropped - failed)
    faults += [rejection(Example(name), None, MISSING) | skipped for name in absent]
    for fault in faults:
        fault["questions"] = writer.lacking[fault["id"]]
    if not (rows := sum(entry["rows"] for entry in entries if "/" not in entry["file"])):
        cause = f"lacks the images that it asks about, such as {absent[0]}" if absent else ""
        raise MmflowError(
            f"{plan.name}: {plan.settings.path} {cause or 'lists no questions'}. Check `path`."
            + " For the questions alone, set `features: {}`." * bool(absent)
        )
    if absent and not skipped:
        _check_faults(plan, scratch.with_name(plan.name), faults, len(images) + len(faults))
    counts = {"examples": rows, "images": len(images), "without_image": writer.without_image}
    return counts | _count(faults)


def _build(project: Project, plan: DatasetPlan, chunks: list[Chunk]) -> int:
    """Returns how many examples had to be decoded."""
    find_known_rows(chunks)
    with progress_bars() as bars:
        bar = bars.add_task(plan.name, total=sum(len(chunk.items) for chunk in chunks), status="")
        for chunk in build_chunks(chunks, plan.settings.workers, project.home):
            bars.advance(bar, len(chunk.items))
    return sum(len(chunk.undecoded()) for chunk in chunks)


def _check_faults(
    plan: DatasetPlan, folder: Path, faults: list[dict[str, Any]], listed: int
) -> None:
    rejected = [fault for fault in faults if "skipped" not in fault]
    present = listed - (len(faults) - len(rejected))
    some_left = len(faults) < listed or not listed  # questions may list no images
    if some_left and len(rejected) <= plan.settings.max_rejected * present:
        return
    # Shards of an earlier build must not pass for this one's.
    with replacing(folder) as scratch:
        write_jsonl(scratch / "rejected.jsonl", faults)
    reason, count = Counter(fault["reason"] for fault in rejected or faults).most_common(1)[0]
    file = next(fault["file"] or fault["id"] for fault in faults if fault["reason"] == reason)
    if len(faults) == listed:
        verdict, fix = f"none of the {listed} examples can be used", "Check `path` and the files."
    else:
        verdict = (
            f"{len(rejected)} of {present} examples were rejected, "
            f"more than the {plan.settings.max_rejected:.0%} that `max_rejected` allows"
        )
        fix = "Mend the files, or raise `max_rejected`."
        fix += " For a partial download, set `missing: skip`." if reason == MISSING else ""
    raise MmflowError(
        f"{plan.name}: {verdict}. The commonest cause ({count}): {file} {reason}. {fix} "
        f"All are listed in {folder / 'rejected.jsonl'}."
    )
