"""Figures in one style, drawn without a screen."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmflow.core.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INITIALS = {"ap", "auc", "cer", "f1", "nsdr", "per", "sar", "sdr", "sir", "wer"}
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # users' text may hold dollar signs
}


def new_figure(
    rows: int = 1, columns: int = 1, height: float = 2.6, width: float = 8
) -> tuple["Figure", list[Any]]:
    """A figure and its panels, row by row. `height` is that of one row, in inches."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(_STYLE)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, format="png", dpi=110, metadata={"Software": None})


def shorten(text: str, width: int = 90) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "…"


def spoken(name: str) -> str:
    """A metric's or a figure's name, as a reader would write it."""
    words = name.replace("_", " ").split()
    return " ".join(word.upper() if word in _INITIALS else word for word in words)
