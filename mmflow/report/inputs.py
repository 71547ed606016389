"""What each input adds: its score alone, and a fused model's score without it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mmflow.report.scores import leaderboard


class InputRow(NamedTuple):
    """One input of a fused model. `alone` and `without` have the shape of a model's entry."""

    name: str
    label: str | None  # of the best model that has only this input
    alone: dict[str, Any] | None
    without: dict[str, Any]
    change: float | None  # of the main metric, when the input is removed
    p: float | None  # of that change


def input_tables(summary: dict[str, Any]) -> Iterator[tuple[str, list[InputRow]]]:
    """Yield the label of each fused model, the best first, with a row for each of its inputs."""
    metric, ranked = summary["metric"], leaderboard(summary)[1]
    alone: dict[str, str] = {}
    for label, entry in ranked:
        if len(inputs := entry["fits"][0].get("inputs", ())) == 1:
            alone.setdefault(inputs[0], label)
    for label, entry in ranked:
        rows = []
        for name, removal in entry.get("without", {}).items():
            score, whole = removal["score"], entry["scores"][metric]
            without = entry | {
                "scores": {metric: score},
                "intervals": {metric: removal["interval"]},
            }
            change = None if None in (score, whole) else score - whole
            own = summary["models"].get(alone.get(name))
            rows.append(InputRow(name, alone.get(name), own, without, change, removal["p"]))
        if rows:
            yield label, rows
