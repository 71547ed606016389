"""Scoring finished fits, and writing results/EXPERIMENT/ and metrics/EXPERIMENT.json."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.experiments import ExperimentPlan, ModelPlan
from mmflow.config.project import Project
from mmflow.core.code import load_class
from mmflow.core.figures import new_figure, save_figure
from mmflow.core.files import read_json, read_jsonl, replacing, write_json, write_jsonl, write_text
from mmflow.core.hashing import digest_path
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import interval, pooled
from mmflow.evaluation.splits import Fold, describe_overlap, units_of
from mmflow.report.runs import FORMAT, Curve, git_state, read_curve
from mmflow.training.fit import Fit
from mmflow.training.model import Illustrator
from mmflow.training.model_dir import load_model, trust_code_in

_PARTS = ("train", "validation", "test")


def describe_model(
    plan: ExperimentPlan, model: ModelPlan, data: Dataset, fits: list[Fit]
) -> dict[str, Any]:
    """What is known of a model's entry in summary.json before it is trained."""
    params = {
        "model": model.name,
        **model.config.model_dump(mode="json"),
        **plan.settings.model_dump(mode="json", exclude={"models"}),
        "features": data.manifest["features"],
    }
    return {
        "params": params,
        "tags": git_state() | {"data_hash": data.manifest["hash"]},
        "fits": [
            {"key": fit.folder.name, "fold": fit.fold.number, "seed": fit.seed} for fit in fits
        ],
    }


def write_results(
    project: Project,
    plan: ExperimentPlan,
    data: Dataset,
    folds: list[Fold],
    entries: dict[str, Any],
    fits: dict[str, list[Fit]],
) -> dict[str, Any]:
    """Returns the summary. A model with an unfinished fit is left out."""
    units = units_of(data)
    summary: dict[str, Any] = {
        "format": FORMAT,
        "experiment": plan.name,
        "dataset": plan.settings.dataset,
        "task": plan.settings.task,
        "metric": plan.task.metric,
        "lower_is_better": plan.task.lower_is_better,
        "examples": {part: len(getattr(folds[0], part)) for part in _PARTS},
        "notes": describe_overlap(data, folds[0]) + _describe_losses(data, folds[0]),
        "models": {},
    }
    with replacing(project.results / plan.name) as scratch:
        scratch.mkdir()
        for label, entry in entries.items():
            if all(fit.finished for fit in fits[label]):
                scored = _write_model(scratch / label, plan, data, units, entry, fits[label])
                summary["models"][label] = scored
                summary["notes"] += _describe_fit(label, scored["fits"][0])
        assignments = (
            {"id": name, "fold": fold.number, "part": part}
            for fold in folds
            for part in _PARTS
            for name in data.values("id", getattr(fold, part))
        )
        write_jsonl(scratch / "splits.jsonl", assignments)
        write_json(scratch / "summary.json", summary)
    scores = {label: entry["scores"] for label, entry in summary["models"].items()}
    write_json(project.metrics / f"{plan.name}.json", scores)
    write_text(project.digests / plan.name, digest_path(project.results / plan.name) + "\n")
    return summary


def _describe_losses(data: Dataset, fold: Fold) -> list[str]:
    unused = len(data) - sum(len(getattr(fold, part)) for part in _PARTS)
    counts = {
        "were rejected, and are in no score (see rejected.jsonl)": data.manifest["rejected"],
        "are listed without media, and are in no score": data.manifest["skipped"],
        "are in none of the corpus's splits, and are not used": unused,
    }
    return [f"{count} examples {fate}." for fate, count in counts.items() if count]


def _describe_fit(label: str, fit: dict[str, Any]) -> list[str]:
    counts = {
        "training examples are too short for their target, and were left out": fit.get("left_out"),
        "test examples were already seen by the `init_from` model": fit["test_seen_before"],
    }
    return [f"{label}: {count} {fate}." for fate, count in counts.items() if count]


def _write_model(
    folder: Path,
    plan: ExperimentPlan,
    data: Dataset,
    units: np.ndarray,
    entry: dict[str, Any],
    fits: list[Fit],
) -> dict[str, Any]:
    """The folder holds the first fit's model, and every fit's predictions and curve."""
    task = plan.task
    shutil.copytree(fits[0].folder / "model", folder)
    trust_code_in(folder)
    model = load_model(folder, task.models, trust_code=True)
    predictions = [read_jsonl(fit.folder / "predictions.jsonl") for fit in fits]
    truths = [data.values(task.target, fit.fold.test) for fit in fits]
    counts = [task.count(model, *pair) for pair in zip(truths, predictions, strict=True)]
    lines = (
        {"id": name, "group": group, "fold": fit.fold.number, "seed": fit.seed, "truth": truth}
        | guess
        for fit, own_truths, guesses in zip(fits, truths, predictions, strict=True)
        for name, group, truth, guess in zip(
            data.values("id", fit.fold.test),
            data.values("group", fit.fold.test),
            own_truths,
            guesses,
            strict=True,
        )
    )
    write_jsonl(folder / "predictions.jsonl", lines)

    curves = [read_curve(fit.folder) for fit in fits]
    if any(curves):
        points = (
            {"fold": fit.fold.number, "seed": fit.seed} | point
            for fit, curve in zip(fits, curves, strict=True)
            for point in curve
        )
        write_jsonl(folder / "curve.jsonl", points)
        _draw_curves(curves, f"validation_{task.metric}", folder / "figures" / "curves.png")
    illustrator = load_class(task.illustrator, Illustrator)()
    for name, figure in illustrator.figures(model, data, fits[0].fold.test, predictions[0]):
        save_figure(figure, folder / "figures" / f"{name}.png")

    joined = {metric: np.concatenate([own[metric] for own in counts]) for metric in counts[0]}
    tested = units[np.concatenate([fit.fold.test for fit in fits])]
    return entry | {
        "scores": pooled(joined),
        "intervals": {metric: interval(pairs, tested) for metric, pairs in joined.items()},
        "fits": [
            place | read_json(fit.folder / "fit.json") | {"scores": pooled(own)}
            for place, fit, own in zip(entry["fits"], fits, counts, strict=True)
        ],
    }


def _draw_curves(curves: list[Curve], metric: str, path: Path) -> None:
    names = [name for name in ("loss", metric) if any(name in point for point in curves[0])]
    figure, panels = new_figure(columns=len(names))
    for panel, name in zip(panels, names, strict=True):
        for curve in curves:
            points = [(point["epoch"], point[name]) for point in curve if name in point]
            panel.plot(*zip(*points, strict=True), marker="." if len(points) < 10 else None)
        panel.set(xlabel="epoch", ylabel=name.replace("_", " ").replace("loss", "training loss"))
        panel.set_ylim(bottom=min(0, panel.get_ylim()[0] + 0.1 * np.ptp(panel.get_ylim())))
    save_figure(figure, path)
