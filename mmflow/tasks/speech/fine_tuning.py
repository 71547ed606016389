"""What the published recognisers share: how much of them is tuned, for how long, and how fast."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import pydantic
import torch
from pydantic import PositiveFloat, PositiveInt

from mmflow.core.devices import has_bfloat16
from mmflow.core.errors import MmflowError
from mmflow.core.hub import HubModel, read_config
from mmflow.data.networks.audio import describe_audio
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import EncoderSettings
from mmflow.tasks.speech.inputs import SpeechInputs
from mmflow.training.model import Facts
from mmflow.training.neural import Neural
from mmflow.training.train_settings import TrainSettings

NEW_LAYERS_LR, PUBLISHED_LR = 2e-3, 3e-4
_LEAST_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 400, 4, 30
# With `tune: true`: below so many hours of speech, this fraction of the layers learns.
_TUNED_FRACTIONS = {2: 1 / 6, 10: 1 / 2, math.inf: 1}


class FineTuning(TrainSettings):
    """Defaults that suit published weights."""

    epochs: PositiveInt | None = None  # type: ignore[assignment]
    batch_size: PositiveInt = 8
    lr: PositiveFloat = NEW_LAYERS_LR
    backbone_lr: PositiveFloat | None = PUBLISHED_LR

    @pydantic.model_validator(mode="before")
    @classmethod
    def _one_rate_is_for_all(cls, values: Any) -> Any:
        is_given = isinstance(values, dict) and "lr" in values
        return {"backbone_lr": None} | values if is_given else values

    def for_steps(self, steps_per_epoch: int) -> Self:
        """Little data gets more epochs, as it takes some hundred steps to learn new outputs."""
        needed = math.ceil(_LEAST_STEPS / steps_per_epoch)
        epochs = self.epochs or min(max(needed, _LEAST_EPOCHS), _MOST_EPOCHS)
        return self.model_copy(update={"epochs": epochs})


class PublishedSettings(HubModel):
    """The keys that name a published recogniser, and say how much of it learns."""

    # True is as many of the top layers as suit the hours of speech. A number is so many.
    tune: bool | PositiveInt | Literal["all", "lora"] = False
    rank: PositiveInt = 8  # of LoRA's adapters

    def published(self) -> dict[str, Any]:
        """Return the model's config.json."""
        if (published := read_config(self.source, self.revision)) is None:
            raise MmflowError(
                f"Cannot find the model {self.source!r}. Check `name`. Where the hub cannot be "
                "reached, name a downloaded model under `folder`."
            )
        return published

    def tuned_part(self, layers: int, facts: Facts) -> Any:
        """Return False, "lora", or how many top layers learn in a stack of so many."""
        if self.tune is False or self.tune == "lora":
            return self.tune
        if self.tune is True:
            hours = facts.get("hours", 0)
            return math.ceil(layers * next(f for h, f in _TUNED_FRACTIONS.items() if hours < h))
        return layers if self.tune == "all" else min(self.tune, layers)


def survey_published(config: Any, data: Dataset, rows: Rows) -> Facts:
    """Return what `published_inputs` needs, with the `hours` of training speech."""
    facts = describe_audio(config.source, config.revision)
    if data.features["audio"]["sample_rate"] != (rate := facts["sample_rate"]):
        raise MmflowError(
            f"{config.source} needs `audio: {{kind: waveform, sample_rate: {rate}}}`."
        )
    return facts | {"modalities": ["audio"], "hours": hours_of(data, rows)}


def hours_of(data: Dataset, rows: Rows) -> float:
    """Return how long the waveforms of some rows last together."""
    samples = data.arrays("audio").lengths[rows].sum()
    return round(float(samples / data.features["audio"]["sample_rate"] / 3600), 3)


def encoder_block(config: Any, tune: Any) -> dict[str, Any]:
    """Return the keys of a `huggingface` encoder, from a model's own settings."""
    return {key: getattr(config, key) for key in ("name", "folder", "revision", "rank")} | {
        "kind": "huggingface",
        "tune": tune,
    }


def published_inputs(config: Any, facts: Facts, encoder: EncoderSettings) -> SpeechInputs:
    """Build a model's encoder from its facts, so that a MODEL_DIR needs nothing from the hub."""
    rate = facts.get("sample_rate", 16_000)  # which a wav2vec2 model of format 1 lacks
    description = {key: facts[key] for key in ("network", "normalized")} | {"sample_rate": rate}
    facts = facts | {"sample_rate": rate, "audio.description": description}
    inputs = SpeechInputs(facts, {"audio": encoder}, config.augment)
    inputs.multiple = 1
    return inputs


@contextmanager
def fast_predictions(model: Neural) -> Iterator[None]:
    """Within the block a model computes in bfloat16, if it may and if the hardware has that."""
    is_faster = model.config.train.precision == "auto" and has_bfloat16(model.device)
    if not is_faster or torch.is_grad_enabled() or torch.compiler.is_exporting():
        yield
        return
    # Autocast converts a weight only once, but only if it requires a gradient.
    frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
    try:
        for parameter in frozen:
            parameter.requires_grad = True
        with torch.autocast(model.device.type, torch.bfloat16):
            yield
    finally:
        for parameter in frozen:
            parameter.requires_grad = False
