"""Scores as tables: each experiment's own, and one of them all."""

import itertools
import textwrap
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Column, Table

from mmflow.core.console import console
from mmflow.core.errors import printable
from mmflow.core.figures import shorten, spoken
from mmflow.report.inputs import input_tables
from mmflow.report.scores import (
    LEADING,
    breakdowns,
    format_score,
    leaderboard,
    overview,
    parts,
    unscored_note,
)

_PRINTED_SLICES, _PRINTED_MODELS = 12, 3  # the page shows all


def print_overview(summaries: Mapping[str, Any]) -> None:
    """Print one table of every experiment's models, each beside the best baseline."""
    labels, scores = Column("", overflow="fold"), Column("test", justify="right", no_wrap=True)
    table = Table(labels, scores, "best baseline", box=box.SIMPLE_HEAD)
    for name, metric, label, score, baseline in overview(summaries):
        if name:
            table.add_row(f"{name}: {metric}", style="bold")
        table.add_row(f"  {label}", score, baseline)
    if table.rows:
        console.print(table)


def print_scores(summary: dict[str, Any]) -> None:
    """Print an experiment's leaderboard, its test sets and slices, and its notes."""
    metrics, ranked = leaderboard(summary)
    labels = Column(summary["experiment"], no_wrap=True)
    table, metrics = Table(labels, box=box.SIMPLE_HEAD, collapse_padding=True), metrics[:LEADING]
    # Three intervals would not fit in 80 columns.
    cells = [
        (m, part)
        for m in metrics
        for part in (0, 1)
        if not part or len(metrics) < 3 or m == metrics[0]
    ]
    for metric, is_interval in cells:
        title = "95% interval" if is_interval else f"test {spoken(metric)}"
        title = textwrap.fill(title, 12, break_long_words=False)
        side: Any = "left" if is_interval else "right"
        table.add_column(title, justify=side, style="dim" * is_interval, no_wrap=bool(is_interval))
    for label, entry in ranked:
        scores = [format_score(entry, metric)[part] for metric, part in cells]
        scores[0] += unscored_note(summary)
        table.add_row(label, *scores, style="dim" * (entry.get("role", "model") != "model"))
    console.print(table)
    _print_inputs(summary)
    _print_breakdowns(summary, [label for label, _ in ranked])
    for label, entry in parts(summary):
        named = (f"{spoken(m)} {format_score(entry, m)[0]}" for m in entry["scores"])
        console.print(f"  {label}: {', '.join(named)}")
    for note in summary["notes"]:
        console.print(f"  {note}")


def _print_inputs(summary: dict[str, Any]) -> None:
    """Of the best fused model. The page shows all."""
    for label, rows in itertools.islice(input_tables(summary), 1):
        metric = summary["metric"]
        titles = (f"{spoken(metric)} alone", f"{label} without it", "p")
        columns = (Column(title, justify="right") for title in titles)
        table = Table("input", *columns, box=box.SIMPLE_HEAD)
        for row in rows:
            alone = format_score(row.alone, metric)[0] if row.alone else ""
            p = "" if row.p is None else f"{row.p:.2g}"
            table.add_row(row.name, alone, format_score(row.without, metric)[0], p)
        console.print(table)


def _print_breakdowns(summary: dict[str, Any], labels: list[str]) -> None:
    for title, rows in breakdowns(summary):
        heading = printable(f"{spoken(summary['metric'])} by {title}")
        table = Table(heading, Column("examples", justify="right"), box=box.SIMPLE_HEAD)
        for label in labels[:_PRINTED_MODELS]:
            table.add_column(label, justify="right")
        for name, examples, cells in rows[:_PRINTED_SLICES]:
            scores = (score for score, _ in cells[:_PRINTED_MODELS])
            table.add_row(printable(shorten(name, 30)), f"{examples:,}", *scores)
        if len(rows) > _PRINTED_SLICES:
            table.add_row(f"and {len(rows) - _PRINTED_SLICES} more", style="dim")
        console.print(table)
