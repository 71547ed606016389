"""Turning each step's rows into one worker's tensors."""

import itertools
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Run
from mmflow.training.neural import Batch, Neural


@dataclass(frozen=True)
class Part:
    """One pass's worth of a step. Two workers take the parts that one accumulating twice does."""

    number: int
    share: float  # of the step's rows
    batch: Batch


class Feeder:
    def __init__(self, model: Neural, data: Dataset, run: Run) -> None:
        self._model, self._data, self._run = model, data, run
        self.ahead = run.device.type == "cuda"  # on a CPU, it would take a core from the model
        self.waited_seconds = 0.0

    def feed(self, steps: Iterable[Rows], first_step: int) -> Iterator[list[Part]]:
        loaded = itertools.starmap(self._parts, enumerate(steps, first_step))
        with ThreadPoolExecutor(1, initializer=self._pick_gpu) as pool:
            coming = pool.submit(next, loaded, None) if self.ahead else None
            while True:
                start = time.perf_counter()
                parts = coming.result() if coming else next(loaded, None)
                self.waited_seconds += time.perf_counter() - start
                if parts is None:
                    return
                coming = coming and pool.submit(next, loaded, None)
                yield parts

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
