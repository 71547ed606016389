"""The checkpoint format: one safetensors file, with the trainer's state as its metadata."""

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
SLOTS = ("checkpoint.safetensors", "checkpoint-2.safetensors")  # in turn, so one may be damaged
Tensors = dict[str, torch.Tensor]


@dataclass
class TrainerState:
    """How far a fit has come, and all else but tensors that it needs in order to resume."""

    threads: int  # sums round differently with another thread count, so a resumed fit keeps it
    workers: int | None = None  # as long as this stays the same
    saves: int = 0
    step: int = 0  # batches consumed
    losses: list[float] = field(default_factory=list)  # since the last point of the curve
    # For the same steps, each named term's sum and weight.
    terms: dict[str, tuple[float, float]] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    improved_epoch: int = 0  # unlike `best_epoch`, not moved by a tie
    stage: int = 0  # how many of the fits in `train.continue_from` are over
    # For `train.average`, the epochs that are kept, each after its merit. The worst is first.
    averaged: list[list[float]] = field(default_factory=list)
    loss_scaler: dict[str, Any] = field(default_factory=dict)


def copy_tensors(tensors: Tensors) -> Tensors:
    """Separate and contiguous, as safetensors needs them."""
    layout = torch.contiguous_format
    return {k: v.detach().to("cpu", copy=True, memory_format=layout) for k, v in tensors.items()}


def current_names(tensors: Tensors, model: Any) -> Tensors:
    """Stored tensors under their present names, by `moved_weights` of the model and its parts."""
    for path, part in model.named_modules():
        prefix = f"{path}." if path else ""
        for old, new in getattr(part, "moved_weights", {}).items():
            tensors = {
                _moved(name, f"{prefix}{old}.", f"{prefix}{new}."): tensor
                for name, tensor in tensors.items()
            }
    return tensors


def _moved(name: str, old: str, new: str) -> str:
    return new + name.removeprefix(old) if name.startswith(old) else name


def _separate(tensors: Tensors) -> Tensors:
    """The same as `copy_tensors`, without copying those that are fit to be saved already."""
    separate, storages = Tensors(), set[int]()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        is_whole = tensor.is_cpu and tensor.is_contiguous() and tensor.nbytes == storage.nbytes()
        is_fit = is_whole and storage.data_ptr() not in storages
        separate |= {name: tensor.detach()} if is_fit else copy_tensors({name: tensor})
        storages.add(storage.data_ptr())
    return separate


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file atomically."""
    with replacing(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors would let only the owner read the file
        safetensors.torch.save_file(_separate(tensors), scratch, metadata)
        scratch.chmod(usual_mode)


def save_checkpoint(folder: Path, state: TrainerState, groups: dict[str, Tensors]) -> None:
    """Write the state and named groups of tensors over the older of a fit's two checkpoints."""
    flat = {
        f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()
    }
    slot, state.saves = SLOTS[state.saves % 2], state.saves + 1
    metadata = {"format": str(FORMAT), "position": json.dumps(asdict(state))}
    save_tensors(folder / slot, flat, metadata)


def load_checkpoint(folder: Path) -> tuple[TrainerState, dict[str, Tensors]] | None:
    """Return the state and the groups of tensors of the latest whole checkpoint, if any."""
    whole = {}
    for path in (folder / name for name in SLOTS if (folder / name).exists()):
        try:
            with safetensors.safe_open(path, "pt") as file:
                check_format(path, int(file.metadata()["format"]), FORMAT)
                whole[path] = TrainerState(**json.loads(file.metadata()["position"]))
        except safetensors.SafetensorError:
            console.print(f"{path} is damaged, so this fit goes back to before it.")
    if not whole:
        return None
    latest = max(whole, key=lambda path: whole[path].step)
    groups: dict[str, Tensors] = {}
    for key, tensor in safetensors.torch.load_file(latest).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor.clone()
    return whole[latest], groups
