"""Scoring finished fits, and writing an experiment's results, metrics and plots."""

import csv
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.config.experiments import ModelPlan
from mmflow.config.outputs import plotted_figures, results_ledger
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
from mmflow.core.hashing import digest
from mmflow.core.ledger import Ledger, update_folder
from mmflow.core.settings import dotted
from mmflow.evaluation.scores import Counts, pooled, score_of
from mmflow.evaluation.uncertainty import LEAST_UNITS, compare
from mmflow.evaluation.units import units_of
from mmflow.report.breakdown import Breakdown, score_further_tests
from mmflow.report.charts import draw_curves, draw_search
from mmflow.report.recordings import save_recording
from mmflow.report.runs import FORMAT, flat_scores, git_state, read_curve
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
        own = dotted(schedule.settings(model, first)) | searched
        is_ceiling = any(model.kind.is_ceiling(c.config) for c in model.candidates)
        entries[model.label] = {
            "key": schedule.key(model),
            "params": {"model": model.name} | own | shared,
            "tags": tags,
            "is_part": model.kind.is_part,
            "role": "ceiling" if is_ceiling else roles.get(model.name, "model"),
            "fits": [
                {"fold": fold.number, "seed": seed}
                for seed in model.seeds
                for fold in schedule.splitter.folds
            ],
        }
    return entries


