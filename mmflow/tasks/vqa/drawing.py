"""Drawing a model's steps: its weights over the image, and over the question's words."""

import textwrap
from typing import Any

import numpy as np
from PIL import Image

from mmflow.core.figures import shorten
from mmflow.data.shards import Dataset
from mmflow.tasks.vqa.layers import pictures
from mmflow.tasks.vqa.steps import Step

_LINE = 34  # characters of a question below a panel
_MOST_LINES = 6
_MOST_BOXES = 12
_TALLEST = 2  # a picture's height over its width
_WHOLE = (0, 1, 1, 0)


def picture_of(data: Dataset, row: int) -> np.ndarray | None:
    """Return the picture that the question in `row` is about, or None if none is stored."""
    images, place = data.sides.get("images"), data.rows_in("images")[[row]]
    if not images or place[0] < 0 or "picture" not in images.table.column_names:
        return None
    stretched = Image.fromarray(pictures(images, place)[0])
    width, height = images.arrays("image_size")[place[0]].tolist()
    size = stretched.width, max(round(stretched.width * min(height / width, _TALLEST)), 1)
    return np.asarray(stretched.resize(size))


def draw_step(panel: Any, picture: np.ndarray | None, step: Step, words: list[str]) -> None:
    """Draw one step of a model's reasoning: its attention over the image and over the words.

    Args:
        panel: The Matplotlib axes to draw on.
        picture: The image, or None to draw the weights alone.
        step: The weights. Those of a grid darken what is ignored, and others outline their boxes.
        words: The question's words, which `step.words` weighs.
    """
    from matplotlib.patches import Rectangle

    if picture is not None:
        panel.imshow(picture, extent=_WHOLE)
    if step.weights is not None and step.boxes is not None and len(step.weights):
        weights = step.weights / max(step.weights.max(), step.full_weight, 1e-9)
        if step.is_grid:  # what it ignores goes dark
            overlay = np.zeros(
                (len(np.unique(step.boxes[:, 1])), len(np.unique(step.boxes[:, 0])), 4)
            )
            overlay[..., 3] = 0.8 * (1 - weights.clip(0, 1).reshape(overlay.shape[:2]))
            panel.imshow(overlay, extent=_WHOLE, interpolation="bilinear")
        else:
            for index in np.argsort(-weights)[:_MOST_BOXES]:
                corner, size = step.boxes[index, :2], step.boxes[index, 2:] - step.boxes[index, :2]
                colour = (1, 0.85, 0, float(weights[index].clip(0, 1)))
                panel.add_patch(
                    Rectangle(tuple(corner), *size, fill=False, edgecolor=colour, linewidth=1.6)
                )
    aspect = 2 / 3 if picture is None else picture.shape[0] / picture.shape[1]
    panel.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect=aspect, anchor="N")
    panel.set_title(textwrap.fill(shorten(step.title, 3 * _LINE), _LINE), loc="left", size=8)
    if step.words is not None:
        _draw_words(panel, words, step.words / max(step.words.max(initial=0), 1e-9))


def _draw_words(panel: Any, words: list[str], weights: np.ndarray) -> None:
    line = column = 0
    for word, weight in zip(words, weights, strict=False):
        if column and column + len(word) > _LINE:
            line, column = line + 1, 0
        if line == _MOST_LINES:
            break
        shade = {"facecolor": (1, 0.75, 0, float(weight)), "edgecolor": "none", "pad": 0.5}
        place = {"xycoords": "axes fraction", "textcoords": "offset points"}
        offset = (3.75 * column, -9 - 9 * line)
        panel.annotate(
            word[:_LINE], (0, 0), offset, **place, bbox=shade, size=6, family="monospace"
        )
        column += len(word) + 1
