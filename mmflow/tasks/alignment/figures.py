"""Pictures of alignments: costs with the path, nearest frames, and anomaly over time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mmflow.core.figures import new_figure, shorten
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.tasks.alignment.clips import Clip, clips_of, scored_warp
from mmflow.tasks.alignment.matching import costs, mapping, nearest
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAIRS = 3
_STRIP = 8
_LONGEST = 500  # steps drawn


class AlignmentFigures(Illustrator):
    """Paths between test clips, their nearest frames, and the oddest clips."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, "Figure"]]:
        first, *others = clips_of(data, fold.test)
        others = [clip for clip in others if clip.action == first.action]
        if others := [others[n] for n in evenly_spaced(len(others), _PAIRS) if others]:
            reference, *theirs = (model.embed(clip.video()) for clip in (first, *others))
            yield "paths", _paths(model, first, reference, others, theirs)
            if not model.instant:
                yield "nearest frames", _strips(first, reference, others, theirs)
        if not model.instant:
            yield "anomaly", _traces(data, rows, predictions)


class SoundFigures(Illustrator):
    """Paths between test videos and their own warped sound."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, "Figure"]]:
        clips = clips_of(data, fold.test[evenly_spaced(len(fold.test), _PAIRS)])
        figure, panels = new_figure(columns=len(clips), height=2.9)
        for panel, clip in zip(panels, clips, strict=True):
            warp = scored_warp(clip, 0, crop=0)
            sound, picture = (
                model.embed(clip.audio(warp), "audio"),
                model.embed(clip.video(), "video"),
            )
            _draw_costs(panel, sound, picture, mapping(sound, picture))
            panel.plot(warp, color="white", linestyle=":", label="truth")
            panel.set(title=_name(clip), xlabel="step of the warped sound", ylabel="frame")
        _legend(panels[0])
        yield "paths", figure


def _name(clip: Clip) -> str:
    return shorten(clip.data.table["id"][clip.row].as_py(), 22)


def _legend(panel: Any) -> None:
    panel.legend(fontsize=8, facecolor="0.25", labelcolor="white", loc="upper left")


def _draw_costs(panel: Any, x: np.ndarray, y: np.ndarray, path: np.ndarray) -> None:
    shown = costs(x[evenly_spaced(len(x), _LONGEST)], y[evenly_spaced(len(y), _LONGEST)])
    extent = (-0.5, len(x) - 0.5, -0.5, len(y) - 0.5)
    panel.imshow(np.sqrt(shown).T, origin="lower", aspect="auto", extent=extent)
    panel.plot(path, color="tomato", label="DTW path")


def _paths(
    model: Any, first: Clip, reference: np.ndarray, others: list[Clip], theirs: list[np.ndarray]
) -> "Figure":
    figure, panels = new_figure(columns=len(others), height=2.9)
    for panel, other, embeddings in zip(panels, others, theirs, strict=True):
        _draw_costs(
            panel,
            reference,
            embeddings,
            mapping(*map(model.typical.narrowed, (reference, embeddings))),
        )
        if shared := [(at, other.events[n]) for n, at in first.events.items() if n in other.events]:
            panel.plot(*zip(*shared, strict=True), "w+", label="labelled events")
        panel.set(xlabel=f"frame of {_name(first)}", ylabel=f"frame of {_name(other)}")
    _legend(panels[0])
    figure.suptitle("Distances between frames: darker is nearer", fontsize=9)
    return figure


def _strips(
    first: Clip, reference: np.ndarray, others: list[Clip], theirs: list[np.ndarray]
) -> "Figure":
    steps = evenly_spaced(len(first), _STRIP)
    strips = [steps, *(nearest(reference[steps], embeddings)[0] for embeddings in theirs)]
    figure, panels = new_figure(rows=len(strips), height=1.25)
    for panel, clip, shown in zip(panels, (first, *others), strips, strict=True):
        pictures = clip.thumbnails()[shown]
        side = pictures.shape[1]
        panel.imshow(np.hstack(list(pictures)))
        panel.set_xticks((np.arange(len(shown)) + 0.5) * side, shown)
        panel.set_yticks([])
        panel.set_ylabel(shorten(_name(clip), 12))
    panels[0].set_title("Frames of one test clip, above their nearest frames in others")
    return figure


def _traces(data: Dataset, rows: Rows, predictions: list[Prediction]) -> "Figure":
    figure, (panel,) = new_figure()
    order = np.argsort([-prediction["anomaly"] for prediction in predictions], kind="stable")
    for rank in sorted({*evenly_spaced(len(order), 30), *range(min(3, len(order)))}):
        clip, trace = Clip(data, int(rows[order[rank]])), predictions[order[rank]]["frame_anomaly"]
        marked = " (labelled anomalous)" * bool(data.table["anomaly"][clip.row].as_py())
        odd = {"label": _name(clip) + marked, "zorder": 3}
        panel.plot(clip.times - clip.times[0], trace, **odd if rank < 3 else {"color": "0.8"})
    panel.set(xlabel="seconds", ylabel="anomaly score", title="The oddest test clips")
    panel.legend(frameon=False, fontsize=8)
    return figure
