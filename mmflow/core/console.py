"""Messages and progress for people. They go to standard error, leaving standard output for data."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mmflow.core.errors import printable


class _PlainConsole(Console):
    def print(self, *objects: Any, **options: Any) -> None:
        """Escape control characters, so that users' labels cannot drive the terminal."""
        shown = (printable(item) if isinstance(item, str) else item for item in objects)
        super().print(*shown, **options)


# No markup: file names and transcripts often hold square brackets.
console = _PlainConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars() -> Progress:
    """Return a progress display, which is shown only on a terminal.

    Each task that is added to it needs a `status` field, whose text follows the bar.
    """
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
