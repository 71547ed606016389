"""The base of speech models that do without CTC."""

from typing import Any

from torch import Tensor

from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.inputs import (
    LONGEST_SECONDS,
    SpeechCollator,
    SpeechSettings,
    augmented_features,
    phone_errors,
    plain_features,
    survey_speech,
    units_in,
)
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Measures, Prediction
from mmflow.training.neural import Neural


class Listener(Neural):
    """A subclass builds layers from `bands` and `len(units)`, and defines `loss` and `infer`."""

    class Config(SpeechSettings):
        pass

    needs = {"audio": AUDIO_FRAMES}
    longest_seconds: float = LONGEST_SECONDS

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.bands: int = facts["bands"]
        self.units = units_in(facts, config)
        self.collator = SpeechCollator(self.units)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_speech(config, data, rows)

    def plain(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Standardised features, (batch, frames, bands), and their lengths."""
        return plain_features(batch)

    def augmented(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The same as `plain` after random changes, with each utterance's tempo."""
        augment, is_cepstral = self.config.augment, self.facts["cepstral"]
        return augmented_features(batch, augment, is_cepstral, lambda lengths: lengths > 0)

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        return phone_errors(self.units, data, rows, predictions)
