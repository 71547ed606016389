"""The `train` block of a neural model's settings."""

import itertools
from typing import Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Fraction, Settings


class TrainSettings(Settings):
    """How the training loop runs. docs/configuration.md explains each key."""

    epochs: PositiveInt = 30
    continue_from: list[PositiveInt] = []  # earlier values of `epochs`, whose fits are kept
    batch_size: PositiveInt = 16  # over all workers
    accumulate: PositiveInt = 1  # passes in which each worker takes its share of a batch
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 3e-3  # at its peak
    backbone_lr: PositiveFloat | None = None  # for a pretrained backbone, if it differs
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)  # the first is SGD's momentum too
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.05
    warmup: Fraction = 0.08  # of all steps
    schedule: Literal["linear", "cosine", "constant", "steps"] = "linear"
    decay: Fraction = 0.1  # for `steps`: the factor, and the share of all steps between its uses
    decay_every: PositiveFloat = 0.4
    clip: PositiveFloat | None = 5.0  # the gradient's largest norm
    patience: PositiveInt | None = None  # epochs without a better validation score
    average: PositiveInt = 1  # so many of the best epochs' weights
    sortagrad: bool = False  # the first epoch goes from the shortest examples to the longest
    precision: Literal["auto", "fp32"] = "auto"
    workers: PositiveInt | None = None  # when set, the fit runs under Ray Train
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpu_share: float = pydantic.Field(1, ge=0.01, le=1)  # so that small fits can share a GPU
    checkpoint_seconds: NonNegativeFloat = 30

    operational = frozenset({"workers", "device", "gpu_share", "checkpoint_seconds"})

    @pydantic.field_validator("continue_from", mode="before")
    @classmethod
    def _one_is_a_list(cls, epochs: Any) -> Any:
        return [epochs] if isinstance(epochs, int) else epochs

    @pydantic.model_validator(mode="after")
    def _continues_forwards(self) -> Self:
        ends = [*self.continue_from, self.epochs or 0]
        if any(earlier >= later for earlier, later in itertools.pairwise(ends)):
            raise ValueError("`continue_from` must rise, and `epochs` must be higher. Raise that.")
        return self

    def for_steps(self, steps_per_epoch: int) -> Self:
        """The settings for a fit of this size. A subclass can leave `epochs` open until then."""
        return self

    def before_continuing(self) -> Self:
        """The settings of the fit that this one continues. `continue_from` must be set."""
        *earlier, epochs = self.continue_from
        return self.model_copy(update={"epochs": epochs, "continue_from": earlier})

    @pydantic.model_validator(mode="after")
    def _workers_take_whole_gpus(self) -> Self:
        if self.gpu_share < 1 < (self.workers or 1):
            raise ValueError("several `workers` need a whole GPU each. Take `gpu_share` out.")
        return self
