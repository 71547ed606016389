"""Telling mmflow's own outputs from other files, which no command may destroy."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_text
from mmflow.core.hashing import digest_file
from mmflow.core.ledger import Ledger, names_in, read_ledger

_SHARD_FILE = re.compile(r"(\w+/)?\d{5}\.arrow|manifest\.json|rejected\.jsonl")
# What a folder of results held before it had a ledger, in format 1.
_RESULT_FILE = re.compile(
    r"summary\.json|splits\.jsonl|(outputs|types|programs)\.png|[\w-]+/("
    r"model\.json|weights\.safetensors|seen\.npy|MLmodel|(predictions|curve|unlabelled)\.jsonl"
    r"|figures/[^/]+\.(png|json|mp3|mp4)|code/.+\.py)"
)
_QUOTED = 3


def results_ledger(folder: Path) -> Ledger:
    """Return the ledger of the files that mmflow wrote in an experiment's results folder.

    A folder from before there were ledgers is judged by the names of its files.
    """
    if (ledger := read_ledger(folder)) is not None:
        return ledger
    if not all((folder / name).exists() for name in ("summary.json", "splits.jsonl")):
        return {}
    names = filter(_RESULT_FILE.fullmatch, names_in(folder))
    return {name: digest_file(folder / name) for name in names}


def plotted_figures(ledger: Ledger) -> dict[str, str]:
    """Map each figure's name in plots/EXPERIMENT/figures to its path among the results."""
    figures = (name for name in ledger if name.endswith(".png"))
    return {name.replace("/figures/", "-"): name for name in figures}


def protect_other_files(project: Project) -> None:
    """Refuse to go on while a file that is not mmflow's lies where a stage would replace it."""
    refuse_to_replace(project.root, _other_files(project))


def refuse_to_replace(root: Path, files: Iterable[Path]) -> None:
    """Raise `MmflowError` if there are any `files`, and name the first few relative to `root`."""
    if names := sorted(str(file.relative_to(root)) for file in files):
        more = f" and {len(names) - _QUOTED:,} more" if len(names) > _QUOTED else ""
        raise MmflowError(
            f"{root} holds files that mmflow did not write, where the pipeline would replace "
            f"them: {', '.join(names[:_QUOTED])}{more}. Move them, or give the dataset or "
            "experiment another name."
        )


def _other_files(project: Project) -> Iterator[Path]:
    """Yield the files that mmflow did not write, and that a stage would replace."""
    for name in project.names("generate"):
        folder = project.generated / name
        ledger = read_ledger(folder)
        # A corpus that was generated before there were ledgers has only its mark.
        if ledger is not None or not (project.generated_marks / name).exists():
            yield from _others_in(folder, (ledger or {}).__contains__)
    for name in project.names("datasets"):
        folder = project.shards / name
        is_ours = (folder / "rejected.jsonl").exists()
        yield from _others_in(folder, _SHARD_FILE.fullmatch if is_ours else lambda _: False)
    for name in project.names("experiments"):
        yield from _other_file(project.metrics / f"{name}.json", _holds_metrics)
        yield from _other_file(
            project.plots / name / "scores.csv", re.compile("model,score\n").match
        )
        yield from _other_file(project.digests / name, re.compile(r"[0-9a-f]{32}\n").fullmatch)
        folder = project.results / name
        if _dvc_keeps_results(project):
            if folder.is_file():
                yield folder
        else:
            yield from _others_in(folder, results_ledger(folder).__contains__)
            yield from _others_in(project.plots / name / "figures", re.compile(r"\.png$").search)
    yield from _other_file(project.report, re.compile("<title>mmflow report</title>").search)


def _dvc_keeps_results(project: Project) -> bool:
    """DVC deletes a stage's outputs before it runs, unless dvc.yaml says that they persist."""
    pipeline = project.root / "dvc.yaml"
    return not pipeline.exists() or "persist: true" in read_text(pipeline)


def _others_in(folder: Path, is_ours: Callable[[str], object]) -> list[Path]:
    if folder.is_file():
        return [folder]
    names = (name for name in names_in(folder) if not name.endswith(".DS_Store"))
    return [folder / name for name in names if not is_ours(name)]


def _other_file(file: Path, is_ours: Callable[[str], object]) -> list[Path]:
    """Return the file in a list if it exists and its text fails `is_ours`, or else nothing."""
    if not os.path.lexists(file):
        return []
    return [] if file.is_file() and is_ours(file.read_text("utf-8", "replace")) else [file]


def _holds_metrics(text: str) -> bool:
    if "<<<<<<<" in text:  # ours, with git's marks of a conflict
        return True
    try:
        scores = [
            score for model_scores in json.loads(text).values() for score in model_scores.values()
        ]
    except (AttributeError, ValueError):
        return False
    return all(score is None or isinstance(score, float) for score in scores)
