"""Scoring finished fits, and writing an experiment's results, metrics and plots."""

import csv
import itertools
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.experiments import ModelPlan
from mmflow.config.project import Project
from mmflow.config.schedule import Schedule
from mmflow.core.code import load_class
from mmflow.core.figures import save_figure
from mmflow.core.files import (
    link,
    read_json,
    read_jsonl,
    replacing,
    write_json,
    write_jsonl,
    write_text,
)
from mmflow.core.hashing import digest_path
from mmflow.core.settings import dotted
from mmflow.evaluation.scores import FEW_UNITS, compare, interval, pooled, ratio
from mmflow.evaluation.units import units_of
from mmflow.report.charts import draw_curves, draw_search
from mmflow.report.recordings import save_recording
from mmflow.report.runs import FORMAT, git_state, read_curve
from mmflow.training.fit import Fit
from mmflow.training.model import Illustrator, Marked, Recording
from mmflow.training.model_dir import load_model, trust_code_in

# What a fit's summary can count, and what that means to the reader.
_FIT_NOTES = {
    "left_out": "training examples are too short for their target, and were left out",
    "test_seen_before": "test examples were already seen by the `init_from` model",
    "unconverged": "fits reached `max_iterations` before they converged",
}


def describe_models(schedule: Schedule) -> dict[str, Any]:
    """What is known of each model's entry in summary.json before it is trained."""
    plan, manifest = schedule.plan, schedule.data.manifest
    tags = git_state() | {"data_hash": manifest["hash"]}
    shared = plan.settings.model_dump(mode="json", exclude={"models"})
    shared = dotted(shared | {"features": manifest["features"]})
    entries, roles = {}, {**dict.fromkeys(plan.task.baselines, "baseline"), **plan.task.roles}
    for model in plan.models:
        first = model.candidates[0]
        searched = {
            key: list({str(c.point[key]): c.point[key] for c in model.candidates}.values())
            for key in first.point
        }
        own = dotted(first.config.model_dump(mode="json")) | searched
        entries[model.label] = {
            "key": schedule.key(model),
            "params": {"model": model.name} | own | shared,
            "tags": tags,
            "is_part": model.kind.is_part,
            "role": roles.get(model.name, "model"),
            "fits": [
                {"fold": fold.number, "seed": seed}
                for seed in model.seeds
                for fold in schedule.splitter.folds
            ],
        }
    return entries


