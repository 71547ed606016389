"""Messages and progress for people. They go to standard error, leaving standard output for data."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# No markup: file names and transcripts often hold square brackets.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left"),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        refresh_per_second=2,
        transient=True,
        disable=not console.is_terminal,
    )
