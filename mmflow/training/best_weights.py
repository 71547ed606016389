"""The weights that a fit ends with: those of its best epoch, or the mean of its best few."""

import math
from collections.abc import Callable

import torch

from mmflow.training.checkpoint import Tensors, TrainerState


class BestWeights:
    """Keeps copies of the weights of a fit's best epochs.

    Args:
        state: The trainer's, in which it notes those epochs and their scores.
        count: How many epochs are averaged.
        copy_weights: Gives a copy of the model's present weights.

    Attributes:
        groups: The copies, by the names that they have in a checkpoint.
    """

    def __init__(
        self, state: TrainerState, count: int, copy_weights: Callable[[], Tensors]
    ) -> None:
        self._state, self._count, self._copy_weights = state, count, copy_weights
        self.groups: dict[str, Tensors] = {}

    def consider(self, epoch: int, score: float | None, lower_is_better: bool = False) -> None:
        """Keep the present weights if they are among the best. Without scores, later is better."""
        state = self._state
        sign = -1 if lower_is_better else 1
        if score is not None:
            gain = math.inf if state.best_score is None else sign * (score - state.best_score)
            if gain > 0:
                state.improved_epoch = epoch
            if gain >= 0:
                state.best_score, state.best_epoch = score, epoch
                if self._count == 1:
                    self.groups["best"] = self._copy_weights()
        if self._count > 1:
            merit = 0 if score is None else sign * score
            state.averaged = sorted([*state.averaged, [merit, epoch]])[-self._count :]
            names = [f"epoch-{kept}" for _, kept in state.averaged]
            self.groups = {name: self.groups.get(name) or self._copy_weights() for name in names}

    def restart(self, epoch: int) -> None:
        """Go on from the present weights alone, which have the best score so far."""
        state = self._state
        self.groups, state.averaged, state.improved_epoch = {}, [], epoch
        if state.best_score is not None and self._count == 1:
            self.groups["best"] = self._copy_weights()

    def result(self) -> Tensors | None:
        """The weights to end with, or None if the present ones are those."""
        if not (copies := [self.groups[name] for name in sorted(self.groups)]):
            return None
        return {name: _mean([copy[name] for copy in copies]) for name in copies[0]}


def _mean(tensors: list[torch.Tensor]) -> torch.Tensor:
    """A counter, such as batch norm's of its batches, has no use for a mean."""
    if len(tensors) == 1 or not tensors[0].is_floating_point():
        return tensors[-1]
    return torch.stack(tensors).double().mean(dim=0).to(tensors[0].dtype)