def write_results(project: Project, schedule: Schedule, entries: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary. A model with an unfinished fit is left out."""
    plan, splitter, folder = schedule.plan, schedule.splitter, project.results / schedule.plan.name
    tested = np.concatenate([fold.test for fold in splitter.folds])
    units = units_of(schedule.data, grouped=plan.settings.split.grouped)[tested]
    models, main_counts = {}, {}
    with replacing(folder) as scratch:
        scratch.mkdir()
        for model in plan.models:
            if (fits := schedule.finals(model)) and all(fit.finished for fit in fits):
                entry, counts = _score(schedule, model, fits, entries[model.label], units)
                models[model.label] = entry
                if not model.kind.is_part:
                    main_counts[model.label] = counts
                _write_model(scratch / model.label, schedule, model, fits, entry)
        summary = {
            "format": FORMAT,
            "experiment": plan.name,
            "dataset": plan.settings.dataset,
            "task": plan.settings.task,
            "metric": next((next(iter(models[label]["scores"])) for label in main_counts), None),
            "lower_is_better": plan.task.lower_is_better,
            "split": {
                "method": splitter.method,
                "folds": len(splitter.folds),
                "examples": len(schedule.data),
                "tested": len(tested),
                "groups": len(np.unique(units)),
            },
            "models": models,
            "comparisons": compare(main_counts, units),
        }
        summary["notes"] = splitter.notes + list(_notes(schedule, summary))
        illustrator = load_class(plan.task.illustrator, Illustrator)()
        loaders = {
            own: partial(load_model, scratch / own, plan.task.models, True) for own in models
        }
        compared = illustrator.compare(loaders, schedule.data, splitter.folds[0])
        for name, figure in itertools.chain(illustrator.overview(models), compared):
            save_figure(figure, scratch / f"{name}.png")
        write_jsonl(scratch / "splits.jsonl", _assignments(schedule))
        write_json(scratch / "summary.json", summary)
    write_json(project.metrics / f"{plan.name}.json", {k: e["scores"] for k, e in models.items()})
    _write_plots(project.plots / plan.name, folder, summary)
    write_text(project.digests / plan.name, digest_path(folder) + "\n")
    return summary


def _score(
    schedule: Schedule, model: ModelPlan, fits: list[Fit], entry: dict[str, Any], units: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """The model's finished entry, and its main metric's counts for each tested example."""
    outcomes = [read_json(fit.folder / "fit.json") for fit in fits]
    stacked = np.concatenate([np.load(fit.folder / "counts.npy") for fit in fits], axis=1)
    by_seed = stacked.reshape(len(stacked), len(model.seeds), -1, 2)
    # An example's counts are averaged over seeds: more seeds are no more test data.
    counts = dict(zip(outcomes[0]["sums"], by_seed.mean(axis=1), strict=True))
    chosen = schedule.chosen(model) * len(model.seeds)
    for outcome, place, candidate in zip(outcomes, entry["fits"], chosen, strict=True):
        scores = {name: float(ratio(np.array(sums))) for name, sums in outcome.pop("sums").items()}
        outcome |= place | {"chosen": candidate.point, "scores": scores}
    entry = entry | {
        "scores": pooled(counts),
        "units": {m: unit for m, unit in schedule.plan.task.units.items() if m in counts},
        "intervals": {metric: interval(pairs, units) for metric, pairs in counts.items()},
        "unscored": [metric for metric, pairs in counts.items() if not pairs[:, 1].any()],
        "by_seed": ratio(by_seed[0].sum(axis=1)).tolist(),
        "fits": outcomes,
    }
    if len(model.candidates) > 1:
        means = schedule.search_scores(model).mean(axis=0).tolist()
        pairs = zip(model.candidates, means, strict=True)
        entry["search"] = [
            {"settings": candidate.point, "score": mean} for candidate, mean in pairs
        ]
    return entry, next(iter(counts.values()))


def _write_model(
    folder: Path, schedule: Schedule, model: ModelPlan, fits: list[Fit], entry: dict[str, Any]
) -> None:
    """The folder holds the first fit's model, and every fit's predictions and curve."""
    task, data = schedule.plan.task, schedule.data
    shutil.copytree(fits[0].folder / "model", folder)
    if (unlabelled := fits[0].folder / "unlabelled.jsonl").exists():
        shutil.copy(unlabelled, folder)
    trust_code_in(folder)
    rows = np.concatenate([fit.fold.test for fit in fits])
    places = [{"fold": fit.fold.number, "seed": fit.seed} for fit in fits for _ in fit.fold.test]
    predictions = [line for fit in fits for line in read_jsonl(fit.folder / "predictions.jsonl")]
    columns = (data.values(column, rows) for column in ("id", "group", task.target(data)))
    lines = (
        {"id": name, "group": group, **place, "truth": truth, **prediction}
        for name, group, truth, place, prediction in zip(*columns, places, predictions, strict=True)
    )
    write_jsonl(folder / "predictions.jsonl", lines)

    once = len(rows) // len(model.seeds)
    figures = dict(
        load_class(task.illustrator, Illustrator)().figures(
            load_model(folder, task.models, trust_code=True),
            data,
            fits[0].fold,
            rows[:once],
            predictions[:once],
        )
    )
    metric = next(iter(entry["scores"]))
    if any(curves := [read_curve(fit.folder) for fit in fits]):
        points = (
            {"fold": fit.fold.number, "seed": fit.seed} | point
            for fit, curve in zip(fits, curves, strict=True)
            for point in curve
        )
        write_jsonl(folder / "curve.jsonl", points)
        figures["curves"] = draw_curves(curves)
    if "search" in entry:
        figures["search"] = draw_search(entry["search"], metric, task.lower_is_better)
    for name, figure in figures.items():
        if isinstance(figure, Recording):
            save_recording(figure, folder / "figures" / name)
        elif isinstance(figure, Marked):
            write_json(folder / "figures" / f"{name}.json", figure.lines)
        else:
            save_figure(figure, folder / "figures" / f"{name}.png")


def _notes(schedule: Schedule, summary: dict[str, Any]) -> Iterator[str]:
    manifest = schedule.data.manifest
    yield from schedule.plan.task.caveats
    if manifest["rejected"]:
        yield f"{manifest['rejected']} examples were rejected, and are in no score."
    if manifest["skipped"]:
        yield f"{manifest['skipped']} examples are listed without media, and are in no score."
    if manifest.get("images") and (count := manifest["without_image"]):
        yield f"{count} questions have a scene and no image, and count only where scenes are given."
    for label, entry in summary["models"].items():
        for key, meaning in _FIT_NOTES.items():
            # A fit counts examples, which folds share, or else it counts itself.
            counts = [fit.get(key, 0) for fit in entry["fits"]]
            if count := sum(counts) if key == "unconverged" else max(counts):
                yield f"{label}: {count} {meaning}."
    for metric in sorted({m for e in summary["models"].values() for m in e["unscored"]}):
        yield f"The test examples give nothing to score {metric} on, so it shows as 0."
    if (groups := summary["split"]["groups"]) < FEW_UNITS:
        yield f"With so few test groups ({groups}), intervals and paired tests are rough."
    tests = summary["comparisons"]
    if any(t["p"] == 2 * 0.5**groups for t in tests) and not any(t["significant"] for t in tests):
        yield (
            f"Some models win in all {groups} test groups, which are too few for that to be "
            f"significant among {len(tests)} pairs. See the paired tests."
        )


def _assignments(schedule: Schedule) -> Iterator[dict[str, Any]]:
    """Where folds take turns, each trains on all that it does not list."""
    splitter, models = schedule.splitter, schedule.plan.models
    stopping = next((model for model in models if model.kind.stops_early), models[0])
    searched = any(len(model.candidates) > 1 for model in models)
    for outer, fold in zip(splitter.folds, schedule.folds[stopping], strict=True):
        parts = {"train": fold.train} if len(splitter.folds) == 1 else {}
        parts |= {"validation": fold.validation, "test": fold.test}
        if searched and splitter.method != "leave_one_out":
            parts |= {
                f"search {n}": inner.test for n, inner in enumerate(splitter.inner_folds(outer))
            }
        for part, rows in parts.items():
            for name in schedule.data.values("id", rows):
                yield {"id": name, "fold": fold.number, "part": part}


def _write_plots(folder: Path, results: Path, summary: dict[str, Any]) -> None:
    """For `dvc plots show`."""
    with replacing(folder) as scratch:
        (scratch / "figures").mkdir(parents=True)
        for figure in results.glob("*/figures/*.png"):
            link(figure, scratch / "figures" / f"{figure.parts[-3]}-{figure.name}")
        for figure in results.glob("*.png"):
            link(figure, scratch / "figures" / figure.name)
        with (scratch / "scores.csv").open("w", newline="", encoding="utf-8") as file:
            main, entries = summary["metric"], summary["models"].items()
            rows = [(label, e["scores"][main]) for label, e in entries if not e["is_part"]]
            csv.writer(file).writerows([("model", "score"), *rows])
