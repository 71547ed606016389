"""The one training loop.

Batches and random draws are functions of the seed and the step, so a checkpoint needs no generator
state, and every worker knows every other's work without asking.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import nn

from mmflow.core.devices import half_precision
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, read_jsonl, write_jsonl
from mmflow.core.machine import core_count
from mmflow.training.best_weights import BestWeights
from mmflow.training.checkpoint import (
    Tensors,
    TrainerState,
    copy_tensors,
    current_names,
    load_checkpoint,
    save_checkpoint,
)
from mmflow.training.collator import Batch, to_device
from mmflow.training.model import Run, Validation
from mmflow.training.model_dir import load_weights
from mmflow.training.optimizer import (
    load_optimizer_state,
    lr_factor,
    new_optimizer,
    optimizer_state,
    published_parameters,
    set_lr,
)
from mmflow.training.prefetcher import MicroBatch, Prefetcher
from mmflow.training.sampler import Epochs
from mmflow.training.sharing import from_first_worker
from mmflow.training.train_settings import TrainSettings

Loss = torch.Tensor | Mapping[str, torch.Tensor]  # one number, or named terms that are summed

_STEPS_PER_POINT = 200  # of the curve, which also gets a point at each epoch's end


def total_loss(loss: Loss) -> Any:
    """Return a loss as one tensor, which is the sum of its terms if it has any."""
    return loss if isinstance(loss, torch.Tensor) else sum(loss.values())


def _last_epoch(settings: TrainSettings, run: Run) -> int:
    """A refit follows the same schedule as the folds, and stops where they were typically best."""
    best = [summary["best_epoch"] for summary in run.earlier if "best_epoch" in summary]
    return min(math.ceil(np.median(best)), settings.epochs) if best else settings.epochs


class _LossModule(nn.Module):
    """DistributedDataParallel watches only `forward`, so the loss has to be one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> tuple[torch.Tensor, Tensors]:
        """The whole loss, and its named terms."""
        loss = self.model.loss(batch)
        terms = {} if isinstance(loss, torch.Tensor) else loss
        return total_loss(loss), {name: torch.as_tensor(terms[name]).detach() for name in terms}


