"""The one training loop.

Batches and random draws are functions of the seed and the step, so a checkpoint needs no generator
state, and every worker knows every other's work without asking.
"""

import math
import time
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import nn

from mmflow.core.devices import half_precision
from mmflow.core.errors import MmflowError
from mmflow.core.files import write_jsonl
from mmflow.core.machine import core_count
from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import pooled
from mmflow.evaluation.splits import Fold
from mmflow.training.batches import steps_per_epoch, weighted_rows
from mmflow.training.checkpoint import (
    Position,
    Tensors,
    copy_tensors,
    load_checkpoint,
    save_checkpoint,
)
from mmflow.training.feeder import Feeder, Part
from mmflow.training.model import Run
from mmflow.training.neural import Batch, Neural, TrainSettings
from mmflow.training.optimizer import Optimizer, lr_factor
from mmflow.training.sharing import from_first_worker, predict_shared

_STEPS_PER_POINT = 200  # of the curve, which also gets a point at each epoch's end


class _Loss(nn.Module):
    """DistributedDataParallel only watches `forward`."""

    def __init__(self, model: Neural) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> torch.Tensor:
        return self.model.loss(batch)


class Trainer:
    def __init__(self, model: Neural, data: Dataset, fold: Fold, run: Run) -> None:
        self.model, self.data, self.fold, self.run = model, data, fold, run
        self.settings: TrainSettings = model.config.train
        self.rows = fold.train[model.learnable(data, fold.train)]
        if not len(self.rows):
            raise MmflowError(
                f"None of the {len(fold.train)} training examples is long enough for its target. "
                "Lower the model's `stride`, or use larger `units`."
            )
        self.left_out = len(fold.train) - len(self.rows)
        self.rows = np.repeat(self.rows, model.turns(data, self.rows))
        self.epoch_steps = steps_per_epoch(len(self._rows_of(0)), self.settings.batch_size)
        self.steps = self.epoch_steps * self.settings.epochs
        self.optimizer: Any = Optimizer(model, self.settings)
        self.half = half_precision(run.device) if self.settings.precision == "auto" else None
        self.scaler = torch.amp.GradScaler(run.device.type, enabled=self.half == torch.float16)
        self.position = Position(torch.get_num_threads(), run.workers)
        self.best: Tensors = {}
        self.unread_losses: list[torch.Tensor] = []  # reading one would make the GPU wait
        self.feeder = Feeder(model, data, run)
        self._resume()
        self.loss: Any = _Loss(model)
        if run.workers > 1:
            self.loss = nn.parallel.DistributedDataParallel(self.loss)

    def train(self) -> dict[str, Any]:
        """Leaves the model with the weights of its best epoch on the validation rows."""
        settings, position = self.settings, self.position
        saved_at = time.monotonic()
        while position.step < self.steps and not self._out_of_patience():
            epoch, consumed = divmod(position.step, self.epoch_steps)
            self.model.epoch = epoch
            self.model.train()
            rows = self.model.lesson(self.data, self._rows_of(epoch))
            batches = self.model.plan(self.data, rows, self.run.seed)[consumed:]
            for parts in self.feeder.feed(map(rows.__getitem__, batches), position.step):
                self._step(parts)
                within_epoch = position.step % self.epoch_steps
                if within_epoch % _STEPS_PER_POINT == 0:
                    self._extend_curve(self._validate(epoch + 1) if within_epoch == 0 else {})
                if time.monotonic() - saved_at >= settings.checkpoint_seconds:
                    self._save()
                    saved_at = time.monotonic()
                self.run.progress(position.step, self.steps)
        self._share_buffers()
        if self.best:
            self.model.load_state_dict(self.best)
        return {
            "parameters": sum(p.numel() for p in self.model.parameters()),
            "left_out": self.left_out,
            "best_epoch": position.best_epoch or settings.epochs,
            "validation": position.best_score,
        }

    def _rows_of(self, epoch: int) -> np.ndarray:
        return weighted_rows(self.rows, self.data.weights(self.rows), self.run.seed, epoch)

    def _step(self, parts: list[Part]) -> None:
        run, step = self.run, self.position.step
        loss = torch.zeros((), device=run.device)
        for part in parts:
            seed = np.random.SeedSequence([run.seed, step, part.number]).generate_state(1)[0]
            torch.manual_seed(int(seed))
            # Workers exchange gradients once a step, after their last part.
            with nullcontext() if part is parts[-1] or run.workers == 1 else self.loss.no_sync():
                with torch.autocast(run.device.type, self.half, enabled=self.half is not None):
                    # Gradients are averaged over workers, which the factor undoes.
                    own = self.loss(self.model.on_device(part.batch)) * (part.share * run.workers)
                self.scaler.scale(own).backward()
            loss += own.detach() / run.workers
        if self.settings.clip:
            self.scaler.unscale_(self.optimizer)
            weights = self.optimizer.named.values()
            nn.utils.clip_grad_norm_(weights, self.settings.clip, foreach=True)
        self.scaler.step(self.optimizer, lr_factor(self.settings, step, self.steps))
        self.scaler.update()
        self.optimizer.zero_grad()
        if run.workers > 1:
            distributed.all_reduce(loss)
        self.unread_losses.append(loss)
        self.position.step += 1

    def _read_losses(self) -> list[float]:
        self.position.losses += [loss.item() for loss in self.unread_losses]
        self.unread_losses.clear()
        if not all(map(math.isfinite, self.position.losses)):
            raise MmflowError(
                f"The loss is no longer finite by step {self.position.step}. Lower `train.lr` "
                f"(now {self.settings.lr:g}), or set `train.precision: fp32`."
            )
        return self.position.losses

    def _extend_curve(self, scores: dict[str, float]) -> None:
        position = self.position
        point = {
            "step": position.step,
            "epoch": position.step / self.epoch_steps,
            "loss": float(np.mean(self._read_losses())),
            "lr": self.optimizer.lr,
        }
        position.losses.clear()
        position.curve.append(point | {f"validation_{k}": v for k, v in scores.items()})
        self._write_curve()

    def _write_curve(self) -> None:
        if self.run.rank == 0:
            write_jsonl(self.run.folder / "curve.jsonl", self.position.curve)

    def _validate(self, epoch: int) -> dict[str, float]:
        rows, task, position = self.fold.validation, self.run.task, self.position
        if not len(rows):
            return {}
        self._read_losses()
        self._share_buffers()
        predictions = predict_shared(partial(self.model.predict, self.data), rows, self.run)
        scores = pooled(task.score(self.model, self.data, rows, predictions))
        score, best = next(iter(scores.values())), position.best_score
        known = {metric: value for metric, value in scores.items() if value is not None}
        if score is None:  # with nothing to choose by, the last epoch is kept
            return known
        gain = 1 if best is None else (best - score if task.lower_is_better else score - best)
        if gain > 0:
            position.improved_epoch = epoch
        if gain >= 0:
            position.best_score, position.best_epoch = score, epoch
            self.best = copy_tensors(self.model.state_dict())
        return known

    def _share_buffers(self) -> None:
        """Workers' batch-norm statistics differ by their last batch. Take the first's."""
        for buffer in self.model.buffers() if self.run.workers > 1 else ():
            distributed.broadcast(buffer, 0)

    def _out_of_patience(self) -> bool:
        position, patience = self.position, self.settings.patience
        waited = position.step // self.epoch_steps - position.improved_epoch
        return patience is not None and position.best_score is not None and waited >= patience

    def _save(self) -> None:
        if self.run.rank > 0:
            return
        self._read_losses()
        self.position.loss_scaler = self.scaler.state_dict()
        moments = self.optimizer.state_dict()
        groups = {"model": self.model.state_dict(), "optimizer": moments, "best": self.best}
        save_checkpoint(self.run.folder, self.position, groups)

    def _resume(self) -> None:
        run = self.run
        load = partial(load_checkpoint, run.folder)
        if not (checkpoint := from_first_worker(load, run.rank, run.workers)):
            return
        self.position, groups = checkpoint
        self.best = groups.get("best", {})
        self.model.load_state_dict(groups["model"])
        self.optimizer.load_state_dict(groups.get("optimizer", {}))
        if self.position.loss_scaler:
            self.scaler.load_state_dict(self.position.loss_scaler)
        if self.position.workers == run.workers:
            torch.set_num_threads(min(self.position.threads, core_count()))
        self.position.threads, self.position.workers = torch.get_num_threads(), run.workers
        self._write_curve()
