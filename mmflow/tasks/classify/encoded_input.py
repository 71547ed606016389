"""An input that passes an encoder, and comes out as one vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.features import AUDIO_FRAMES, is_users_kind, modality_of
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders import EncoderSettings, Form, InputShape
from mmflow.encoders.sequences import frame_mask, masked_mean
from mmflow.training.collator import Batch
from mmflow.training.model import Facts

_SURVEYED = 500  # examples, whose steps give a sequence's mean and deviation
_EMBEDDING = 128  # values for each word, in front of an encoder that has no tokenizer
_SEQUENCES = (*AUDIO_FRAMES, "frame_backbone", "values")


def form_of(name: str, features: Mapping[str, Any], encoder: EncoderSettings) -> Form:
    """Return the form in which an encoder gets an input. Raises if it cannot take that input.

    Args:
        name: The input's name.
        features: The settings of its features.
        encoder: The encoder's.
    """
    modality, kind = modality_of(name, features), features["kind"]
    forms: list[Form] = []
    if is_users_kind(kind) or kind in _SEQUENCES:
        forms = ["sequence"]
    elif modality == "text" and kind != "one_hot":
        forms = ["text", "sequence"]
    elif modality == "image" and kind in ("pixels", "picture"):
        forms = ["image"]
    elif kind == "waveform":
        forms = ["waveform"]
    for form in forms:
        if form in encoder.forms:
            return form
    raise MmflowError(
        f"The encoder {encoder.kind} takes {' or '.join(encoder.forms)} inputs, which the {kind} "
        f"features of {name} are not. Choose another encoder, or other features."
    )


def survey_input(name: str, encoder: EncoderSettings, data: Dataset, rows: Rows) -> Facts:
    """Return the facts that `EncodedInput` needs. Their keys start with the input's name."""
    features, rows = data.features[name], rows[~data.lacks(name)[rows]]
    if not len(rows):
        raise MmflowError(f"No training example has {name}. Leave it out of `modalities`.")
    form, facts = form_of(name, features, encoder), Facts()
    size = 0
    if form == "image":
        size = int(np.ravel(features["size"])[0])
    elif form == "waveform":
        size = features["sample_rate"]
    elif form == "sequence" and _has_words(data, name):
        facts[f"{name}.words"] = np.unique(data.input(name).arrays("terms").joined(rows))
        size = _EMBEDDING
    elif form == "sequence":
        steps = np.concatenate(_numbers(data, name, rows[evenly_spaced(len(rows), _SURVEYED)]))
        known = np.ma.masked_invalid(steps)
        mean, deviation = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        facts[f"{name}.mean"] = mean.astype(np.float32)
        facts[f"{name}.scale"] = np.where(deviation > 1e-6, deviation, 1).astype(np.float32)
        size = steps.shape[1]
    return facts | {f"{name}.shape": [form, size]}


class EncodedInput(nn.Module):
    """Collates one input, encodes it, and averages the outputs. A row that lacks it gives zeros.

    Args:
        name: The input's name.
        settings: Its encoder's.
        facts: The model's, with those of `survey_input`.
    """

    def __init__(self, name: str, settings: EncoderSettings, facts: Facts) -> None:
        super().__init__()
        self.name, self._facts = name, facts
        self.shape = InputShape(*facts[f"{name}.shape"])
        self._words: Any = facts.get(f"{name}.words")
        if self._words is not None:  # 0 is the padding, and a word that training has not met
            self.embedding = nn.Embedding(len(self._words) + 1, _EMBEDDING, padding_idx=0)
        self.encoder: Any = settings.build(self.shape)

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), which grow with the work that each row makes."""
        view, modality = data.input(self.name), modality_of(self.name, data.features[self.name])
        for column in "terms", f"{modality}_values", modality:
            if column in view.table.column_names:
                return view.arrays(column).lengths[rows]
        return np.ones(len(rows))

    def collate(self, data: Dataset, rows: Rows) -> Batch:
        """Return the padded values and the lengths of the rows that have the input."""
        is_present = ~data.lacks(self.name)[rows]
        batch = {f"{self.name} is present": torch.from_numpy(is_present)}
        if is_present.any():
            tensors = [torch.tensor(array) for array in self._arrays(data, rows[is_present])]
            batch[self.name] = nn.utils.rnn.pad_sequence(tensors, batch_first=True)
            batch[f"{self.name} lengths"] = torch.tensor([len(tensor) for tensor in tensors])
        return batch

    def forward(self, batch: Batch) -> Tensor:
        """Return (batch, width), from what `collate` gave."""
        is_present = batch[f"{self.name} is present"]
        vectors = torch.zeros(len(is_present), self.encoder.width, device=is_present.device)
        if self.name not in batch:
            return vectors
        values, lengths = batch[self.name], batch[f"{self.name} lengths"]
        if self.shape.form == "image":
            pooled = self.encoder(values).float().mean(dim=(1, 2))
        else:
            if self._words is not None:
                values = self.embedding(values) * frame_mask(lengths, values.shape[1])[..., None]
            pooled = masked_mean(
                self.encoder(values, lengths), self.encoder.output_lengths(lengths)
            )
        return vectors.masked_scatter(is_present[:, None], pooled)

    def _arrays(self, data: Dataset, rows: Rows) -> list[np.ndarray]:
        view, form = data.input(self.name), self.shape.form
        if form == "text":
            return self.encoder.tokenize([text or "" for text in view.values("text", rows)])
        if form == "waveform":
            return [view.arrays("audio")[row] for row in rows]
        if form == "image":
            pixels = view.arrays("picture" if "picture" in view.table.column_names else "image")
            return [pixels[row].reshape(-1, self.shape.size, 3) for row in rows]
        if self._words is not None:
            return [self._word_numbers(view.arrays("terms")[row]) for row in rows]
        mean, scale = self._facts[f"{self.name}.mean"], self._facts[f"{self.name}.scale"]
        sequences = _numbers(data, self.name, rows)
        if any(steps.shape[1] != len(mean) for steps in sequences):
            raise MmflowError(f"The model takes {len(mean)} values in each step of {self.name}.")
        return [np.nan_to_num((steps - mean) / scale) for steps in sequences]

    def _word_numbers(self, terms: np.ndarray) -> np.ndarray:
        if not (len(terms) and len(self._words)):
            return np.zeros(1, np.int64)
        places = np.searchsorted(self._words, terms).clip(max=len(self._words) - 1)
        return np.where(self._words[places] == terms, places + 1, 0)


def _has_words(data: Dataset, name: str) -> bool:
    return "terms" in data.input(name).table.column_names


def _numbers(data: Dataset, name: str, rows: Rows) -> list[np.ndarray]:
    """Each row's (steps, values) as float32, with NaN for a gap. A lone vector is one step."""
    view, modality = data.input(name), modality_of(name, data.features[name])
    if f"{modality}_shape" in view.table.column_names:
        vectors: Any = data.vectors(name, rows)
        return [np.atleast_2d(vector) for vector in vectors]
    arrays = view.arrays(modality)
    return [arrays[row].reshape(arrays.lengths[row], -1).astype(np.float32) for row in rows]
