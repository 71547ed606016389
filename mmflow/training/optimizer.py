"""AdamW and SGD on a schedule.

The arithmetic is torch's own functions. Its `Optimizer` classes import its compiler, which would
cost every stage and every worker a second.
"""

import math
from typing import Any

import torch
from torch import nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from mmflow.training.checkpoint import Tensors
from mmflow.training.neural import TrainSettings


def lr_factor(settings: TrainSettings, step: int, steps: int) -> float:
    warmup = settings.warmup * steps
    if step < warmup:
        return min(1, (step + 1) / warmup)
    done = (step - warmup) / (steps - warmup)
    factors = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
    return factors.get(
        settings.schedule, settings.decay ** (step // (settings.decay_every * steps))
    )


class Optimizer:
    """Only matrices decay. GradScaler needs `param_groups` and `step`, by those names."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.settings, self.lr = settings, 0.0  # the largest rate of the last step
        self.named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.moments: dict[str, Tensors] = {name: {} for name in self.named}
        self.param_groups = [{"params": list(self.named.values())}]
        self._groups: dict[tuple[float, float], list[str]] = {}  # by peak rate and decay
        for name, parameter in self.named.items():
            peak = ("backbone" in name.split(".") and settings.backbone_lr) or settings.lr
            decay = settings.weight_decay * (parameter.ndim > 1)
            self._groups.setdefault((peak, decay), []).append(name)

    @torch.no_grad()
    def step(self, factor: float) -> None:
        update = self._sgd if self.settings.optimizer == "sgd" else self._adamw
        for (peak, decay), names in self._groups.items():
            if used := [name for name in names if self.named[name].grad is not None]:
                weights, moments = [self.named[n] for n in used], [self.moments[n] for n in used]
                update(weights, moments, lr=peak * factor, weight_decay=decay, maximize=False)
        self.lr = max(self._groups)[0] * factor

    def _adamw(self, weights: list[Any], moments: list[Tensors], **shared: Any) -> None:
        for weight, own in zip(weights, moments, strict=True):
            if not own:
                own["exp_avg"], own["exp_avg_sq"] = (torch.zeros_like(weight) for _ in range(2))
                own["step"] = torch.zeros((), device=weight.device)
        means, squares, steps = (
            [own[key] for own in moments] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        (beta1, beta2), gradients = self.settings.betas, [weight.grad for weight in weights]
        shared |= {"beta1": beta1, "beta2": beta2, "eps": self.settings.epsilon}
        adamw(weights, gradients, means, squares, [], steps, fused=True, amsgrad=False, **shared)

    def _sgd(self, weights: list[Any], moments: list[Tensors], **shared: Any) -> None:
        for weight, own in zip(weights, moments, strict=True):
            if not own:
                own["momentum_buffer"] = torch.zeros_like(weight)
        buffers: list[Any] = [own["momentum_buffer"] for own in moments]
        shared |= {"momentum": self.settings.betas[0], "dampening": 0, "nesterov": False}
        sgd(weights, [weight.grad for weight in weights], buffers, **shared)

    def zero_grad(self) -> None:
        for parameter in self.named.values():
            parameter.grad = None

    def state_dict(self) -> Tensors:
        return {f"{name}/{k}": v for name, own in self.moments.items() for k, v in own.items()}

    def load_state_dict(self, state: Tensors) -> None:
        for path, value in state.items():
            name, _, key = path.rpartition("/")
            weight = self.named[name]
            # The fused update needs each moment laid out in memory like its parameter.
            moment = value if key == "step" else torch.empty_like(weight).copy_(value)
            self.moments[name][key] = moment.to(weight.device)
