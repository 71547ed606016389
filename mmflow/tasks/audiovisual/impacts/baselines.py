"""Sounds that owe nothing to the picture."""

import numpy as np

from mmflow.tasks.audiovisual.impacts.foley import Foley


class MeanSound(Foley):
    """The mean training hit, over and over at the usual pace."""

    instant, seeded = True, False

    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.repeat(self.facts["hits"].mean(axis=0, keepdims=True), len(times), axis=0)

    def track(self, frames: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
        gap = max(1, round(self.facts["hit_gap"] * self.ear.rate))
        hits = self.at_hits(frames, np.arange(0, steps, gap))
        return np.concatenate(hits.take(np.arange(gap), axis=1, mode="clip"))[:steps]


class RandomExample(MeanSound):
    def at_hits(self, track: np.ndarray, times: np.ndarray) -> np.ndarray:
        random = np.random.default_rng(times.astype(np.float32).view(np.uint32))
        return random.choice(self.facts["hits"], len(times))