class Trainer:
    """Trains a model by gradient descent, from its latest checkpoint if `run.folder` has one.

    Args:
        model: A module with the method `loss`. Its attribute `epoch` is kept up to date.
        epochs: Gives the rows of each step.
        prefetcher: Turns them into tensors.
        validate: Scores the model on the validation rows, if there are any.
        settings: The model's `train` block.
        run: This worker.
    """

    def __init__(
        self,
        model: Any,
        epochs: Epochs,
        prefetcher: Prefetcher,
        validate: Callable[[], Validation] | None,
        settings: TrainSettings,
        run: Run,
    ) -> None:
        self.model, self.epochs, self.prefetcher = model, epochs, prefetcher
        self.validate, self.settings, self.run = validate, settings, run
        # A continued fit has stages. Each has its own optimizer and schedule, between two of these.
        self._bounds = [0, *settings.continue_from, settings.epochs]
        self.last_epoch = _last_epoch(settings, run)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.half = half_precision(run.device) if settings.precision == "auto" else None
        self._reset_optimizer()
        self.state = TrainerState(torch.get_num_threads(), run.workers)
        # Reading a number would make the GPU wait, so these stay tensors for a while.
        self._unread_losses: list[torch.Tensor] = []
        self._unread_terms: list[tuple[str, torch.Tensor, float]] = []
        self._resume()
        self._loss: Any = _LossModule(model)
        if run.workers > 1:
            self._loss = nn.parallel.DistributedDataParallel(
                self._loss, find_unused_parameters=True
            )

    def train(self) -> dict[str, Any]:
        """Run every step, and leave the model with the weights of its best epoch.

        Returns:
            The number of `parameters`, the `best_epoch`, and its `validation` score.
        """
        state = self.state
        self._train_stage()
        while self._bounds[state.stage + 1] < self.last_epoch:
            self._begin_stage(state.stage + 1)
            self._train_stage()
        return {
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
            "best_epoch": state.best_epoch or self.last_epoch,
            "validation": state.best_score,
        }

    def _reset_optimizer(self) -> None:
        self.optimizer = new_optimizer(self.model, self.settings)
        self.scaler = torch.amp.GradScaler(self.run.device.type, enabled=self.half == torch.float16)

    def _begin_stage(self, stage: int) -> None:
        """The model must have the weights with which the stage before has ended."""
        self.state.stage = stage
        self.state.step = self._bounds[stage] * self.epochs.steps_per_epoch
        self.best.restart(self._bounds[stage])
        self._reset_optimizer()

    def _train_stage(self) -> None:
        settings, state = self.settings, self.state
        saved_at = time.monotonic()
        last_epoch = min(self._bounds[state.stage + 1], self.last_epoch)
        last_step = last_epoch * self.epochs.steps_per_epoch
        while state.step < last_step and not self._out_of_patience():
            epoch, steps_done = divmod(state.step, self.epochs.steps_per_epoch)
            self.model.epoch = epoch
            self.model.train()
            batches = self.epochs.batches(epoch)[steps_done:]
            for micro_batches in self.prefetcher.load(batches, state.step):
                self.step(micro_batches)
                within_epoch = state.step % self.epochs.steps_per_epoch
                if within_epoch == 0:
                    self._extend_curve(self._validate(epoch + 1))
                elif within_epoch % _STEPS_PER_POINT == 0:
                    self._extend_curve({})
                if time.monotonic() - saved_at >= settings.checkpoint_seconds:
                    self._save()
                    saved_at = time.monotonic()
                self.run.progress(state.step, self.last_epoch * self.epochs.steps_per_epoch)
        self._share_buffers()
        if weights := self.best.result():
            self._load_weights(weights)
        if settings.average > 1 and self.validate:
            state.best_score = next(iter(self.validate().scores.values()))

    def step(self, micro_batches: list[MicroBatch]) -> None:
        """Accumulate the gradients of one step's micro-batches, and update the weights."""
        run, step = self.run, self.state.step
        step_loss = torch.zeros((), device=run.device)
        for micro_batch in micro_batches:
            seed = np.random.SeedSequence([run.seed, step, micro_batch.number]).generate_state(1)[0]
            torch.manual_seed(int(seed))
            # Workers exchange gradients once a step, after their last micro-batch.
            exchanges = micro_batch is micro_batches[-1] or run.workers == 1
            with nullcontext() if exchanges else self._loss.no_sync():
                with torch.autocast(run.device.type, self.half, enabled=self.half is not None):
                    loss, terms = self._loss(to_device(micro_batch.batch, run.device))
                # Gradients are averaged over workers, which the second factor undoes.
                self.scaler.scale(loss * (micro_batch.fraction * run.workers)).backward()
            step_loss += loss.detach() * micro_batch.fraction
            self._unread_terms += [(name, terms[name], micro_batch.fraction) for name in terms]
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip, foreach=True)
        first, last = (
            e * self.epochs.steps_per_epoch for e in self._bounds[self.state.stage :][:2]
        )
        set_lr(self.optimizer, lr_factor(self.settings, step - first, last - first))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if run.workers > 1:
            distributed.all_reduce(step_loss)
        self._unread_losses.append(step_loss)
        self.state.step += 1

    def read_losses(self) -> None:
        """Move the latest steps' losses into the state, and refuse one that is not finite."""
        state = self.state
        state.losses += [loss.item() for loss in self._unread_losses]
        for name, term, fraction in self._unread_terms:
            total, weight = state.terms.get(name, (0, 0))
            state.terms[name] = (total + fraction * term.item(), weight + fraction)
        self._unread_losses.clear()
        self._unread_terms.clear()
        if not all(map(math.isfinite, state.losses)):
            raise MmflowError(
                f"The loss is no longer finite by step {self.state.step}. Lower `train.lr` "
                f"(now {self.settings.lr:g}), or set `train.precision: fp32`."
            )

    def _extend_curve(self, scores: dict[str, float]) -> None:
        state = self.state
        self.read_losses()
        point = {"step": state.step, "epoch": state.step / self.epochs.steps_per_epoch}
        point["loss"] = float(np.mean(state.losses))
        point |= self._mean_terms()
        point["lr"] = max(group["lr"] for group in self.optimizer.param_groups)
        point |= {f"validation_{metric}": score for metric, score in scores.items()}
        state.losses.clear()
        state.terms.clear()
        state.curve.append(point)
        self._write_curve()

    def _mean_terms(self) -> dict[str, float]:
        """Each named term of the loss since the curve's last point, over all workers."""
        by_worker: list[Any] = [self.state.terms] * self.run.workers
        if self.run.workers > 1:
            distributed.all_gather_object(by_worker, self.state.terms)
        means = {}
        for name in dict.fromkeys(name for terms in by_worker for name in terms):
            total, weight = np.sum([terms.get(name, (0, 0)) for terms in by_worker], axis=0)
            if weight:
                means[f"loss_{name}"] = float(total / weight)
        return means

    def _write_curve(self) -> None:
        if self.run.rank == 0:
            write_jsonl(self.run.folder / "curve.jsonl", self.state.curve)

    def _validate(self, epoch: int) -> dict[str, float]:
        """Score the validation rows, and keep the weights if they are the best so far."""
        self.read_losses()
        self._share_buffers()
        if not self.validate:
            self.best.consider(epoch, None)
            return {}
        scores, lower_is_better = self.validate()
        self.best.consider(epoch, next(iter(scores.values())), lower_is_better)
        return {metric: score for metric, score in scores.items() if score is not None}

    def _changing_weights(self) -> Tensors:
        """The state dict without frozen published weights, which can be hundreds of megabytes."""
        frozen = {p for p in published_parameters(self.model) if not p.requires_grad}
        named = self.model.named_parameters(remove_duplicate=False)
        unchanging = {name for name, parameter in named if parameter in frozen}
        return {name: t for name, t in self.model.state_dict().items() if name not in unchanging}

    def _load_weights(self, weights: Tensors) -> None:
        """Only what `_changing_weights` leaves out may be absent."""
        changing = self._changing_weights()
        frozen = {name: t for name, t in self.model.state_dict().items() if name not in changing}
        self.model.load_state_dict(frozen | weights)

    def _share_buffers(self) -> None:
        """Workers' batch-norm statistics differ by their last batch. Take the first's."""
        if self.run.workers > 1:
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)

    def _out_of_patience(self) -> bool:
        state, patience = self.state, self.settings.patience
        if patience is None or state.best_score is None:
            return False
        return state.step // self.epochs.steps_per_epoch - state.improved_epoch >= patience

    def _save(self) -> None:
        if self.run.rank > 0:
            return
        self.read_losses()
        self.state.loss_scaler = self.scaler.state_dict()
        groups = {
            "model": self._changing_weights(),
            "optimizer": optimizer_state(self.optimizer, self.model),
        }
        save_checkpoint(self.run.folder, self.state, groups | self.best.groups)

    def _resume(self) -> None:
        run = self.run
        checkpoint = from_first_worker(partial(load_checkpoint, run.folder), run.rank, run.workers)
        self.state, groups = checkpoint or (self.state, {})
        self.best = BestWeights(
            self.state, self.settings.average, lambda: copy_tensors(self._changing_weights())
        )
        if not checkpoint:
            if run.continued:
                self._take_over(run.continued)
            return
        groups = {name: current_names(tensors, self.model) for name, tensors in groups.items()}
        if run.rank > 0:  # the stored terms are the first worker's
            self.state.terms.clear()
        self._load_weights(groups.pop("model"))
        load_optimizer_state(self.optimizer, self.model, groups.pop("optimizer", {}))
        self.best.groups = groups
        if self.state.loss_scaler:
            self.scaler.load_state_dict(self.state.loss_scaler)
        if self.state.workers == run.workers:
            torch.set_num_threads(min(self.state.threads, core_count()))
        self.state.threads, self.state.workers = torch.get_num_threads(), run.workers
        self._write_curve()

    def _take_over(self, finished: Path) -> None:
        """Skip to the last stage, given the folder of a fit that has run all the others."""
        state, summary = self.state, read_json(finished / "fit.json")
        load_weights(self.model, finished / "model")
        state.curve = read_jsonl(finished / "curve.jsonl")
        if summary["validation"] is not None:
            state.best_score, state.best_epoch = summary["validation"], summary["best_epoch"]
        self._begin_stage(len(self.settings.continue_from))
