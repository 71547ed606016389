"""Turning each step's rows into one worker's tensors."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from mmflow.core.machine import core_count
from mmflow.data.shards import Rows
from mmflow.training.collator import Batch
from mmflow.training.model import Run

_MOST_STEPS_AHEAD = 4  # each is loaded by a thread of its own


@dataclass(frozen=True)
class MicroBatch:
    """One pass's worth of a step. Two workers take the same ones as one that accumulates twice."""

    number: int
    fraction: float  # of the step's rows
    batch: Batch


class Prefetcher:
    """Loads the batches of one worker. On a GPU, it loads several steps while the model computes.

    Args:
        collate: Makes a training batch of some rows, with a seeded generator.
        accumulate: How many micro-batches each worker takes in a step.
        run: This worker.

    Attributes:
        steps_ahead: How many steps are loaded before they are wanted.
        waited_seconds: How long training has waited for its batches.
    """

    def __init__(
        self, collate: Callable[[Rows, np.random.Generator], Batch], accumulate: int, run: Run
    ) -> None:
        self._collate, self._accumulate, self._run = collate, accumulate, run
        # On a CPU, loading ahead would take a core from the model.
        self.steps_ahead = min(_MOST_STEPS_AHEAD, core_count()) if run.device.type == "cuda" else 0
        self.waited_seconds = 0.0

    def load(self, steps: Iterable[Rows], first_step: int) -> Iterator[list[MicroBatch]]:
        """Yield this worker's micro-batches of each step, given the rows from `first_step` on."""
        numbered = enumerate(steps, first_step)
        if self.steps_ahead:
            loaded = self._load_ahead(numbered)
        else:
            loaded = (self._load_step(step, rows) for step, rows in numbered)
        asked_at = time.perf_counter()
        for micro_batches in loaded:
            self.waited_seconds += time.perf_counter() - asked_at
            yield micro_batches
            asked_at = time.perf_counter()

    def _load_ahead(self, steps: Iterable[tuple[int, Rows]]) -> Iterator[list[MicroBatch]]:
        coming: deque[Future[list[MicroBatch]]] = deque()
        with ThreadPoolExecutor(self.steps_ahead, initializer=self._pick_gpu) as pool:
            for step, rows in steps:
                coming.append(pool.submit(self._load_step, step, rows))
                if len(coming) > self.steps_ahead:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def _load_step(self, step: int, rows: Rows) -> list[MicroBatch]:
        run = self._run
        count = run.workers * self._accumulate
        micro_batches = []
        for number in range(run.rank, min(count, len(rows)), run.workers):
            taken = rows[number::count]
            batch = self._load_batch(taken, step, number)
            micro_batches.append(MicroBatch(number, len(taken) / len(rows), batch))
        # A worker with no rows must still take part, and does so with a weight of zero.
        return micro_batches or [
            MicroBatch(run.rank, 0, self._load_batch(rows[:1], step, run.rank))
        ]

    def _load_batch(self, rows: Rows, step: int, number: int) -> Batch:
        batch = self._collate(rows, np.random.default_rng([self._run.seed, step, number, 1]))
        if self._run.device.type == "cuda":  # only pinned memory is copied while the GPU computes
            return {name: value.pin_memory() for name, value in batch.items()}
        return batch

    def _pick_gpu(self) -> None:
        """A new thread starts on the first GPU, which may be another worker's."""
        if self._run.device.type == "cuda":
            torch.cuda.set_device(self._run.device)
