"""Connectionist temporal classification (Graves et al., 2006), around any network."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders.sequences import stride_of
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.inputs import (
    LONGEST_SECONDS,
    SpeechCollator,
    SpeechSettings,
    augmented_features,
    frames_needed,
    phone_errors,
    plain_features,
    survey_speech,
    units_in,
)
from mmflow.tasks.speech.text import comparable
from mmflow.training.collator import Batch
from mmflow.training.model import Dependency, Facts, Measures, Prediction, Run
from mmflow.training.neural import Neural
from mmflow.training.sharing import predict_shared

BLANK = 0
_TUNED_ON = 500  # validation utterances, at most


class Ctc(Neural):
    """A subclass builds its layers from `bands` and `len(units)`, and defines `forward`."""

    class Config(SpeechSettings):
        decoder: DecoderSettings | None = None  # the best path, if unset
        reuse: str | None = None  # the label whose weights it takes, in place of training

    needs = {"audio": AUDIO_FRAMES}
    dependencies = {"reuse": Dependency(use="weights", free_settings=("decoder",))}
    longest_seconds: float = LONGEST_SECONDS
    reach = 0.15  # the most seconds by which a word outlasts its last spike

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.bands: int = facts["bands"]
        self.units = units_in(facts, config)
        self.collator = SpeechCollator(self.units)
        self._decoder: Any = None

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_speech(config, data, rows)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """(batch, frames, bands), zero beyond `lengths`, to logits (batch, outputs, units).

        `frames` is a multiple of 32.
        """
        raise NotImplementedError

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        """How many outputs `forward` gives for so many frames. Override it if the model strides."""
        return lengths

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        needed = [frames_needed(self.units.encode(text)) for text in data.values("text", rows)]
        return self.output_lengths(torch.from_numpy(self.lengths(data, rows))).numpy() >= needed

    def long_enough(self, batch: Batch, lengths: torch.Tensor) -> torch.Tensor:
        """Which utterances would still have room for their transcripts at these lengths."""
        return self.output_lengths(lengths) >= batch["frames_needed"]

    def plain(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Standardised features, (batch, frames, bands), and their lengths."""
        return plain_features(batch)

    def augmented(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, Any]:
        """The same as `plain` after random changes, with each utterance's tempo."""
        long_enough = partial(self.long_enough, batch)
        return augmented_features(batch, self.config.augment, self.facts["cepstral"], long_enough)

    def loss(self, batch: Batch) -> torch.Tensor:
        features, lengths, _ = self.augmented(batch)
        logits, outputs = self(features, lengths), self.output_lengths(lengths)
        if int(outputs.max()) > logits.shape[1]:
            raise MmflowError(
                f"{type(self).__name__} gives {logits.shape[1]} outputs where `output_lengths` "
                f"promises {int(outputs.max())}. Override `output_lengths` to match its stride."
            )
        return ctc_losses(logits, outputs, batch).mean()

    def logits(self, batch: Batch) -> torch.Tensor:
        """(batch, outputs, units), without augmentation."""
        return self(*self.plain(batch))

    def traceable(self, features: torch.Tensor) -> torch.Tensor:
        """One utterance's logits, by steps whose trace holds for any length."""
        lengths = torch.ones_like(features[..., 0], dtype=torch.long).sum(dim=1)
        logits = self.logits({"features": features, "lengths": lengths})
        return logits[:, : self.output_lengths(lengths)[0]]

    def emissions(self, batch: Batch) -> Iterator[np.ndarray]:
        """Each utterance's log probabilities, (outputs, units)."""
        log_probs = self.logits(batch).float().log_softmax(dim=-1).cpu().numpy()
        counts = self.output_lengths(batch["lengths"]).tolist()
        return (utterance[:count] for utterance, count in zip(log_probs, counts, strict=True))

    @torch.no_grad()
    def emissions_of(self, data: Dataset, row: int) -> np.ndarray:
        """One row's log probabilities, (outputs, units)."""
        return next(self.eval().emissions(self.on_device(self.inputs(data, np.array([row])))))

    def period(self, audio: dict[str, Any]) -> float:
        """The seconds from one output to the next, with these features."""
        hop = round(audio["sample_rate"] * audio["hop_ms"] / 1000) if "hop_ms" in audio else 1
        return stride_of(self) * hop / audio["sample_rate"]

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
        summary = {} if self.config.reuse else self.learn(data, fold, run)
        if settings and run.earlier:  # what the folds have chosen most often
            choices = [earlier["decoding"] for earlier in run.earlier]
            summary["decoding"] = self.facts["decoding"] = max(choices, key=choices.count)
        elif settings:
            summary["decoding"] = self.facts["decoding"] = self._tune(data, fold.validation, run)
        return summary

    def _tune(self, data: Dataset, rows: Rows, run: Run) -> dict[str, float]:
        grid, decoder = self.config.decoder.grid(), self.decoder()

        def errors(some_rows: Rows) -> list[Any]:
            found = []
            for row, text in zip(some_rows, data.values("text", some_rows), strict=True):
                log_probs, said = (
                    self.emissions_of(data, row),
                    comparable(text, data.language).split(),
                )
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
