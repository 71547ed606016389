"""An experiment's scores as a table."""

from typing import Any

from rich import box
from rich.table import Table

from mmflow.core.console import console


def leaderboard(summary: dict[str, Any]) -> tuple[list[str], list[tuple[str, dict[str, Any]]]]:
    """The metrics that all models have, and each label with its entry, best first."""
    models = summary["models"]
    ranked = sorted(
        models.items(),
        key=lambda item: item[1]["scores"][summary["metric"]],
        reverse=not summary["lower_is_better"],
    )
    names = ranked[0][1]["scores"] if ranked else []
    return [name for name in names if all(name in entry["scores"] for _, entry in ranked)], ranked


def format_score(entry: dict[str, Any], metric: str) -> tuple[str, str]:
    """The score, and its interval."""
    bounds = entry["intervals"][metric]
    return f"{entry['scores'][metric]:.1%}", f"{bounds[0]:.1%} to {bounds[1]:.1%}" if bounds else ""


def beaten_by(summary: dict[str, Any], label: str) -> list[str]:
    """The models that `label` is significantly better than."""
    beaten = []
    for test in summary["comparisons"]:
        first_wins = (test["difference"] < 0) == summary["lower_is_better"]
        winner, loser = test["models"] if first_wins else reversed(test["models"])
        if test["significant"] and winner == label:
            beaten.append(loser)
    return beaten


def print_scores(summary: dict[str, Any]) -> None:
    metrics, ranked = leaderboard(summary)
    table = Table(summary["experiment"], box=box.SIMPLE_HEAD)
    for metric in metrics:
        table.add_column(f"test {metric}", justify="right")
        table.add_column("95% interval", style="dim")
    for label, entry in ranked:
        table.add_row(label, *(cell for metric in metrics for cell in format_score(entry, metric)))
    console.print(table)
    for note in summary["notes"]:
        console.print(f"  {note}")
