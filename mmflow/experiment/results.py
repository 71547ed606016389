"""Writing an experiment's results, metrics and plots."""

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
from mmflow.core.code import load_class
from mmflow.core.figures import save_figure
from mmflow.core.files import link, replacing, write_json, write_jsonl, write_text
from mmflow.core.hashing import digest
from mmflow.core.ledger import Ledger, update_folder
from mmflow.experiment.further_tests import score_further_tests
from mmflow.experiment.reuse import FIRST_FOLD, write_fits
from mmflow.experiment.schedule import Schedule
from mmflow.experiment.scoring import ScoredModel, Scorer
from mmflow.report.charts import draw_curves, draw_inputs, draw_search
from mmflow.report.inputs import input_tables
from mmflow.report.recordings import save_recording
from mmflow.report.runs import flat_scores, read_curve
from mmflow.training.model_dir import load_model
from mmflow.training.presentation import Illustrator, Marked, Recording
from mmflow.training.stored_code import trust_code_in


def write_results(project: Project, schedule: Schedule, entries: dict[str, Any]) -> dict[str, Any]:
    """Score the models, write every output of the stage, and return the summary.

    A model with an unfinished fit is left out, and its old folder stays.

    Args:
        project: The project.
        schedule: The experiment.
        entries: What `describe_models` gave.
    """
    plan, folder = schedule.plan, project.results / schedule.plan.name
    scorer, models, old = Scorer(schedule), {}, results_ledger(folder)
    illustrator = load_class(plan.task.illustrator, Illustrator)()
    project.results.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=project.results) as name:
        scratch = Path(name)
        for model in filter(schedule.is_finished, plan.models):
            scored = scorer.score(model, entries[model.label])
            models[model.label] = scored.entry
            _write_model(scratch / model.label, schedule, model, scored)
            _write_figures(scratch / model.label, schedule, scored, illustrator)
        summary = scorer.summary(models)
        summary["notes"] += score_further_tests(project, schedule, scratch, models)
        failed = [model.label for model in plan.models if model.label not in models]
        summary["notes"] += [
            f"{label} failed, so its folder still holds the model of an earlier run."
            for label in failed
            if f"{label}/model.json" in old
        ]
        loaders = {label: partial(_first_model, scratch / label, schedule) for label in models}
        compared = illustrator.compare(loaders, schedule.data, schedule.splitter.folds[0])
        for name, figure in itertools.chain(illustrator.overview(models), compared):
            save_figure(figure, scratch / f"{name}.png")
        for label, rows in itertools.islice(input_tables(summary), 1):
            save_figure(draw_inputs(summary, label, rows), scratch / "inputs.png")
        write_jsonl(scratch / "splits.jsonl", _assignments(schedule))
        write_json(scratch / "summary.json", summary)
        new = update_folder(folder, scratch, old, keep=failed)
    scores = {label: flat_scores(entry) for label, entry in models.items()}
    write_json(project.metrics / f"{plan.name}.json", scores)
    _link_figures(project.plots / plan.name / "figures", folder, old, new)
    _write_scores(project.plots / plan.name / "scores.csv", summary)
    write_text(project.digests / plan.name, digest(new) + "\n")
    return summary


def _write_model(folder: Path, schedule: Schedule, model: ModelPlan, scored: ScoredModel) -> None:
    """The folder holds the label's model, and every fit's records and curve."""
    data, first = schedule.data, scored.fits[0]
    (stored,) = schedule.refits(model) or [first]
    shutil.copytree(stored.folder / "model", folder)
    if stored is not first:
        shutil.copytree(first.folder / "model", folder / FIRST_FOLD)
        trust_code_in(folder / FIRST_FOLD)
    if (unlabelled := stored.folder / "unlabelled.jsonl").exists():
        shutil.copy(unlabelled, folder)
    trust_code_in(folder)

    def lines() -> Iterator[dict[str, Any]]:
        for fit, records in zip(scored.fits, scored.records, strict=True):
            names, groups = (data.values(column, fit.fold.test) for column in ("id", "group"))
            place = {"fold": fit.fold.number, "seed": fit.seed}
            for name, group, record in zip(names, groups, records, strict=True):
                yield {"id": name, "group": group, **place, **record}

    write_jsonl(folder / "predictions.jsonl", lines())
    points = [
        {"fold": fit.fold.number, "seed": fit.seed} | point
        for fit in scored.fits
        for point in read_curve(fit.folder)
    ]
    if points:
        write_jsonl(folder / "curve.jsonl", points)
    write_fits(folder, schedule, model, scored.predictions)


def _first_model(folder: Path, schedule: Schedule) -> Any:
    """The model of a label's first fit. Figures show it on examples that it has not learned."""
    first = folder / FIRST_FOLD if schedule.is_cross_validated else folder
    return load_model(first, schedule.plan.task, trust_code=True)


def _write_figures(
    folder: Path, schedule: Schedule, scored: ScoredModel, illustrator: Illustrator
) -> None:
    """The task's figures show the first seed."""
    folds = schedule.splitter.folds
    rows = np.concatenate([fold.test for fold in folds])
    predictions = list(itertools.chain.from_iterable(scored.predictions[: len(folds)]))
    model = _first_model(folder, schedule)
    figures = dict(
        illustrator.figures(model, schedule.data, scored.fits[0].fold, rows, predictions)
    )
    if any(curves := [read_curve(fit.folder) for fit in scored.fits]):
        figures["curves"] = draw_curves(curves)
    if trials := scored.entry.get("search"):
        metric = next(iter(scored.entry["scores"]))
        figures["search"] = draw_search(trials, metric, schedule.metric.lower_is_better)
    for name, figure in figures.items():
        if isinstance(figure, Recording):
            save_recording(figure, folder / "figures" / name)
        elif isinstance(figure, Marked):
            write_json(folder / "figures" / f"{name}.json", figure.lines)
        else:
            save_figure(figure, folder / "figures" / f"{name}.png")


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
