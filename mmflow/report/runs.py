"""A model's entry in summary.json, and the MLflow run that shows it."""

import subprocess
from pathlib import Path
from typing import Any

from mmflow.core.files import check_format, read_json, read_jsonl
from mmflow.core.hashing import digest
from mmflow.tracking import Record

FORMAT = 1

Curve = list[dict[str, float]]


def read_summary(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / "summary.json").exists():
        return None
    summary = read_json(file)
    check_format(file, summary.get("format"), FORMAT)
    return summary


def read_curve(folder: Path) -> Curve:
    file = folder / "curve.jsonl"
    return read_jsonl(file) if file.exists() else []


def git_state() -> dict[str, str]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

    if not (commit := git("rev-parse", "--verify", "--quiet", "HEAD")):
        return {}
    edited = git("status", "--porcelain", "--untracked-files=no", "--", ":!dvc.lock", ":!metrics")
    return {
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.dirty": str(bool(edited)).lower(),
    }


def record_of(label: str, entry: dict[str, Any], curves: list[Curve], status: str) -> Record:
    """A model with one fit is one run. With more, each fit is a run nested below the model's."""
    key = digest(label, [fit["key"] for fit in entry["fits"]])
    record = Record(
        label, key, entry["params"], entry["tags"], status, metrics=entry.get("scores", {})
    )
    if len(curves) == 1:
        record.curve = curves[0]
        return record
    for fit, curve in zip(entry["fits"], curves, strict=True):
        place = {"fold": fit["fold"], "seed": fit["seed"]}
        name = f"{label} fold {fit['fold']} seed {fit['seed']}"
        scores = fit.get("scores", {})
        child = Record(name, digest(key, fit["key"]), place, entry["tags"], status, curve, scores)
        record.children.append(child)
    return record


def finished_records(folder: Path, summary: dict[str, Any]) -> list[Record]:
    records = []
    for label, entry in summary["models"].items():
        curves: dict[Any, Curve] = {(fit["fold"], fit["seed"]): [] for fit in entry["fits"]}
        for point in read_curve(folder / label):
            curves[point.pop("fold"), point.pop("seed")].append(point)
        records.append(record := record_of(label, entry, list(curves.values()), "FINISHED"))
        record.figures = sorted((folder / label / "figures").glob("*.png"))
    return records
