"""Connectionist temporal classification (Graves et al., 2006), around any network."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders.sequences import frame_mask, stride_of
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.collator import SpeechCollator, frames_needed
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.inputs import LONGEST_SECONDS, SpeechInputs, survey_inputs
from mmflow.tasks.speech.settings import SpeechSettings, all_encoders, check_inputs
from mmflow.tasks.speech.text import comparable
from mmflow.tasks.speech.transcripts import (
    phone_errors,
    survey_transcripts,
    units_in,
    with_new_units,
)
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Features, Measures, Prediction, Run
from mmflow.training.neural import Neural
from mmflow.training.sharing import predict_shared

BLANK = 0
_MOST_PRIOR_EPOCHS = 10  # by default
_TUNED_ON = 500  # validation utterances, at most


class Ctc(Neural):
    """A subclass builds its layers from `bands` and `len(units)`, and defines `forward`."""

    class Config(SpeechSettings):
        decoder: DecoderSettings | None = None  # the best path, if unset
        reuse: str | None = None  # the label whose weights it takes, in place of training
        prior_epochs: NonNegativeInt | None = None  # the first ones, which use a label prior

    dependencies = {"reuse": Dependency(use="weights", free_settings=("decoder",))}
    longest_seconds: float = LONGEST_SECONDS
    reach = 0.15  # the most seconds by which a word outlasts its last spike

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.speech_inputs = self.new_inputs()
        self.bands = self.speech_inputs.size
        self.units = units_in(facts, config)
        self.collator = SpeechCollator(self.speech_inputs, self.units)
        self._decoder: Any = None

    def new_inputs(self) -> SpeechInputs:
        """Build what turns the model's inputs into the frames that `forward` gets."""
        encoders = all_encoders(self.config, self.facts.get("default_encoders", {}))
        return SpeechInputs(self.facts, encoders, self.config.augment)

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        check_inputs(config, features)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        is_raw = "waveform" in cls.needs.get("audio", ())
        return survey_inputs(config, data, rows, is_raw) | survey_transcripts(config, data, rows)

    @classmethod
    def extend_facts(cls, config: Any, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        return with_new_units(facts, data, rows)

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        self.speech_inputs.cache_frozen_work(data, run, self.config.train.precision == "auto")

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(batch, frames, bands), zero beyond `lengths`, to logits (batch, outputs, units).

        `frames` is a multiple of 32.
        """
        raise NotImplementedError

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        """How many outputs `forward` gives for so many frames. Override it if the model strides."""
        return lengths

    def _output_counts(self, lengths: torch.Tensor) -> torch.Tensor:
        """The same for the `lengths` of a batch, whose inputs may pass encoders first."""
        return self.output_lengths(self.speech_inputs.output_lengths(lengths))

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        needed = [frames_needed(self.units.encode(text)) for text in data.values("text", rows)]
        counts = self._output_counts(torch.from_numpy(self.lengths(data, rows))).numpy()
        return super().learnable(data, rows) & (counts >= needed)

    def long_enough(self, batch: Batch, lengths: torch.Tensor) -> torch.Tensor:
        """Which utterances would still have room for their transcripts at these lengths."""
        return self._output_counts(lengths) >= batch["frames_needed"]

    def plain(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Standardised features, (batch, frames, bands), and their lengths."""
        return self.speech_inputs.plain(batch)

    def augmented(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, Any]:
        """The same as `plain` after random changes, with each utterance's tempo."""
        return self.speech_inputs.augmented(batch, partial(self.long_enough, batch))

    def loss(self, batch: Batch) -> torch.Tensor:
        features, lengths, _ = self.augmented(batch)
        logits, outputs = self(features, lengths), self.output_lengths(lengths)
        if int(outputs.max()) > logits.shape[1]:
            raise MmflowError(
                f"{type(self).__name__} gives {logits.shape[1]} outputs where `output_lengths` "
                f"promises {int(outputs.max())}. Override `output_lengths` to match its stride."
            )
        if self.epoch < self._prior_epochs():
            return label_prior_losses(logits, outputs, batch).mean()
        return ctc_losses(logits, outputs, batch).mean()

    def _prior_epochs(self) -> int:
        """Without sound, plain CTC can take a hundred epochs to find where the words are."""
        if self.config.prior_epochs is not None or "audio" in self.speech_inputs.names:
            return self.config.prior_epochs or 0
        train = self.config.train
        return min([*train.continue_from, train.epochs, 2 * _MOST_PRIOR_EPOCHS]) // 2

    def logits(self, batch: Batch) -> torch.Tensor:
        """(batch, outputs, units), without augmentation."""
        return self(*self.plain(batch))

    def lone_logits(self, batch: Batch) -> torch.Tensor:
        """(1, outputs, units) of a batch of one utterance, without any padding."""
        logits = self.logits(batch)
        is_real = frame_mask(self._output_counts(batch["lengths"]), logits.shape[1])
        return logits[is_real][None]

    def emissions(self, batch: Batch) -> Iterator[np.ndarray]:
        """Each utterance's log probabilities, (outputs, units)."""
        log_probs = self.logits(batch).float().log_softmax(dim=-1).cpu().numpy()
        counts = self._output_counts(batch["lengths"]).tolist()
        return (utterance[:count] for utterance, count in zip(log_probs, counts, strict=True))

    @torch.no_grad()
    def emissions_of(self, data: Dataset, row: int) -> np.ndarray:
        """One row's log probabilities, (outputs, units)."""
        return next(self.eval().emissions(self.on_device(self.inputs(data, np.array([row])))))

    def period(self, features: Features) -> float | None:
        """The seconds from one output to the next, unless its first input has no clock."""
        seconds = self.speech_inputs.step_seconds(features)
        return seconds and seconds * stride_of(self.speech_inputs) * stride_of(self)

    def infer(self, batch: Batch) -> list[Prediction]:
        return list(map(self.transcribe, self.emissions(batch)))

    def transcribe(self, log_probs: np.ndarray) -> Prediction:
        """The best path is the best unit of each frame; merge repeats, then drop blanks."""
        path = itertools.groupby(log_probs.argmax(axis=1).tolist())
        return self.decoded(log_probs, self.units.decode(unit for unit, _ in path if unit != BLANK))

    def decoded(self, log_probs: np.ndarray, found: Prediction) -> Prediction:
        """With the decoder's text, once there is one."""
        if self.config.decoder and (chosen := self.facts.get("decoding")):
            best = self.decoder().best(log_probs, **chosen)
            found["text"] = best[0][0]
            if self.config.decoder.n_best > 1:
                found["n_best"] = [
                    {"text": text, "score": round(hypothesis_score, 3)}
                    for text, hypothesis_score in best
                ]
        return found

    def diagnose(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Measures:
        return phone_errors(self.units, data, rows, predictions) if self.config.lexicon else {}

    def decoder(self) -> Any:
        """The beam search, which is built when it is first wanted."""
        from mmflow.tasks.speech.decoding.decoder import Decoder

        self._decoder = self._decoder or Decoder(self.config.decoder, self.units, self.facts)
        return self._decoder

    def learn(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """Train the network alone, and count the utterances that are too short for that."""
        learnable = self.learnable(data, fold.train)
        if not learnable.any():
            raise MmflowError(
                f"None of the {len(fold.train)} training examples is long enough for its target. "
                "Lower the model's `stride`, or use larger `units`."
            )
        return super().fit(data, fold, run) | {"left_out": int(np.sum(~learnable))}

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """The decoder is built first, so that a bad file fails early, and tuned last."""
        self.facts.pop("decoding", None)
        if settings := self.config.decoder:
            from mmflow.tasks.speech.decoding.decoder import survey_decoder

            if len(settings.grid()) > 1 and not (len(fold.validation) or run.earlier):
                raise MmflowError(
                    "Choosing among `weights` and `bonuses` needs validation data. "
                    "Raise `split.validation`, or give one of each."
                )
            self.facts |= survey_decoder(settings, self.units, data.values("text", fold.train))
        if self.config.reuse:
            self.cache_frozen_work(data, run)
        summary = {} if self.config.reuse else self.learn(data, fold, run)
        if settings and run.earlier:  # what the folds have chosen most often
            choices = [earlier["decoding"] for earlier in run.earlier]
            summary["decoding"] = self.facts["decoding"] = max(choices, key=choices.count)
        elif settings:
            summary["decoding"] = self.facts["decoding"] = self._tune(data, fold.validation, run)
        return summary

    def _tune(self, data: Dataset, rows: Rows, run: Run) -> dict[str, float]:
        grid, decoder = self.config.decoder.grid(), self.decoder()
        rows = rows[self.collator.accepts(data, rows)]

        def errors(some_rows: Rows) -> list[Any]:
            found = []
            for row, text in zip(some_rows, data.values("text", some_rows), strict=True):
                log_probs = self.emissions_of(data, row)
                said = comparable(text, data.language).split()
                guesses = (decoder.best(log_probs, *pair)[0][0] for pair in grid)
                heard = (comparable(guess, data.language).split() for guess in guesses)
                found.append([Levenshtein.distance(said, words) for words in heard])
            return found

        best = 0
        if len(grid) > 1:
            counts: Any = predict_shared(errors, rows[evenly_spaced(len(rows), _TUNED_ON)], run)
            best = int(np.sum(counts, axis=0).argmin())
        return dict(zip(["weight", "bonus"], grid[best], strict=True))


def ctc_losses(logits: torch.Tensor, outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
    """(batch,) losses, from (batch, outputs, units) logits and each utterance's outputs."""
    log_probs = logits.float().log_softmax(dim=-1).transpose(0, 1)
    return F.ctc_loss(log_probs, batch["units"], outputs, batch["unit_counts"], BLANK, "none")


def label_prior_losses(logits: torch.Tensor, outputs: torch.Tensor, batch: Batch) -> torch.Tensor:
    """The same with a label prior (Zeyer et al., 2021), which keeps the blank from taking over.

    The paths are weighed after dividing each unit's probability by its mean in the batch. The loss
    is the cross-entropy of each output with the posteriors of those paths.
    """
    log_probs = logits.float().log_softmax(dim=-1)
    is_real = frame_mask(outputs, logits.shape[1])[..., None]
    with torch.enable_grad():
        log_prior = log_probs.detach().masked_fill(~is_real, -torch.inf).logsumexp(dim=(0, 1))
        scaled = (log_probs.detach() - log_prior).requires_grad_()
        # That gradient is the probabilities less the posteriors.
        (gradient,) = torch.autograd.grad(ctc_losses(scaled, outputs, batch).sum(), scaled)
    posteriors = (scaled.detach().softmax(dim=-1) - gradient) * is_real
    return -(posteriors * log_probs).sum(dim=(1, 2))
