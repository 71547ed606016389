"""Choosing a device and a precision, and talking to a fit's other workers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as distributed

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Rows
from mmflow.training.model import Prediction, Run


def pick_device(wanted: str = "auto") -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MmflowError("`device: cuda` is set, and PyTorch sees no GPU. Set `device: auto`.")
    return torch.device("cuda", torch.cuda.current_device())


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device computes in faster than float32, if there is one."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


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
