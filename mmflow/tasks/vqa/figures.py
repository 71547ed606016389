"""Accuracy by question type, and galleries of right and wrong answers."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmflow.core.figures import new_figure, shorten
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.tasks.vqa.answers import rightness
from mmflow.tasks.vqa.detector import Detector
from mmflow.tasks.vqa.drawing import draw_step, picture_of
from mmflow.tasks.vqa.steps import Step
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator

_STEPS = 3  # beside each question
_EACH = 2  # right answers, and wrong ones


class VqaFigures(Illustrator):
    """Each model's steps on a few questions, and all models' accuracy by type."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Figure]]:
        if not hasattr(model, "explain"):
            return
        # The model is that of one fold, and has been trained on the others' test questions.
        shown = np.isin(rows, fold.test) & (data.rows_in("images")[rows] >= 0)
        if isinstance(model, Detector):
            if shown.any():
                yield "objects", _objects(model, data, rows[shown])
            return
        right = rightness(data, rows, [prediction["answer"] for prediction in predictions])
        groups = (np.flatnonzero(shown & side) for side in (right > 0.5, right <= 0.5))
        places = [
            p
            for members in groups
            if len(members)
            for p in members[evenly_spaced(len(members), _EACH)]
        ]
        if places and model.explain(data, rows[places[0]]):
            yield "gallery", _gallery(model, data, rows[places], [predictions[p] for p in places])

    def overview(self, entries: Mapping[str, Any]) -> Iterator[tuple[str, Figure]]:
        answering = {
            label: entry
            for label, entry in entries.items()
            if entry["scores"].get("accuracy") is not None
        }
        if answering:
            yield "types", _by_type(answering)
        symbolic = [entry for entry in answering.values() if entry["params"]["model"] == "ns_vqa"]
        if len({entry["fits"][0].get("programs_seen") for entry in symbolic}) > 1:
            yield "programs", _by_programs(symbolic)


def _objects(model: Detector, data: Dataset, rows: Rows) -> Figure:
    figure, panels = new_figure(columns=4, height=1.7)
    for panel, row in zip(panels, rows[np.linspace(0, len(rows) - 1, 4).astype(int)], strict=True):
        draw_step(panel, picture_of(data, row), model.explain(data, row)[0], [])
    return figure


def _by_type(entries: Mapping[str, Any]) -> Figure:
    ranked = sorted(entries, key=lambda label: -entries[label]["scores"]["accuracy"])
    metrics = [metric for metric in entries[ranked[0]]["scores"] if metric.startswith("accuracy")]
    every = [entry["scores"] for entry in entries.values()]
    metrics = [
        metric
        for metric in metrics
        if all(model_scores.get(metric) is not None for model_scores in every)
    ]
    scores = 100 * np.array([[entries[label]["scores"][m] for m in metrics] for label in ranked])
    figure, (panel,) = new_figure(height=0.9 + 0.26 * len(ranked))
    panel.imshow(scores, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for (row, column), score in np.ndenumerate(scores):
        colour = "white" if score > 60 else "black"
        panel.text(column, row, f"{score:.1f}", ha="center", va="center", color=colour)
    names = [
        metric.removeprefix("accuracy").replace("_", " ").strip() or "all" for metric in metrics
    ]
    panel.set_xticks(range(len(names)), [textwrap.fill(shorten(name, 24), 12) for name in names])
    panel.set_yticks(range(len(ranked)), ranked)
    panel.set_title("Test accuracy (%) by question type", loc="left")
    return figure


def _by_programs(entries: list[Any]) -> Figure:
    figure, (panel,) = new_figure()
    entries = sorted(entries, key=lambda entry: entry["fits"][0]["programs_seen"])
    seen = [entry["fits"][0]["programs_seen"] for entry in entries]
    true_scenes = [entry["scores"].get("accuracy_true_scenes", np.nan) for entry in entries]
    pixels = [e["scores"]["accuracy"] if e["params"]["detector"] else np.nan for e in entries]
    for name, scores in ("given true scenes", true_scenes), ("from pixels", pixels):
        if not np.isnan(shares := np.array(scores, float)).all():
            panel.plot(seen, 100 * shares, marker="o", label=name)
    panel.set(xscale="symlog", xlabel="programs that ns_vqa has seen", ylabel="test accuracy (%)")
    panel.set_xticks(seen, [f"{count:,}" for count in seen])
    panel.minorticks_off()
    panel.legend(frameon=False)
    return figure


def _gallery(model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Figure:
    traces = [model.explain(data, row) for row in rows]
    columns = 1 + min(max(map(len, traces)), _STEPS)
    figure, panels = new_figure(len(rows), columns, 2.15, 2.1 * columns)
    for number, (row, steps, found) in enumerate(zip(rows, traces, predictions, strict=True)):
        question, truth = (data.values(name, np.array([row]))[0] for name in ("text", "label"))
        words = model.vocabulary.words_of(question)
        right = rightness(data, rows[[number]], [found["answer"]]) > 0.5
        answer = found["answer"] or "no answer"
        verdict = f"right: {answer}" if right else f"wrong: {answer} (truth: {truth})"
        steps = [step for step in steps if step.title != "scene"]  # which tells nothing
        steps = [steps[place] for place in evenly_spaced(len(steps), _STEPS)] if steps else []
        row_panels = panels[number * columns : (number + 1) * columns]
        steps.insert(0, Step(verdict, words=np.zeros(len(words))))
        for panel, step in zip(row_panels, steps, strict=False):
            draw_step(panel, picture_of(data, row), step, words)
        for panel in row_panels[len(steps) :]:
            panel.axis("off")
    return figure
