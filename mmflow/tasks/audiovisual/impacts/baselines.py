"""Sounds that owe nothing to the picture."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.audiovisual.impacts.foley import Foley, survey_hits
from mmflow.training.model import Facts, Model, Prediction


class MeanSound(Model):
    """The mean training hit, over and over at the usual pace."""

    instant, seeded = True, False

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.foley = Foley(facts)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_hits(data, rows)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.foley.hits_of(self, data, rows)

    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return (times, steps, bands): what is compared with the real hits at these times."""
        return np.repeat(self.facts["hits"].mean(axis=0, keepdims=True), len(times), axis=0)

    def track(self, frames: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
        """Return (steps, bands), whatever the frames."""
        gap = max(1, round(self.facts["hit_gap"] * self.foley.ear.rate))
        hits = self.at_hits(frames, np.arange(0, steps, gap))
        return np.concatenate(hits.take(np.arange(gap), axis=1, mode="clip"))[:steps]


class RandomExample(MeanSound):
    """Training hits drawn at random, at the usual pace."""

    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        random = np.random.default_rng(times.astype(np.float32).view(np.uint32))
        return random.choice(self.facts["hits"], len(times))
