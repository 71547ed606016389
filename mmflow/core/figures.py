"""Figures in one style, drawn without a screen."""

import functools
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmflow.core.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACRONYMS = {
    "ap",
    "auc",
    "ccc",
    "cer",
    "f1",
    "mae",
    "nsdr",
    "per",
    "rmse",
    "roc",
    "sar",
    "sdr",
    "sir",
    "wer",
}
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
    """Return a figure and a flat list of its axes, row by row.

    `height` is the height of one row and `width` that of the whole figure, both in inches.
    """
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(_STYLE)
    figure = Figure(figsize=(width, height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a PNG file. Text in any script is drawn with an installed font that has it."""
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    characters = {character for text in texts for character in text.get_text()}
    if fallbacks := fonts_for(frozenset(c for c in characters if not c.isascii())):
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, format="png", dpi=110, metadata={"Software": None})


@functools.cache
def fonts_for(characters: frozenset[str]) -> list[str]:
    """Return installed font families that draw the `characters` which the default font lacks.

    The fonts are also registered with Matplotlib.
    """
    from matplotlib import font_manager

    def drawn_by(file: str) -> set[str]:
        charmap = font_manager.get_font(file).get_charmap()
        return {character for character in characters if ord(character) in charmap}

    missing = set(characters) - drawn_by(font_manager.findfont("DejaVu Sans"))
    families = []
    # Matplotlib's own list would lack the fonts that were installed after its first use.
    files = font_manager.findSystemFonts() if missing else []
    for file in sorted(files, key=lambda file: ("regular" not in file.lower(), len(file), file)):
        with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            if missing and (covered := missing & drawn_by(file)):
                font_manager.fontManager.addfont(file)
                families.append(font_manager.fontManager.ttflist[-1].name)
                missing -= covered
    return families


def shorten(text: str, width: int = 90) -> str:
    """Collapse white space, and cut the text to `width` characters with an ellipsis."""
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "…"


def spoken(name: str) -> str:
    """Format a metric's or a figure's name for display: `macro_f1` becomes `macro F1`."""
    words = name.replace("_", " ").split()
    return " ".join(word.upper() if word in _ACRONYMS else word for word in words)
