"""Batches of utterances: their inputs, with any noise, and their transcripts as units."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.models.encoded_input import EncodedInput
from mmflow.tasks.speech.noise import with_noise, with_reverberation
from mmflow.tasks.speech.settings import SpeechAugment
from mmflow.training.collator import Batch, Collator


def frames_needed(units: list[int]) -> int:
    """A frame for each unit, and a blank between equal neighbours."""
    return len(units) + sum(first == second for first, second in itertools.pairwise(units))


class SpeechCollator(Collator):
    """Gives the audio's `features` (batch, frames, bands), and what other inputs' encoders take.

    `lengths` counts the steps of the first input. The targets are all transcripts' `units` end to
    end, with each one's `unit_counts` and `frames_needed`.

    Args:
        inputs: The model's `SpeechInputs`.
        units: Spell the transcripts, with their method `encode`.
    """

    declined = {"text": ""}

    def __init__(self, inputs: Any, units: Any) -> None:
        self.units, self._first_input = units, inputs.names[0]
        self._has_frames: bool = inputs.has_frames
        self._front_end: Any = inputs.front_end
        self._encoded: Sequence[EncodedInput] = inputs.encoded
        self._augment: SpeechAugment = inputs.augment
        self._talkers: Rows | None = None

    def accepts(self, data: Dataset, rows: Rows) -> np.ndarray:
        return ~data.lacks(self._first_input)[rows]

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        if not self._has_frames:
            return self._encoded[0].lengths(data, rows)
        lengths = data.arrays("audio").lengths[rows]
        return 1 + lengths // self._front_end.hop if self._front_end else lengths

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        batch = {"lengths": torch.from_numpy(self.lengths(data, rows))}
        if self._front_end:
            frames = (self._front_end.compute(data.arrays("audio")[row]) for row in rows)
            tensors = list(map(torch.from_numpy, frames))
            batch["features"] = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
        elif self._has_frames:
            batch["features"] = torch.from_numpy(data.arrays("audio").padded(rows))
        for encoded in self._encoded:
            is_present = ~data.lacks(encoded.name)[rows]
            batch[f"{encoded.name} is present"] = torch.from_numpy(is_present)
            batch |= encoded.collate(data, rows[is_present])
        return batch

    def targets(self, data: Dataset, rows: Rows) -> Batch:
        spelt = [self.units.encode(text) for text in data.values("text", rows)]
        return {
            "units": torch.tensor(list(itertools.chain(*spelt)), dtype=torch.long),
            "unit_counts": torch.tensor([len(units) for units in spelt]),
            "frames_needed": torch.tensor([frames_needed(units) for units in spelt]),
        }

    def begin_training(self, rows: Rows) -> None:
        self._talkers = rows

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        if not (self._augment.changes_samples and self._first_input == "audio"):
            return batch
        values = batch["features" if self._has_frames else "audio"]
        talkers = rows if self._talkers is None else self._talkers
        for place, row in enumerate(rows):
            if (changed := self._in_a_room(data, row, talkers, random)) is not None:
                changed = self._front_end.compute(changed) if self._front_end else changed
                values[place, : len(changed)] = torch.from_numpy(changed)
        return batch

    def _in_a_room(
        self, data: Dataset, row: int, talkers: Rows, random: np.random.Generator
    ) -> np.ndarray | None:
        """A row's samples with reverberation and noise, or None if it has drawn neither."""
        noise, reverb = self._augment.noise, self._augment.reverb
        samples = clean = data.arrays("audio")[row]
        if reverb and random.random() < reverb.probability:
            samples = with_reverberation(samples, reverb.response(data, random))
        if noise and random.random() < noise.probability:
            snr = random.uniform(min(noise.snr), max(noise.snr))
            samples = with_noise(samples, noise.draw(data, row, talkers, random), snr)
        return None if samples is clean else samples
