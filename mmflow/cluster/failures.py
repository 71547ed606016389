"""Telling a fit that failed from one whose worker was lost, and saying what to do."""

import traceback

import torch
import torch.distributed

from mmflow.core.errors import MmflowError

LESS_MEMORY = "Raise `train.accumulate`, or lower `train.batch_size` or the model's size"


class WorkerLost(Exception):
    """A worker died, apparently through no fault of its fit, which can resume elsewhere."""


def lost_a_peer(error: BaseException) -> bool:
    """Return whether the error comes from failed communication between a fit's processes."""
    return isinstance(error, torch.distributed.DistError) or (
        isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    )


def describe(error: BaseException) -> str:
    """Return a message for the user that says why a fit failed, and what to try next."""
    if isinstance(error, MmflowError):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError):
        return f"It ran out of GPU memory. {LESS_MEMORY}, or raise `train.gpu_share`."
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
        return f"It ran out of memory. {LESS_MEMORY}."
    trace = "".join(traceback.format_exception(error, limit=-3))
    return f"{trace}Add --debug to `mmflow train` to run it in one process on a few examples."
