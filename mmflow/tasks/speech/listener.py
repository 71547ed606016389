"""The base of speech models that do without CTC."""

from typing import Any

from torch import Tensor

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.collator import SpeechCollator
from mmflow.tasks.speech.inputs import LONGEST_SECONDS, SpeechInputs, survey_inputs
from mmflow.tasks.speech.settings import SpeechSettings, all_encoders, check_inputs
from mmflow.tasks.speech.transcripts import (
    phone_errors,
    survey_transcripts,
    units_in,
    with_new_units,
)
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Measures, Prediction, Run
from mmflow.training.neural import Neural


class Listener(Neural):
    """A subclass builds layers from `bands` and `len(units)`, and defines `loss` and `infer`."""

    class Config(SpeechSettings):
        pass

    longest_seconds: float = LONGEST_SECONDS

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        encoders = all_encoders(config, facts.get("default_encoders", {}))
        self.speech_inputs = SpeechInputs(facts, encoders, config.augment)
        self.bands = self.speech_inputs.size
        self.units = units_in(facts, config)
        self.collator = SpeechCollator(self.speech_inputs, self.units)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        check_inputs(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_inputs(config, data, rows) | survey_transcripts(config, data, rows)

    @classmethod
    def extend_facts(cls, config: Any, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        return with_new_units(facts, data, rows)

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        self.speech_inputs.cache_frozen_work(data, run, self.config.train.precision == "auto")

    def plain(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Standardised features, (batch, frames, bands), and their lengths."""
        return self.speech_inputs.plain(batch)

    def augmented(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        """The same as `plain` after random changes, with each utterance's tempo."""
        return self.speech_inputs.augmented(batch, lambda lengths: lengths > 0)

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        return phone_errors(self.units, data, rows, predictions)
