"""torch's AdamW and SGD: their parameter groups, their schedule, and their state by name."""

import math

import torch
from torch import nn

from mmflow.training.checkpoint import Tensors
from mmflow.training.train_settings import TrainSettings


def lr_factor(settings: TrainSettings, step: int, steps: int) -> float:
    """The fraction of the peak learning rate at a step, counted from 0, of so many."""
    warmup = settings.warmup * steps
    if step < warmup:
        return min(1, (step + 1) / warmup)
    progress = (step - warmup) / (steps - warmup)
    if settings.schedule == "linear":
        return 1 - progress
    if settings.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    if settings.schedule == "steps":
        return settings.decay ** (step // (settings.decay_every * steps))
    return 1


def published_parameters(model: nn.Module) -> set[nn.Parameter]:
    """The parameters of those modules whose weights are fetched before training."""
    published = (module for module in model.modules() if hasattr(module, "fetch_published_weights"))
    return {parameter for module in published for parameter in module.parameters()}


def new_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    """Only matrices decay. `backbone_lr` is for modules that are pretrained or named `backbone`."""
    pretrained = published_parameters(model)
    grouped: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            is_backbone = parameter in pretrained or "backbone" in name.split(".")
            is_backbone &= ".lora_" not in name  # adapters start from nothing, as a head does
            peak = settings.backbone_lr if is_backbone and settings.backbone_lr else settings.lr
            decay = settings.weight_decay if parameter.ndim > 1 else 0
            grouped.setdefault((peak, decay), []).append(parameter)
    groups = [
        {"params": parameters, "lr": peak, "peak_lr": peak, "weight_decay": decay}
        for (peak, decay), parameters in grouped.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.betas[0])
    return torch.optim.AdamW(groups, betas=settings.betas, eps=settings.epsilon, fused=True)


def set_lr(optimizer: torch.optim.Optimizer, factor: float) -> None:
    """Give every group this fraction of its peak learning rate."""
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * factor


def optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module) -> Tensors:
    """The optimizer's tensors, under keys such as `head.weight/exp_avg`."""
    return {
        f"{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }


def load_optimizer_state(
    optimizer: torch.optim.Optimizer, model: nn.Module, state: Tensors
) -> None:
    """Restore what `optimizer_state` gave."""
    for path, value in state.items():
        name, _, key = path.rpartition("/")
        parameter = model.get_parameter(name)
        # The fused update needs each moment laid out in memory like its parameter.
        moment = value if key == "step" else torch.empty_like(parameter).copy_(value)
        optimizer.state[parameter][key] = moment.to(parameter.device)
