"""How a model shows its work. One that can has `explain(data, row)`, which gives steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Step:
    """One attention map or one step of a program, for one question."""

    title: str
    boxes: np.ndarray | None = None  # (regions, 4), as fractions of the image
    weights: np.ndarray | None = None  # (regions,)
    words: np.ndarray | None = None  # a weight for each of the question's words
    is_grid: bool = False
    full_weight: float = 0  # what is drawn at full strength, if more than the largest weight
    details: dict[str, Any] | None = None  # JSON
