"""Sharing prediction between a fit's workers."""

from collections.abc import Callable
from typing import Any

import torch.distributed as distributed

from mmflow.data.shards import Rows
from mmflow.training.model import Prediction, Run


def predict_shared(predict: Callable[[Rows], list[Prediction]], rows: Rows, run: Run) -> list[Any]:
    """Each worker predicts its own rows, and all get every row's prediction, once and in order."""
    if run.workers == 1:
        return predict(rows)
    shares: list[Any] = [None] * run.workers
    distributed.all_gather_object(shares, predict(rows[run.rank :: run.workers]))
    predictions: list[Any] = [None] * len(rows)
    for rank, share in enumerate(shares):
        predictions[rank :: run.workers] = share
    return predictions
