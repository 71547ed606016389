"""Ranking and formatting the scores of a summary, for the terminal and for the page."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from mmflow.core.figures import spoken

LEADING = 3  # metrics in a leaderboard


def leaderboard(summary: dict[str, Any]) -> tuple[list[str], list[tuple[str, dict[str, Any]]]]:
    """The metrics that all models have, and labels with entries: best first, ceilings last."""
    metric, sign = summary["metric"], 1 if summary["lower_is_better"] else -1

    def rank(item: tuple[str, dict[str, Any]]) -> float:
        score = item[1]["scores"][metric]
        return math.inf if score is None else sign * score

    ranked = [item for item in summary["models"].items() if item not in parts(summary)]
    ranked.sort(key=rank)
    ranked.sort(key=lambda item: item[1].get("role") == "ceiling")
    names = ranked[0][1]["scores"] if ranked else []
    return [name for name in names if all(name in entry["scores"] for _, entry in ranked)], ranked


def parts(summary: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Models that only serve others, and so are not ranked."""
    return [(label, entry) for label, entry in summary["models"].items() if entry.get("is_part")]


def format_score(entry: dict[str, Any], metric: str) -> tuple[str, str]:
    """The score, and its interval."""
    if entry["scores"].get(metric) is None:
        return "n/a", ""
    bounds = [format_value(entry, metric, bound) for bound in entry["intervals"][metric] or ()]
    unit = entry.get("units", {}).get(metric) or ""
    score = f"{format_value(entry, metric, entry['scores'][metric])} {unit}".strip()
    return score, " to ".join(bounds) if len(set(bounds)) > 1 else ""


def format_value(entry: dict[str, Any], metric: str, value: float) -> str:
    """Return a number as that metric of a model's entry is shown, without its unit."""
    unit = entry.get("units", {}).get(metric)
    if unit is None:
        return f"{value:.1%}"
    return f"{value:.2f}".removesuffix(".00") if unit else f"{value:.3f}"


def unscored_note(summary: dict[str, Any]) -> str:
    """What stands beside a score if test examples were lost before it was taken."""
    return f" ({count:,} unscored)" if (count := summary["split"]["unscored"]) else ""


def breakdowns(summary: dict[str, Any]) -> Iterator[tuple[str, list[tuple[str, int, list[Any]]]]]:
    """A table of the main metric for the test sets, and one for each column of `slices`.

    Yields:
        Its title and rows. A row has a name, its number of examples, and the score and interval
        of each model in the leaderboard.
    """
    entries, metric = [entry for _, entry in leaderboard(summary)[1]], summary["metric"]
    if not entries:
        return
    tables = [("test set", [entry.get("test_sets", {}) for entry in entries])]
    for column in entries[0].get("slices", ()):
        tables.append((column, [entry["slices"][column] for entry in entries]))
    for title, by_model in tables:
        rows = []
        for name, part in by_model[0].items():
            pairs = zip(entries, by_model, strict=True)
            cells = [
                format_score(entry | slice_scores[name], metric) for entry, slice_scores in pairs
            ]
            rows.append((name or "(empty)", part["examples"], cells))
        if rows:
            yield title, rows


def beaten_by(summary: dict[str, Any], label: str) -> list[str]:
    """The models that `label` is significantly better than."""
    beaten = []
    for test in summary["comparisons"]:
        first_wins = (test["difference"] < 0) == summary["lower_is_better"]
        winner, loser = test["models"] if first_wins else reversed(test["models"])
        if test["significant"] and winner == label:
            beaten.append(loser)
    return beaten


def overview(summaries: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """For each trained model: experiment, metric, label, score, and the best baseline's score."""
    for name, summary in summaries.items():
        ranked = leaderboard(summary)[1] if summary else []
        scores = {label: format_score(entry, summary["metric"])[0] for label, entry in ranked}
        baselines = (label for label, entry in ranked if entry.get("role") == "baseline")
        floor = next((f"{scores[label]} {label}" for label in baselines), "")
        models = [label for label, entry in ranked if entry.get("role", "model") == "model"]
        for place, label in enumerate(models):
            shared = ("", "", "") if place else (name, spoken(summary["metric"]), floor)
            yield *shared[:2], label, scores[label] + unscored_note(summary), shared[2]
