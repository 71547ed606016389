"""Video alignment: its models, and which scores a dataset allows."""

from typing import Any

import numpy as np

from mmflow.data.features import VIDEO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.tasks.alignment import metrics
from mmflow.tasks.alignment.aligner import Aligner, Typical
from mmflow.tasks.alignment.clips import Clip, clips_of, scored_warp
from mmflow.tasks.alignment.metrics import View
from mmflow.training.model import Prediction, Task

_WARPS = 3  # of each clip
_CROP = 0.2  # of each end, at most
_FEW_LABEL_DRAWS = 5
_UNDER_WARPS = ("phase_accuracy", "phase_progression", "precision_at_5", "event_error")
_WITH_EVENTS = (
    *("phase_accuracy", "warped_phase_accuracy", "phase_accuracy_one_clip"),
    *("phase_progression", "warped_phase_progression"),
    *(f"precision_at_{k}" for k in metrics.RETRIEVED),
    *("warped_precision_at_5", "event_error", "warped_event_error"),
)


class Alignment(Task):
    models = {
        "frame_index": "mmflow.tasks.alignment.baselines:FrameIndex",
        "soft_dtw": "mmflow.tasks.alignment.soft_dtw:SoftDtw",
        "tcc": "mmflow.tasks.alignment.tcc:Tcc",
        "untrained": "mmflow.tasks.alignment.baselines:Untrained",
    }
    baselines = ("untrained", "frame_index")
    needs = {"video": VIDEO_FRAMES}
    units = {
        **dict.fromkeys(["swapped_tau", "kendall_tau", "anomaly_auc"], ""),
        **dict.fromkeys(["phase_progression", "warped_phase_progression"], ""),
        **dict.fromkeys(["event_error", "warped_event_error"], "frames"),
    }
    illustrator = "mmflow.tasks.alignment.figures:AlignmentFigures"
    presenter = "mmflow.tasks.alignment.presenter:AlignmentPresenter"

    def target(self, data: Dataset) -> str:
        return "id" if data.table["label"].null_count else "label"

    def score(self, model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        """While the model trains there are only the two taus, which need no labels."""
        clips, typical = clips_of(data, rows), model.typical()
        # Plain tau cannot rank models: on trimmed clips, the order of the frames alone is near 1.
        names = [
            "swapped_tau",
            "kendall_tau",
            *(_WITH_EVENTS if typical and _has(data, "events") else ()),
        ]
        if typical and not data.table["events"].null_count:
            names = ["warped_phase_accuracy", "phase_accuracy", *names]
        counts = {name: np.zeros((len(clips), 2)) for name in names}
        for action in {clip.action for clip in clips}:
            own = [number for number, clip in enumerate(clips) if clip.action == action]
            views = [_view(model, clips[number], np.arange(len(clips[number]))) for number in own]
            swapped = [_view(model, view.clip, _halves_swapped(view.clip)) for view in views]
            counts["swapped_tau"][own] = metrics.kendall_tau(views, swapped)
            counts["kendall_tau"][own] = metrics.kendall_tau(views)
            labelled = [clip for clip in typical.get(action, []) if clip.events]
            if labelled and (views := [view for view in views if view.clip.events]):
                own = [number for number in own if clips[number].events]
                for name, pairs in _with_events(model, views, labelled).items():
                    counts[name][own] = pairs
        if typical and _has(data, "anomaly"):
            marks = np.array(data.values("anomaly", rows), float)  # NaN where there is none
            scores = np.array([prediction["anomaly"] for prediction in predictions])
            counts["anomaly_auc"] = metrics.roc_area(scores, marks == 1, marks == 0)
        return counts


def _has(data: Dataset, column: str) -> bool:
    return data.table[column].null_count < len(data)


def _halves_swapped(clip: Clip) -> np.ndarray:
    """Positions that play the second half first, so that a step's place does not tell its time."""
    return np.roll(np.arange(len(clip)), len(clip) // 2)


def _view(model: Aligner, clip: Clip, positions: np.ndarray) -> View:
    embeddings = model.embed(clip.video(positions))
    return View(clip, positions, embeddings, model.narrowed(embeddings))


def _with_events(model: Aligner, views: list[View], labelled: list[Typical]) -> Counts:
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
