"""Sharing work between a fit's workers."""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed

from mmflow.data.shards import Rows
from mmflow.training.model import Prediction, Run


def predict_shared(predict: Callable[[Rows], list[Prediction]], rows: Rows, run: Run) -> list[Any]:
    """Each worker predicts its own rows, and all get every row's prediction, once and in order."""
    if run.workers == 1:
        return predict(rows)
    by_worker: list[Any] = [None] * run.workers
    distributed.all_gather_object(by_worker, predict(rows[run.rank :: run.workers]))
    predictions: list[Any] = [None] * len(rows)
    for rank, gathered in enumerate(by_worker):
        predictions[rank :: run.workers] = gathered
    return predictions


def from_first_worker[Value](compute: Callable[[], Value], rank: int, workers: int) -> Value:
    """Computed by the first worker alone, and given to all."""
    box: list[Any] = [compute() if rank == 0 else None]
    if workers > 1:
        distributed.broadcast_object_list(box)
    return box[0]
