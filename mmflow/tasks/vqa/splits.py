"""Splits of questions, with one that tests on larger scenes than were trained on."""

from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Rows
from mmflow.evaluation.splits import Fold, Method, SplitSettings, Splitter


class QuestionSplitSettings(SplitSettings):
    """The `split` block of a VQA experiment, which adds the method `larger`."""

    method: Literal[Method, "larger"] | None = None  # type: ignore[assignment]
    # For `larger`: the most that a training question's scene and program may have.
    objects: int | None = pydantic.Field(None, ge=1)
    steps: int | None = pydantic.Field(None, ge=1)

    @pydantic.model_validator(mode="after")
    def _limits_fit_the_method(self) -> Self:
        if (self.method == "larger") != bool(self.objects) or (self.steps and not self.objects):
            raise ValueError("`method: larger` goes with `objects`, and perhaps `steps`. Set both.")
        return self


class QuestionSplitter(Splitter):
    """Splits questions, and can hold out those with larger scenes and longer programs."""

    Settings = QuestionSplitSettings
    settings: QuestionSplitSettings
    same_content = "ask about an image that is also trained on"

    @staticmethod
    def may_test_on_validation(splits: np.ndarray) -> bool:
        """Always allow it: CLEVR's and VQA's test questions have no answers, so few fetch them."""
        return True

    def _made_folds(self, rows: Rows) -> list[Fold]:
        return [self._larger_fold(rows)] if self.method == "larger" else super()._made_folds(rows)

    def _larger_fold(self, rows: Rows) -> Fold:
        """Return a fold that trains within both limits, and tests on what is beyond both."""
        data, limits = self.data, self.settings
        if "scenes" not in data.sides:
            raise MmflowError("`larger` needs questions with scenes. Use `holdout`.")
        rows = rows[data.rows_in("scenes")[rows] >= 0]
        objects = _lengths(data.sides["scenes"].table["objects"])[data.rows_in("scenes")[rows]]
        small, large = objects <= limits.objects, objects > limits.objects
        if limits.steps:
            steps = _lengths(data.table["program"])[rows]
            small, large = small & (steps <= limits.steps), large & (steps > limits.steps)
        if not (small.any() and large.any()):
            raise MmflowError(
                f"{small.sum()} questions are within the limits and {large.sum()} beyond them. "
                "Change `objects` or `steps`."
            )
        if unused := len(rows) - small.sum() - large.sum():
            self.notes.append(f"{unused} questions are beyond only one limit, and not used.")
        return Fold(0, rows[small], rows[:0], rows[large])


def _lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()
