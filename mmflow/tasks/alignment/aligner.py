"""The base of alignment models that learn nothing."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.alignment.clips import Track, clips_of
from mmflow.tasks.alignment.typical import AlignerSettings, TypicalClips, survey_video
from mmflow.training.model import Facts, Model, Prediction, Run


class Aligner(Model):
    """A subclass defines `embed`. The task asks only for that, and for `typical`."""

    class Config(AlignerSettings):
        pass

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.typical = TypicalClips(self.embed, facts, config.phases)

    def embed(self, video: Track) -> np.ndarray:
        """Return (steps, size) embeddings, as float32."""
        raise NotImplementedError

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_video(data, rows)

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        return self.typical.remember(clips_of(data, fold.train))

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.typical.describe(data, rows)
