"""The base of models that learn by gradient descent."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.settings import UserPath
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import keep_frozen
from mmflow.evaluation.splits import Fold
from mmflow.training.collator import Batch, Collator, to_device
from mmflow.training.model import Estimator, Facts, Prediction, Run
from mmflow.training.prefetcher import Prefetcher
from mmflow.training.sampler import Epochs, Sampler, plan_inference
from mmflow.training.sharing import predict_shared
from mmflow.training.train_settings import TrainSettings
from mmflow.training.trainer import Loss, Trainer


class Neural(Estimator, nn.Module):
    """A model that the shared loop trains. A subclass defines `loss` and `infer`.

    Its batches come from `self.collator`, and `self.sampler` chooses their rows. A subclass can
    replace those two objects. A small model can instead override the methods that call them, such
    as `inputs` and `targets`.

    Attributes:
        epoch: The epoch that is being trained, from 0.
    """

    class Config(Estimator.Config):
        train: TrainSettings = TrainSettings()
        init_from: UserPath | None = None  # a MODEL_DIR whose weights and vocabulary to start from

    stops_early = True

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.collator: Any = Collator()
        self.sampler = Sampler()
        self.epoch = 0

    def loss(self, batch: Batch) -> Loss:
        """The mean loss over the batch's examples, or named terms that are summed and logged.

        It may draw from torch's generator, which is seeded for each step.
        """
        raise NotImplementedError

    def infer(self, batch: Batch) -> list[Prediction]:
        """A prediction for each example of a batch of inputs."""
        raise NotImplementedError

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), true for those that have a finite loss. The others are not trained on."""
        return self.collator.accepts(data, rows)

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """What the model is given, in training and in prediction. It draws nothing at random."""
        return self.collator.inputs(data, rows)

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        """What only `loss` may see. It draws nothing at random."""
        return self.collator.targets(data, rows)

    def sample(self, data: Dataset, rows: Rows, random: np.random.Generator) -> Batch:
        """What `loss` gets: the inputs and the targets, with any random crops or partners."""
        batch = self.inputs(data, rows) | self.targets(data, rows)
        return self.collator.augment(batch, data, rows, random)

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), each one's size. Rows of similar size share a batch."""
        return self.collator.lengths(data, rows)

    def turns(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), how often each comes in an epoch, as where `sample` takes only a part of it."""
        return self.sampler.turns(data, rows)

    def lesson(self, data: Dataset, rows: Rows) -> Rows:
        """What `self.epoch` trains on: as many rows, among which a curriculum can repeat some."""
        return self.sampler.lesson(data, rows, self.epoch)

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.parameters()).device

    def on_device(self, batch: Batch) -> Batch:
        """The same batch on the model's device."""
        return to_device(batch, self.device)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if mode:
            keep_frozen(self)
        return self

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        fetch_published_weights(self)
        self.cache_frozen_work(data, run)
        return new_trainer(self, self.collator.visible(data, training=True), fold, run).train()

    @torch.no_grad()
    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """In float32, so that a prediction does not depend on the hardware or on its batch."""
        self.eval()
        data = self.collator.visible(data, training=False)
        predictions: list[Prediction] = [dict(self.collator.declined) for _ in rows]
        accepted = np.flatnonzero(self.collator.accepts(data, rows))
        lengths = self.lengths(data, rows[accepted])
        for positions in plan_inference(lengths, self.config.train.batch_size):
            batch = self.on_device(self.inputs(data, rows[accepted[positions]]))
            for position, prediction in zip(accepted[positions], self.infer(batch), strict=True):
                predictions[position] = prediction
        return predictions


def new_trainer(model: Neural, data: Dataset, fold: Fold, run: Run) -> Trainer:
    """Put together the loop that trains a model on a fold."""
    rows = fold.train[model.learnable(data, fold.train)]
    if not len(rows):
        raise MmflowError(f"The model can learn from none of the {len(fold.train)} examples.")
    model.collator.begin_training(rows)
    epochs = Epochs(model, data, rows, run.seed)
    settings = model.config.train.for_steps(epochs.steps_per_epoch)
    prefetcher = Prefetcher(partial(model.sample, data), settings.accumulate, run)
    predict = partial(predict_shared, partial(model.predict, data), run=run)
    validate = partial(run.task.validate, model, data, fold.validation, predict)
    return Trainer(
        model, epochs, prefetcher, validate if len(fold.validation) else None, settings, run
    )


def fetch_published_weights(model: Neural) -> None:
    """Download the weights of a model's pretrained parts, unless `init_from` has brought others.

    A model is built without them, so that loading a trained one need not download them.
    """
    if model.config.init_from:
        return
    for name, module in model.named_modules():
        is_trained = name.partition(".")[0] in model.dependencies
        if not is_trained and (fetch := getattr(type(module), "fetch_published_weights", None)):
            fetch(module)
