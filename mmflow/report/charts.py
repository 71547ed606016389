"""The figures that every task has: learning curves, a search, and what each input adds."""

from typing import TYPE_CHECKING, Any

from mmflow.core.figures import new_figure, shorten, spoken
from mmflow.report.inputs import InputRow
from mmflow.report.runs import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 10


def draw_curves(curves: list[Curve]) -> "Figure":
    """The loss, the first fit's named terms, and the validation score that picks the epoch."""
    validated = [name for point in curves[0] for name in point if name.startswith("validation_")]
    names = ["loss", *validated[:1]]
    figure, panels = new_figure(columns=len(names))
    for panel, name in zip(panels, names, strict=True):
        for curve in curves[:_MOST_LINES]:
            points = [(point["epoch"], point[name]) for point in curve if name in point]
            panel.plot(*zip(*points, strict=True), marker="." if len(points) < 10 else None)
        panel.set(xlabel="epoch", ylabel="training loss" if name == "loss" else spoken(name))
    terms = dict.fromkeys(name for point in curves[0] for name in point if name.startswith("loss_"))
    for name in terms if len(terms) > 1 else ():
        points = [(point["epoch"], point[name]) for point in curves[0] if name in point]
        panels[0].plot(*zip(*points, strict=True), ":", label=spoken(name.removeprefix("loss_")))
        panels[0].legend(frameon=False, fontsize=8)
    return figure


def draw_search(trials: list[dict[str, Any]], metric: str, lower_is_better: bool) -> "Figure":
    """A panel for each searched key, with a line for each of the best settings of the others."""
    keys = list(trials[0]["settings"])
    figure, panels = new_figure(columns=len(keys), height=2.6 + 0.6 * (len(keys) > 1))
    ranked = sorted(trials, key=lambda trial: trial["score"], reverse=not lower_is_better)
    for panel, key in zip(panels, keys, strict=True):
        ticks = list(dict.fromkeys(str(trial["settings"][key]) for trial in trials))
        lines: dict[str, list[tuple[int, float]]] = {}
        for trial in ranked:
            others = ", ".join(f"{k} {v}" for k, v in trial["settings"].items() if k != key)
            point = (ticks.index(str(trial["settings"][key])), trial["score"])
            lines.setdefault(others, []).append(point)
        for others, points in list(lines.items())[:4]:
            panel.plot(*zip(*sorted(points), strict=True), marker=".", label=shorten(others, 40))
        shown = range(0, len(ticks), 1 + len(ticks) // 12)
        panel.set_xticks(shown, [shorten(ticks[n], 16) for n in shown])
        panel.set(xlabel=key, ylabel=f"validation {spoken(metric)}")
        if len(keys) > 1:
            panel.legend(frameon=False, fontsize=8, loc="lower left", bbox_to_anchor=(0, 1))
    return figure


def draw_inputs(summary: dict[str, Any], label: str, rows: list[InputRow]) -> "Figure":
    """Each input alone, and the fused model `label` without it and whole, with their intervals."""
    metric, fused = summary["metric"], summary["models"][label]
    lines = [(f"{row.name} alone", row.alone, "C0") for row in rows if row.alone]
    lines += [(f"{label} without {row.name}", row.without, "C7") for row in rows]
    lines.append((label, fused, "C1"))
    figure, (panel,) = new_figure(height=0.7 + 0.24 * len(lines))
    for place, (_, entry, colour) in enumerate(lines):
        if (score := entry["scores"][metric]) is not None:
            panel.plot(entry["intervals"][metric] or [score] * 2, [place] * 2, color=colour)
            panel.plot(score, place, "o", color=colour)
    if (whole := fused["scores"][metric]) is not None:
        panel.axvline(whole, color="C1", linewidth=0.6, linestyle=":")
    if metric not in fused.get("units", {}):
        panel.xaxis.set_major_formatter("{x:.0%}")
    panel.set_yticks(range(len(lines)), [shorten(name, 40) for name, _, _ in lines])
    panel.set(xlabel=f"test {spoken(metric)}, with its 95% interval", ylim=(len(lines) - 0.5, -0.5))
    return figure
