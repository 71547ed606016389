"""The base of models that learn by gradient descent. A subclass supplies batches and a loss."""

from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Settings, Share, UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.training.batches import plan_epoch, plan_inference
from mmflow.training.model import Model, Prediction, Run

Batch = dict[str, torch.Tensor]


class TrainSettings(Settings):
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 16  # over all workers
    accumulate: PositiveInt = 1  # passes in which each worker takes its share of a batch
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 3e-3  # at its peak
    backbone_lr: PositiveFloat | None = None  # for a pretrained backbone, if it differs
    betas: tuple[Share, Share] = (0.9, 0.98)  # the first is SGD's momentum too
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.05
    warmup: Share = 0.08  # of all steps
    schedule: Literal["linear", "cosine", "constant", "steps"] = "linear"
    decay: Share = 0.1  # for `steps`: the factor, and the share of all steps between its uses
    decay_every: PositiveFloat = 0.4
    clip: PositiveFloat | None = 5.0  # the gradient's largest norm
    patience: PositiveInt | None = None  # epochs without a better validation score
    precision: Literal["auto", "fp32"] = "auto"
    workers: PositiveInt | None = None  # when set, the fit runs under Ray Train
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpu_share: float = pydantic.Field(1, ge=0.01, le=1)  # so that small fits can share a GPU
    checkpoint_seconds: NonNegativeFloat = 30

    operational = frozenset({"workers", "device", "gpu_share", "checkpoint_seconds"})

    @pydantic.model_validator(mode="after")
    def _workers_take_whole_gpus(self) -> Self:
        if self.gpu_share < 1 < (self.workers or 1):
            raise ValueError("several `workers` need a whole GPU each. Take `gpu_share` out.")
        return self


class Neural(Model):
    class Config(Model.Config):
        train: TrainSettings = TrainSettings()
        init_from: UserPath | None = None  # a MODEL_DIR whose weights and vocabulary to start from

    stops_early = True
    epoch = 0  # while it trains, from 0

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Each row's size. Rows of similar size share a batch."""
        return np.ones(len(rows))

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        """Which rows have a finite loss. The others are counted and left out of training."""
        return np.ones(len(rows), bool)

    def turns(self, data: Dataset, rows: Rows) -> np.ndarray:
        """How often each row comes in an epoch, as where `sample` takes only a part of it."""
        return np.ones(len(rows), int)

    def lesson(self, data: Dataset, rows: Rows) -> Rows:
        """What `self.epoch` trains on: as many rows, which a curriculum can repeat."""
        return rows

    def plan(self, data: Dataset, rows: Rows, seed: int) -> list[np.ndarray]:
        """The batches of `self.epoch`, as positions among `rows`."""
        return plan_epoch(self.lengths(data, rows), self.config.train.batch_size, seed, self.epoch)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """Like `targets`, draws nothing at random: on a GPU it runs ahead, in a thread."""
        raise NotImplementedError

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """What only `loss` may see."""
        raise NotImplementedError

    def sample(self, data: Dataset, rows: Rows, random: np.random.Generator) -> Batch:
        """What `loss` gets. Override it to choose frames or partners at random."""
        return self.inputs(data, rows) | self.targets(data, rows)

    def loss(self, batch: Batch) -> torch.Tensor:
        """The mean over the batch's examples. Augments with torch's generator, which is seeded."""
        raise NotImplementedError

    def infer(self, batch: Batch) -> list[Prediction]:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def on_device(self, batch: Batch) -> Batch:
        return {name: value.to(self.device, non_blocking=True) for name, value in batch.items()}

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        from mmflow.training.loop import Trainer

        for name, module in [] if self.config.init_from else self.named_modules():
            trained = name.partition(".")[0] in self.uses(self.config)
            if not trained and (fetch := getattr(type(module), "fetch_published_weights", None)):
                fetch(module)
        return Trainer(self, data, fold, run).train()

    @torch.no_grad()
    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """In float32, so that a prediction does not depend on the hardware or on its batch."""
        self.eval()
        predictions: dict[int, Prediction] = {}
        for positions in plan_inference(self.lengths(data, rows), self.config.train.batch_size):
            batch = self.on_device(self.inputs(data, rows[positions]))
            predictions.update(zip(positions.tolist(), self.infer(batch), strict=True))
        return [predictions[position] for position in range(len(rows))]
