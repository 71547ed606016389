"""Video alignment: its models, and which scores a dataset allows."""

import operator
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from mmflow.data.features import VIDEO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import (
    PERCENT,
    GroupMean,
    Metric,
    Record,
    Records,
    RocArea,
    measure_names,
    measured,
    with_measures,
)
from mmflow.tasks.alignment import metrics
from mmflow.tasks.alignment.clips import Clip, clips_of, scored_warp
from mmflow.tasks.alignment.metrics import View
from mmflow.tasks.alignment.typical import Typical
from mmflow.training.model import Measures, Predict, Prediction
from mmflow.training.task import Task

_WARPS = 3  # of each clip
_CROP = 0.2  # of each end, at most
_FEW_LABEL_DRAWS = 5
# Plain tau cannot rank models: on trimmed clips, the order of the frames alone is near 1.
_TAUS = ["swapped_tau", "kendall_tau"]
_UNDER_WARPS = ("phase_accuracy", "phase_progression", "precision_at_5", "event_error")
_WITH_EVENTS = (
    *("phase_accuracy", "warped_phase_accuracy", "phase_accuracy_one_clip"),
    *("phase_progression", "warped_phase_progression"),
    *(f"precision_at_{k}" for k in metrics.RETRIEVED),
    *("warped_precision_at_5", "event_error", "warped_event_error"),
)


class Alignment(Task):
    """Matching the frames of clips. A record's `measures` compare it with other test clips."""

    models = {
        "frame_index": "mmflow.tasks.alignment.baselines:FrameIndex",
        "soft_dtw": "mmflow.tasks.alignment.soft_dtw:SoftDtw",
        "tcc": "mmflow.tasks.alignment.tcc:Tcc",
        "untrained": "mmflow.tasks.alignment.baselines:Untrained",
    }
    baselines = ("untrained", "frame_index")
    needs = {"video": VIDEO_FRAMES}
    illustrator = "mmflow.tasks.alignment.figures:AlignmentFigures"
    presenter = "mmflow.tasks.alignment.presenter:AlignmentPresenter"

    class Options(Task.Options):
        # `official` takes tau as the authors' code does, and gives each action the same weight.
        protocol: Literal["pooled", "official"] = "pooled"
        tau_stride: PositiveInt = 5  # steps, in that protocol

    def target(self, data: Dataset) -> str | None:
        return None if data.table["label"].null_count else "label"

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """While the model trains there are only the two taus, which need no labels."""
        clips, typical = clips_of(data, rows), model.typical.by_action()
        names = _measure_names(data) if typical else _TAUS
        counts = {name: np.zeros((len(clips), 2)) for name in names}
        for action in {clip.action for clip in clips}:
            members = [number for number, clip in enumerate(clips) if clip.action == action]
            views = [
                _view(model, clips[number], np.arange(len(clips[number]))) for number in members
            ]
            swapped = [_view(model, view.clip, _halves_swapped(view.clip)) for view in views]
            counts["swapped_tau"][members] = metrics.kendall_tau(views, swapped)
            if self.options.protocol == "official":
                counts["kendall_tau"][members] = metrics.official_tau(
                    views, self.options.tau_stride
                )
            else:
                counts["kendall_tau"][members] = metrics.kendall_tau(views)
            labelled = [clip for clip in typical.get(action, []) if clip.events]
            if labelled and (views := [view for view in views if view.clip.events]):
                members = [number for number in members if clips[number].events]
                for name, pairs in _with_events(model, views, labelled).items():
                    counts[name][members] = pairs
        return with_measures(predict(rows), counts)

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        records = super().records(data, rows, predictions)
        for record, is_anomalous in zip(records, data.values("anomaly", rows), strict=True):
            record["is_anomalous"] = is_anomalous
        return records

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        scores: dict[str, Metric] = {}
        kind = _by_action if self.options.protocol == "official" else measured
        for name in measure_names(records) or _measure_names(data):
            if name.endswith("event_error"):
                scores[name] = kind(name, "frames", lower_is_better=True)
            else:
                scores[name] = kind(name, "" if name.endswith(("tau", "progression")) else PERCENT)
        for key in ("anomaly", "motion_anomaly") if _has(data, "anomaly") else ():
            if not records or key in records[0]:
                scores[f"{key}_auc"] = RocArea(operator.itemgetter("is_anomalous", key))
        return scores


def _by_action(name: str, unit: str, lower_is_better: bool = False) -> Metric:
    def terms(record: Record) -> list[Any]:
        return [(record["truth"], *record["measures"].get(name, (0, 0)))]

    return GroupMean(terms, unit, lower_is_better)


def _measure_names(data: Dataset) -> list[str]:
    """Those that the dataset allows, with the main one first."""
    names = [*_TAUS, *(_WITH_EVENTS if _has(data, "events") else ())]
    if not data.table["events"].null_count:
        names = ["warped_phase_accuracy", "phase_accuracy", *names]
    return list(dict.fromkeys(names))


def _has(data: Dataset, column: str) -> bool:
    return data.table[column].null_count < len(data)


def _halves_swapped(clip: Clip) -> np.ndarray:
    """Positions that play the second half first, so that a step's place does not tell its time."""
    return np.roll(np.arange(len(clip)), len(clip) // 2)


def _view(model: Any, clip: Clip, positions: np.ndarray) -> View:
    embeddings = model.embed(clip.video(positions))
    return View(clip, positions, embeddings, model.typical.narrowed(embeddings))


def _with_events(model: Any, views: list[View], labelled: list[Typical]) -> Measures:
    def scores(views: list[View]) -> dict[str, np.ndarray]:
        return {
            "phase_accuracy": metrics.phase_accuracy(views, labelled),
            "phase_progression": metrics.phase_progression(views, labelled),
            "event_error": metrics.event_error(views),
        } | {f"precision_at_{k}": pairs for k, pairs in metrics.precision_at(views).items()}

    counts = scores(views)
    picks = np.random.default_rng(0).permutation(len(labelled))[:_FEW_LABEL_DRAWS]
    few = [metrics.phase_accuracy(views, [labelled[pick]]) for pick in picks]
    warped = [
        scores([_view(model, view.clip, scored_warp(view.clip, draw, _CROP)) for view in views])
        for draw in range(_WARPS)
    ]
    counts |= {f"warped_{name}": np.mean([w[name] for w in warped], 0) for name in _UNDER_WARPS}
    return counts | {"phase_accuracy_one_clip": np.mean(few, axis=0)}
