"""A model's entry in summary.json, and the MLflow run that shows it."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from mmflow.core.files import read_jsonl, read_versioned
from mmflow.tracking import Record

FORMAT = 2
MAX_NESTED = 200  # a model with more fits is shown without them

Curve = list[dict[str, float]]


def read_summary(folder: Path) -> dict[str, Any] | None:
    """Return an experiment's summary.json in the present format, or None if it has none."""
    file = folder / "summary.json"
    if not file.exists():
        return None
    summary = read_versioned(file, FORMAT, "models")
    if summary["format"] == 1:  # which gave a metric with nothing to count a score of 0
        for entry in summary["models"].values():
            for metric in entry.pop("unscored", ()):
                entry["scores"][metric] = entry["intervals"][metric] = None
        summary["notes"] = [note for note in summary["notes"] if not note.endswith("shows as 0.")]
        summary["split"]["unscored"] = 0
    return summary


def read_curve(folder: Path) -> Curve:
    """Return the points of a folder's curve.jsonl, if it has one."""
    file = folder / "curve.jsonl"
    return read_jsonl(file) if file.exists() else []


def git_state() -> dict[str, str]:
    """Return MLflow's tags for the project's commit, and for whether it has been edited since."""
    if submitted := os.environ.get("MMFLOW_GIT_STATE"):  # a job runs outside the repository
        return json.loads(submitted)

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

    if not (commit := git("rev-parse", "--verify", "--quiet", "HEAD")):
        return {}
    edited = git("status", "--porcelain", "--untracked-files=no", "--", ":!dvc.lock", ":!metrics")
    return {
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.dirty": str(bool(edited)).lower(),
    }


def record_of(
    label: str, entry: dict[str, Any], curves: dict[tuple[int, int], Curve], status: str
) -> Record:
    """A model with one fit is one run. With more, each that is in `curves` is nested below it."""
    params, fits = entry["params"], entry["fits"]
    libraries = fits[0].get("libraries", {})  # known once it has finished
    tags = entry["tags"] | {f"version.{name}": version for name, version in libraries.items()}
    record = Record(label, entry["key"], params, tags, status, metrics=_known_scores(entry))
    if len(fits) == 1:
        record.curve = next(iter(curves.values()), [])
        record.params = params | {"chosen": fits[0].get("chosen", {})}
    for fit in fits if 1 < len(fits) <= MAX_NESTED else []:
        if (place := (fit["fold"], fit["seed"])) in curves:
            name, key = (
                "{} fold {} seed {}".format(label, *place),
                "{}/{}-{}".format(record.key, *place),
            )
            description = {
                "fold": fit["fold"],
                "seed": fit["seed"],
                "chosen": fit.get("chosen", {}),
            }
            scores = _known_scores(fit)
            record.children.append(
                Record(name, key, description, tags, status, curves[place], scores)
            )
    return record


def flat_scores(entry: dict[str, Any]) -> dict[str, float | None]:
    """An entry's scores, and those of its test sets under names such as `test-other/wer`."""
    scores = dict(entry.get("scores", {}))
    for name, part in entry.get("test_sets", {}).items():
        prefix = re.sub(r"[^\w/-]", "_", name).strip("/") or "unnamed"  # MLflow takes few marks
        scores |= {f"{prefix}/{metric}": score for metric, score in part["scores"].items()}
    return scores


def _known_scores(entry: dict[str, Any]) -> dict[str, float]:
    return {metric: value for metric, value in flat_scores(entry).items() if value is not None}


def finished_records(folder: Path, summary: dict[str, Any]) -> list[Record]:
    """Return the MLflow run of each model in an experiment's results."""
    records = []
    for label, entry in summary["models"].items():
        curves: dict[Any, Curve] = {(fit["fold"], fit["seed"]): [] for fit in entry["fits"]}
        for point in read_curve(folder / label):
            curves[point.pop("fold"), point.pop("seed")].append(point)
        records.append(record := record_of(label, entry, curves, "FINISHED"))
        # MLflow's comparison page cannot show any run's files if one run has none.
        record.files = [folder / label / "model.json", *sorted((folder / label).glob("figures/*"))]
    return records
