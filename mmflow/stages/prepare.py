"""Turn a raw corpus into Arrow shards."""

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
from mmflow.data.contents import Listing
from mmflow.data.example_table import ExampleTable, files_in
from mmflow.data.layouts import Accounts
from mmflow.data.shards import FORMAT
from mmflow.stages.rejections import check_faults
from mmflow.stages.used_inputs import digest_block, digest_contents, under_dvc, write_fingerprint
from mmflow.version import __version__


def prepare_fingerprint(project: Project, plan: DatasetPlan, listing: Listing | None = None) -> str:
    """Return a hash of the settings, code and data that the `prepare` stage uses.

    Pass the corpus's `listing` if it is at hand, to save listing the corpus again.
    """
    path = plan.settings.path
    if project.generator_of(path):
        corpus = digest_contents(project, [path])
    else:
        listed = (listing or plan.list()).digest()
        files = plan.reader.layout(path).files()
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
    """Extract the features of an entry under `datasets` into data/shards/NAME."""
    plan = parse_dataset(project, name)
    protect_other_files(project)
    listing = plan.list()
    if under_dvc():
        write_fingerprint(project, f"prepare-{name}", prepare_fingerprint(project, plan, listing))
    console.print(f"{name}: {write_dataset(project, plan, listing, project.shards / name)}")


def write_dataset(project: Project, plan: DatasetPlan, listing: Listing, folder: Path) -> str:
    """Extract the features that are not cached, and replace `folder` with the dataset.

    Returns:
        A one-line summary of how many examples were written, rejected and skipped.
    """
    plan = plan.with_column_names(listing.examples)
    plan = replace(plan, features={key: feature.pinned() for key, feature in plan.features.items()})
    examples, layout = listing.examples, plan.reader.layout(plan.settings.path)
    check_faults(plan, folder, examples.faults, Accounts.of(examples))  # before the long part

    chunks = plan_chunks(listing, plan.features, project.cache / "shards", project.redo_mark)
    decoded = _build(project, plan, listing, unbuilt(chunks))
    examples = _without_rejected(examples, chunks)
    check_faults(plan, folder, examples.faults, Accounts.of(examples))

    with replacing(folder) as scratch:
        entries = _link_shards(chunks, scratch, layout.examples_table)
        written = layout.write(scratch, examples, plan.skips_missing)
        check_faults(plan, folder, written.faults, written.accounts)
        entries += written.shards
        counts = written.accounts.for_manifest()
        manifest = {
            "format": FORMAT,
            "corpus": plan.settings.corpus,
            "language": plan.settings.language,
            "features": plan.feature_settings,
            "feature_code": {
                name: feature.code for name, feature in plan.features.items() if feature.code
            },
            "libraries": {"mmflow": __version__} | library_versions(libraries_of(plan.features)),
            "columns": examples.roles,
            "targets": examples.names.get("targets"),
            **counts,
            **written.manifest,
            "hash": digest([entry["hash"] for entry in entries]),
            "shards": entries,
        }
        write_jsonl(
            scratch / "rejected.jsonl", sorted(written.faults, key=lambda fault: fault["id"])
        )
        write_json(scratch / "manifest.json", manifest)
    hint = f". `mmflow inspect {plan.name}` says why" if written.faults else ""
    return (
        f"{written.summary} ({decoded} extracted anew), "
        f"{counts['rejected']} rejected, {counts['skipped']} skipped{hint}"
    )


def _without_rejected(examples: ExampleTable, chunks: list[Chunk]) -> ExampleTable:
    """Move the examples that could not be decoded to the faults."""
    reasons, start = {}, 0
    for chunk in chunks:
        for position, name, reason in read_json(chunk.record)["rejected"]:
            row = start + position
            is_media = name in examples.media_inputs
            files = files_in(examples.sources[name][row]) if is_media else examples.files(row)
            reasons[row] = (next(iter(files), None), reason)
        start += len(chunk.examples)
    return examples.without(reasons)


def _link_shards(chunks: list[Chunk], folder: Path, table: str) -> list[dict[str, Any]]:
    """Link the cached shards into a dataset's folder, and return their entries for its manifest."""
    (folder / table).mkdir(parents=True)
    entries: list[dict[str, Any]] = []
    for chunk in chunks:
        for shard in read_json(chunk.record)["shards"]:
            name = Path(table, f"{len(entries):05}.arrow").as_posix()
            link(chunk.record.with_name(shard["file"]), folder / name)
            entries.append(shard | {"file": name})
    return entries


def _build(project: Project, plan: DatasetPlan, listing: Listing, chunks: list[Chunk]) -> int:
    """Build the chunks under a progress bar, and return how many examples were decoded."""
    find_known_rows(chunks)
    with progress_bars() as bars:
        total = sum(len(chunk.examples) for chunk in chunks)
        bar = bars.add_task(plan.name, total=total, status="")
        try:
            for chunk in build_chunks(chunks, plan.settings.workers, project.home):
                bars.advance(bar, len(chunk.examples))
        finally:
            edited = _discard_edited(listing, chunks)
    if edited:
        raise MmflowError(f"{edited} was changed while it was being prepared. Run again.")
    return sum(len(chunk.undecoded()) for chunk in chunks)


def _discard_edited(listing: Listing, chunks: list[Chunk]) -> str | None:
    """Discard chunks whose files changed after they were listed. Return one such file, or None.

    Chunks are cached under their files' hashes, which would no longer match their content.
    """
    built = [(chunk, chunk.files()) for chunk in chunks if chunk.record.exists()]
    edited = set(listing.files.changed(list({file for _, files in built for file in files})))
    for chunk, files in built:
        if files & edited:
            discard_chunk(chunk)
    return min(edited, default=None)
