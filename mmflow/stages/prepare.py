"""Turn a raw corpus into Arrow shards."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmflow.cluster.extraction import build_chunks, unbuilt
from mmflow.cluster.stored_chunks import discard_chunk
from mmflow.config.datasets import DatasetPlan, parse_dataset
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.code import digest_code
from mmflow.core.console import console, progress_bars
from mmflow.core.errors import MmflowError
from mmflow.core.files import link, read_json, replacing, write_json, write_jsonl
from mmflow.core.hashing import digest, digest_file
from mmflow.core.machine import library_versions
from mmflow.data.chunks import Chunk, digest_extraction, find_known_rows, libraries_of, plan_chunks
from mmflow.data.example import Example
from mmflow.data.listing import MISSING, Listing, rejection
from mmflow.data.question_shards import QuestionWriter
from mmflow.data.shards import FORMAT
from mmflow.stages.rejections import Fault, Tally, check_faults
from mmflow.stages.used_inputs import digest_block, digest_contents, under_dvc, write_fingerprint
from mmflow.version import __version__


def prepare_fingerprint(project: Project, plan: DatasetPlan, listing: Listing | None = None) -> str:
    """A hash of all that the stage uses. It lists the corpus, unless it is given the `listing`."""
    path = plan.settings.path
    if project.generator_of(path):
        corpus = digest_contents(project, [path])
    else:
        listed = (listing or plan.list()).digest()
        files = (file for own in plan.reader.annotations(path).values() for file in own)
        corpus = digest(listed, [(file.name, digest_file(file)) for file in files])
    return digest(
        digest_block(project, "datasets", plan.name),
        digest_code(__name__, plan.reader_reference),
        digest_extraction(plan.features),
        [feature.revisions() for feature in plan.features.values()],
        digest_contents(project, plan.reader.files()),
        corpus,
    )


def prepare(project: Project, name: str) -> None:
    plan, folder = parse_dataset(project, name), project.shards / name
    protect_other_files(project)
    listing = plan.list()
    if under_dvc():
        write_fingerprint(project, f"prepare-{name}", prepare_fingerprint(project, plan, listing))
    plan = replace(plan, features={key: own.pinned() for key, own in plan.features.items()})
    faults = listing.rejected
    for fault in faults:
        if fault["reason"] == MISSING and plan.skips_missing:
            fault["skipped"] = True
    listed = Counter(fault["split"] for fault in faults)
    listed.update(item.example.split for item in listing.items)
    check_faults(plan, folder, faults, Tally.of(listed, faults))  # before the long part

    chunks = plan_chunks(listing.items, plan.features, project.cache / "shards", project.redo_mark)
    decoded = _build(project, plan, listing, unbuilt(chunks))
    shards = []
    for chunk in chunks:
        record = read_json(chunk.record)
        shards += [(chunk.record.with_name(shard["file"]), shard) for shard in record["shards"]]
        for position, reason in record["rejected"]:
            example = chunk.items[position].example
            faults.append(rejection(example, example.file(), reason))
    faults.sort(key=lambda fault: fault["id"])
    check_faults(plan, folder, faults, tally := Tally.of(listed, faults))

    asks = bool(plan.reader.annotations(plan.settings.path))
    table = "images/" * asks
    entries = [shard | {"file": f"{table}{n:05}.arrow"} for n, (_, shard) in enumerate(shards)]
    counts = {"examples": listed.total() - len(faults)} | tally.for_manifest()
    with replacing(folder) as scratch:
        (scratch / table).mkdir(parents=True)
        for (cached, _), entry in zip(shards, entries, strict=True):
            link(cached, scratch / entry["file"])
        if asks:
            counts = _add_questions(plan, listing, scratch, entries, faults)
        manifest = {
            "format": FORMAT,
            "corpus": plan.settings.corpus,
            "language": plan.settings.language,
            "features": plan.feature_settings,
            "libraries": {"mmflow": __version__} | library_versions(libraries_of(plan.features)),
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


def _add_questions(
    plan: DatasetPlan,
    listing: Listing,
    scratch: Path,
    entries: list[dict[str, Any]],
    faults: list[Fault],
) -> dict[str, Any]:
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
    tally = Tally(writer.listed, Counter(), Counter())
    counters = {f["id"]: tally.skipped if "skipped" in f else tally.rejected for f in faults}
    for (split, image), count in writer.lacking_by_split.items():
        if image in counters:  # the others are unlisted, and their questions have a scene
            counters[image][split] += count
    check_faults(plan, scratch.with_name(plan.name), faults, tally, may_be_empty=True)
    counts = {"examples": rows, "images": len(images), "without_image": writer.without_image}
    return counts | tally.for_manifest()


def _build(project: Project, plan: DatasetPlan, listing: Listing, chunks: list[Chunk]) -> int:
    """Returns how many examples had to be decoded."""
    find_known_rows(chunks)
    with progress_bars() as bars:
        bar = bars.add_task(plan.name, total=sum(len(chunk.items) for chunk in chunks), status="")
        try:
            for chunk in build_chunks(chunks, plan.settings.workers, project.home):
                bars.advance(bar, len(chunk.items))
        finally:
            edited = _discard_edited(listing, chunks)
    if edited:
        raise MmflowError(f"{edited} was changed while it was being prepared. Run again.")
    return sum(len(chunk.undecoded()) for chunk in chunks)


def _discard_edited(listing: Listing, chunks: list[Chunk]) -> Path | None:
    """Chunks are cached under their files' hashes, which a file that has changed since belies."""
    edited = None
    for chunk in chunks:
        if chunk.record.exists() and (file := listing.changed_file(chunk.undecoded())):
            discard_chunk(chunk)
            edited = file
    return edited