def write_results(project: Project, schedule: Schedule, entries: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary. A model with an unfinished fit is left out, and its old folder stays."""
    plan, splitter, folder = schedule.plan, schedule.splitter, project.results / schedule.plan.name
    tested = np.concatenate([fold.test for fold in splitter.folds])
    units = units_of(schedule.data, grouped=plan.settings.split.grouped)[tested]
    models, main_counts, breakdown = {}, {}, Breakdown(schedule, tested, units)
    old = results_ledger(folder)
    project.results.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=project.results) as name:
        scratch = Path(name)
        for model in plan.models:
            if (fits := schedule.finals(model)) and all(fit.finished for fit in fits):
                entry, counts = _score(schedule, model, fits, entries[model.label], units)
                models[model.label] = entry | breakdown.of(counts)
                if not model.kind.is_part:
                    main_counts[model.label] = next(iter(counts.values()))
                _write_model(scratch / model.label, schedule, model, fits, entry)
        further_notes = score_further_tests(project, schedule, scratch, models)
        summary: dict[str, Any] = {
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
                "unscored": _unscored(schedule),
                "groups": len(np.unique(units)),
            },
            "models": models,
            "comparisons": compare(main_counts, units),
        }
        summary["notes"] = splitter.notes + list(_notes(schedule, summary)) + further_notes
        failed = [model.label for model in plan.models if model.label not in models]
        summary["notes"] += [
            f"{label} failed, so its folder still holds the model of an earlier run."
            for label in failed
            if f"{label}/model.json" in old
        ]
        illustrator = load_class(plan.task.illustrator, Illustrator)()
        loaders = {
            own: partial(load_model, scratch / own, plan.task.models, True) for own in models
        }
        compared = illustrator.compare(loaders, schedule.data, splitter.folds[0])
        for name, figure in itertools.chain(illustrator.overview(models), compared):
            save_figure(figure, scratch / f"{name}.png")
        write_jsonl(scratch / "splits.jsonl", _assignments(schedule))
        write_json(scratch / "summary.json", summary)
        new = update_folder(folder, scratch, old, keep=failed)
    write_json(
        project.metrics / f"{plan.name}.json", {k: flat_scores(e) for k, e in models.items()}
    )
    _link_figures(project.plots / plan.name / "figures", folder, old, new)
    _write_scores(project.plots / plan.name / "scores.csv", summary)
    write_text(project.digests / plan.name, digest(new) + "\n")
    return summary


def _unscored(schedule: Schedule) -> int:
    """How many examples would have been tested on, had their media been usable."""
    splitter, manifest = schedule.splitter, schedule.data.manifest
    data = schedule.data
    lacking = ~schedule.plan.task.has_inputs(data)[: data.own_size]
    if split := splitter.tested_split:
        splits = data.values("split", np.flatnonzero(lacking))
        return manifest.get("unused", {}).get(split, 0) + splits.count(split)
    return manifest["rejected"] + int(lacking.sum()) if len(splitter.folds) > 1 else 0


def _score(
    schedule: Schedule, model: ModelPlan, fits: list[Fit], entry: dict[str, Any], units: np.ndarray
) -> tuple[dict[str, Any], Counts]:
    """The model's finished entry, and its counts for each tested example."""
    outcomes = [read_json(fit.folder / "fit.json") for fit in fits]
    stacked = np.concatenate([np.load(fit.folder / "counts.npy") for fit in fits], axis=1)
    by_seed = stacked.reshape(len(stacked), len(model.seeds), -1, 2)
    # An example's counts are averaged over seeds: more seeds are no more test data.
    counts = dict(zip(outcomes[0]["sums"], by_seed.mean(axis=1), strict=True))
    chosen = schedule.chosen(model) * len(model.seeds)
    for outcome, place, candidate in zip(outcomes, entry["fits"], chosen, strict=True):
        scores = {name: score_of(np.array(sums)) for name, sums in outcome.pop("sums").items()}
        outcome |= place | {"chosen": candidate.point, "scores": scores}
    entry = entry | {
        "scores": pooled(counts),
        "units": {m: unit for m, unit in schedule.plan.task.units.items() if m in counts},
        "intervals": schedule.plan.task.intervals(counts, units),
        "by_seed": [score_of(sums) for sums in by_seed[0].sum(axis=1)],
        "fits": outcomes,
    }
    if len(model.candidates) > 1:
        means = schedule.search_scores(model).mean(axis=0).tolist()
        pairs = zip(model.candidates, means, strict=True)
        entry["search"] = [
            {"settings": candidate.point, "score": mean}
            for candidate, mean in pairs
            if not np.isnan(mean)
        ]
    return entry, counts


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
    if entry.get("search"):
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
        yield f"{manifest['skipped']} examples were skipped, and are in no score."
    if manifest.get("images") and (count := manifest["without_image"]):
        yield f"{count} questions have a scene and no image, and count only where scenes are given."
    for label, entry in summary["models"].items():
        for key, meaning in _FIT_NOTES.items():
            # A fit counts examples, which folds share, or else it counts itself.
            counts = [fit.get(key, 0) for fit in entry["fits"]]
            if count := sum(counts) if key == "unconverged" else max(counts):
                yield f"{label}: {count} {meaning}."
        if entry["role"] == "ceiling" and entry["params"]["model"] not in schedule.plan.task.roles:
            yield f"{label} is given true annotations of the test examples, so it is a ceiling."
    scores = (entry["scores"] for entry in summary["models"].values())
    if blank := sorted({metric for own in scores for metric in own if own[metric] is None}):
        yield f"The test examples cannot measure {', '.join(blank)}, shown as n/a."
    if (groups := summary["split"]["groups"]) < LEAST_UNITS:
        yield f"An interval needs {LEAST_UNITS} test groups, and this test has {groups}."
    tests = summary["comparisons"]
    if (
        groups > 1
        and any(t["p"] == 2 * 0.5**groups for t in tests)
        and not any(t["significant"] for t in tests)
    ):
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


def _link_figures(folder: Path, results: Path, old: Ledger, new: Ledger) -> None:
    """Gather the figures for `dvc plots show`, in place of those of the `old` results."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in plotted_figures(old | new):
        (folder / name).unlink(missing_ok=True)
    for name, source in plotted_figures(new).items():
        link(results / source, folder / name)


def _write_scores(file: Path, summary: dict[str, Any]) -> None:
    """The table behind the chart of `dvc plots show`."""
    main, entries = summary["metric"], summary["models"].items()
    rows = [(label, entry["scores"][main]) for label, entry in entries if not entry["is_part"]]
    with replacing(file) as scratch, scratch.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("model", "score"), *rows])
