"""Turning each step's rows into one worker's tensors."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from mmflow.core.machine import core_count
from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Run
from mmflow.training.neural import Batch, Neural

_MOST_STEPS_AHEAD = 4  # each is loaded by a thread of its own


@dataclass(frozen=True)
class Part:
    """One pass's worth of a step. Two workers take the parts that one accumulating twice does."""

    number: int
    share: float  # of the step's rows
    batch: Batch


class Feeder:
    """Loads the batches of one worker. On a GPU, it loads several steps while the model computes.

    Attributes:
        steps_ahead: How many steps are loaded before they are wanted.
        waited_seconds: How long training has waited for its batches.
    """

    def __init__(self, model: Neural, data: Dataset, run: Run) -> None:
        self._model, self._data, self._run = model, data, run
        # On a CPU, loading ahead would take a core from the model.
        self.steps_ahead = min(_MOST_STEPS_AHEAD, core_count()) if run.device.type == "cuda" else 0
        self.waited_seconds = 0.0

    def feed(self, steps: Iterable[Rows], first_step: int) -> Iterator[list[Part]]:
        """Yield this worker's parts of each step, given the rows of the steps from `first_step`."""
        numbered = enumerate(steps, first_step)
        if self.steps_ahead:
            loaded = self._load_ahead(numbered)
        else:
            loaded = (self._parts(step, rows) for step, rows in numbered)
        asked_at = time.perf_counter()
        for parts in loaded:
            self.waited_seconds += time.perf_counter() - asked_at
            yield parts
            asked_at = time.perf_counter()

    def _load_ahead(self, steps: Iterable[tuple[int, Rows]]) -> Iterator[list[Part]]:
        coming: deque[Future[list[Part]]] = deque()
        with ThreadPoolExecutor(self.steps_ahead, initializer=self._pick_gpu) as pool:
            for step, rows in steps:
                coming.append(pool.submit(self._parts, step, rows))
                if len(coming) > self.steps_ahead:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def _parts(self, step: int, rows: Rows) -> list[Part]:
        run = self._run
        count = run.workers * self._model.config.train.accumulate
        parts = [
            Part(number, len(own := rows[number::count]) / len(rows), self._load(own, step, number))
            for number in range(run.rank, min(count, len(rows)), run.workers)
        ]
        # A worker with no rows must still take part, and does so with a weight of zero.
        return parts or [Part(run.rank, 0, self._load(rows[:1], step, run.rank))]

    def _load(self, rows: Rows, step: int, part: int) -> Batch:
        random = np.random.default_rng([self._run.seed, step, part, 1])
        batch = self._model.sample(self._data, rows, random)
        if self._run.device.type == "cuda":  # only pinned memory is copied while the GPU computes
            return {name: value.pin_memory() for name, value in batch.items()}
        return batch

    def _pick_gpu(self) -> None:
        """A new thread starts on the first GPU, which may be another worker's."""
        if self._run.device.type == "cuda":
            torch.cuda.set_device(self._run.device)
