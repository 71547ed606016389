"""Late fusion of other models of the experiment, with weights fitted on held-out predictions.

Each member's *evidence* is how far it moves from what is known without any input, such as its log
probabilities less the classes' own. The fused output is that starting point plus a weighted sum of
the evidence, so a member that has learned nothing does no harm.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from mmflow.core.code import load_class, user_file
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.settings import Settings
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.evaluation.units import units_of
from mmflow.models.estimates import Estimating
from mmflow.training.model import (
    Batched,
    Dependency,
    Estimator,
    Facts,
    Model,
    Prediction,
    Request,
    Run,
)

_FOLDS = 4
_PULL = 2  # towards equal weights. It counts for about as much as a few held-out examples


class Stacking(Model):
    """A task's subclass defines what evidence is, and how it is scored.

    Its fact `weights` is (members + 1, members). Row 0 holds the weights of all members, and row
    n + 1 those that are used where member n has no input.
    """

    class Config(Settings):
        members: list[str] = pydantic.Field(min_length=2)  # labels

    dependencies = {"members": Dependency(Estimating, use="member")}
    instant = True
    stops_early = True  # its weights are fitted on the rows that its networks have not learned
    member_classes: ClassVar[Mapping[str, str]]  # the task's models

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        count = len(config.members)
        members = [self._member(f"members.{number}") for number in range(count)]
        self.members: Any = nn.ModuleList(members)
        used = (name for member in members for name in member.facts["modalities"])
        facts["modalities"] = facts["optional"] = sorted(set(used))
        self._last: dict[int, tuple[Any, bytes, np.ndarray]] = {}

    def evidence(self, estimates: np.ndarray, member_facts: Facts) -> np.ndarray:
        """Return (rows, outputs), given what a member's `estimate` gave."""
        raise NotImplementedError

    def encode_targets(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Return the rows' targets, as `total_loss` takes them."""
        raise NotImplementedError

    def total_loss(self, evidence: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of summed evidence, (rows, outputs), added up over the rows."""
        raise NotImplementedError

    def decide(self, evidence: np.ndarray) -> list[Prediction]:
        """Return a prediction for each row of summed evidence."""
        raise NotImplementedError

    def _member(self, key: str) -> Any:
        stored, prefix = self.facts[key], f"{key}/"
        name = stored["kind"]
        if not (name in self.member_classes or user_file(name)):
            raise MmflowError(f"This model has an unknown member {name!r}. Upgrade mmflow.")
        kind = load_class(self.member_classes.get(name, name), Estimator)
        arrays = {k.removeprefix(prefix): v for k, v in self.facts.items() if k.startswith(prefix)}
        return kind(kind.Config.model_validate(stored["settings"]), stored["facts"] | arrays)

    def removable_inputs(self) -> list[str]:
        return self.facts["modalities"]

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        if run.earlier and self._has_networks():  # which have now learned from every row
            weights = np.mean([summary["weights"] for summary in run.earlier], axis=0)
        else:
            weights = self._fit_weights(data, fold, run)
        self.facts["weights"] = weights.round(4).tolist()
        return {"weights": self.facts["weights"]}

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        by_member = [self._remembered(n, data, rows) for n in range(len(self.members))]
        is_usable = np.stack([_usable(member, data, rows) for member in self.members], axis=1)
        case = np.where(is_usable.all(axis=1), 0, 1 + is_usable.argmin(axis=1))
        weights = np.array(self.facts["weights"])[case]
        return self.decide(np.einsum("rm,mro->ro", weights, np.stack(by_member)))

    def _remembered(self, number: int, data: Dataset, rows: Rows) -> np.ndarray:
        """A test asks again with each input removed, which changes nothing for most members."""
        member = self.members[number]
        lacking = [data.lacks(name)[rows] for name in member.facts["modalities"]]
        asked = rows.tobytes() + np.array(lacking).tobytes()
        last = self._last.get(number)
        if last and last[0] is data.manifest and last[1] == asked:
            return last[2]
        evidence = self._evidence_of(member, data, rows)
        if not last or last[0] is not data.manifest:
            self._last[number] = data.manifest, asked, evidence
        return evidence

    def _evidence_of(self, member: Any, data: Dataset, rows: Rows) -> np.ndarray:
        """It is zero for the rows that lack the member's inputs."""
        evidence = np.zeros((len(rows), self.facts["outputs"]))
        if (is_usable := _usable(member, data, rows)).any():
            estimates = member.estimate(data, rows[is_usable])
            evidence[is_usable] = self.evidence(estimates, member.facts)
        return evidence

    def _fit_weights(self, data: Dataset, fold: Fold, run: Run) -> np.ndarray:
        count = len(self.members)
        is_used = ~np.eye(count + 1, count, -1, bool)
        equal = is_used / is_used.sum(axis=1, keepdims=True)
        for member in self.members.to(pick_device()):
            member.cache_frozen_work(data, replace(run, device=pick_device()))
        if not (folds := self._held_out_folds(data, fold)):
            return equal
        by_member = [self._held_out_evidence(member, data, folds) for member in self.members]
        evidence = torch.tensor(np.stack(by_member, axis=2))  # (rows, outputs, members)
        tested = np.concatenate([inner.test for inner in folds])
        targets = torch.from_numpy(self.encode_targets(data, tested))
        return np.stack([self._minimize(evidence, targets, start) for start in equal])

    def _has_networks(self) -> bool:
        return any(member.stops_early for member in self.members)

    def _held_out_folds(self, data: Dataset, fold: Fold) -> list[Fold]:
        """Members that are quick to fit are cross-validated. A network has only the validation."""
        none = fold.train[:0]
        if self._has_networks():
            return [Fold(0, fold.train, none, fold.validation)] if len(fold.validation) else []
        rows = np.union1d(fold.train, fold.validation)
        parts = np.unique(units_of(data)[rows], return_inverse=True)[1] % _FOLDS
        if parts.max() == 0:  # one group, which the experiment's own split must have cut too
            parts = np.arange(len(rows)) % _FOLDS
        return [Fold(n, rows[parts != n], none, rows[parts == n]) for n in np.unique(parts)]

    def _held_out_evidence(self, member: Any, data: Dataset, folds: list[Fold]) -> np.ndarray:
        fitted = [member] * len(folds)
        if isinstance(member, Batched):
            requests = [Request(member.config, fold, keep=True) for fold in folds]
            for answer in member.fit_together(data, requests):
                fitted[answer.request] = answer.model
        pairs = zip(fitted, folds, strict=True)
        return np.concatenate([self._evidence_of(model, data, fold.test) for model, fold in pairs])

    def _minimize(self, evidence: Tensor, targets: Tensor, start: np.ndarray) -> np.ndarray:
        """The best weights that are not negative. Those that `start` at zero stay there."""
        import scipy.optimize

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.tensor(point, requires_grad=True)
            loss = self.total_loss(evidence @ weights, targets)
            loss = loss + _PULL * (weights - torch.from_numpy(start)).square().sum()
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

        bounds = [(0, None if weight else 0) for weight in start]
        return scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x


def _usable(member: Any, data: Dataset, rows: Rows) -> np.ndarray:
    """Which rows have one of a member's inputs, and lack none that it cannot do without."""
    lacking = {name: data.lacks(name)[rows] for name in member.facts["modalities"]}
    is_usable = ~np.all(list(lacking.values()), axis=0)
    for name in lacking.keys() - set(member.facts.get("optional", ())):
        is_usable &= ~lacking[name]
    return is_usable
