"""The checkpoint format: one safetensors file, with the position in training as its metadata."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from mmflow.core.console import console
from mmflow.core.files import check_format, replacing

FORMAT = 1
Tensors = dict[str, torch.Tensor]


@dataclass
class Position:
    threads: int  # sums round differently with another thread count, so a resumed fit keeps it
    step: int = 0  # batches consumed
    losses: list[float] = field(default_factory=list)  # since the last point of the curve
    curve: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    improved_epoch: int = 0  # unlike `best_epoch`, not moved by a tie
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def copy_tensors(tensors: Tensors) -> Tensors:
    """Separate and contiguous, as safetensors needs them."""
    layout = torch.contiguous_format
    return {k: v.detach().to("cpu", copy=True, memory_format=layout) for k, v in tensors.items()}


def save_checkpoint(path: Path, position: Position, groups: dict[str, Tensors]) -> None:
    flat = {
        f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()
    }
    metadata = {"format": str(FORMAT), "position": json.dumps(asdict(position))}
    with replacing(path) as scratch:
        safetensors.torch.save_file(copy_tensors(flat), scratch, metadata)


def load_checkpoint(path: Path) -> tuple[Position, dict[str, Tensors]] | None:
    groups: dict[str, Tensors] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
            check_format(path, int(metadata["format"]), FORMAT)
            for key in file.keys():  # noqa: SIM118 (not a dictionary)
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    except FileNotFoundError:
        return None
    except safetensors.SafetensorError:
        console.print(f"{path} is damaged, so this fit starts again.")
        return None
    return Position(**json.loads(metadata["position"])), groups
