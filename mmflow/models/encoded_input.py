"""An input that passes an encoder, and comes out as one vector."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.core.code import digest_code
from mmflow.core.devices import has_bfloat16
from mmflow.core.errors import MmflowError
from mmflow.core.hashing import digest
from mmflow.core.machine import library_versions
from mmflow.data.features import AUDIO_FRAMES, is_users_kind, modality_of
from mmflow.data.networks.audio import AudioNetwork
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.encoders import EncoderSettings, Form, InputShape
from mmflow.encoders.sequences import frame_mask, masked_mean
from mmflow.encoders.spec_augment import Augment
from mmflow.models.augmentation import augmentation_for
from mmflow.models.frozen_states import FrozenStates
from mmflow.training.collator import Batch, to_device
from mmflow.training.model import Facts, Run

_FROZEN_BATCH = 16
_SURVEYED = 500  # examples, whose steps give a sequence's mean and deviation
_EMBEDDING = 128  # values for each word, in front of an encoder that has no tokenizer
_SEQUENCES = (*AUDIO_FRAMES, "frame_backbone", "pretrained", "values")


def form_of(name: str, features: Mapping[str, Any], encoder: EncoderSettings) -> Form:
    """Return the form in which an encoder gets an input. Raises if it cannot take that input.

    Args:
        name: The input's name.
        features: The settings of its features.
        encoder: The encoder's.
    """
    forms = forms_of(name, features)
    for form in forms:
        if form in encoder.forms:
            return form
    raise MmflowError(
        f"The encoder {encoder.kind} takes {' or '.join(encoder.forms)} inputs, which the "
        f"{features['kind']} features of {name} are not. Choose another encoder, or other features."
    )


def forms_of(name: str, features: Mapping[str, Any]) -> list[Form]:
    """Return the forms in which an input with these features can reach an encoder."""
    modality, kind = modality_of(name, features), features["kind"]
    forms: list[Form] = []
    if modality == "text" and kind != "one_hot" and not is_users_kind(kind):
        forms = ["text", "sequence"]
    elif is_users_kind(kind) or kind in _SEQUENCES:
        forms = ["sequence"]
    elif modality == "image" and kind in ("pixels", "picture"):
        forms = ["image"]
    elif kind == "frames":
        forms = ["video"]
    elif kind == "waveform":
        forms = ["waveform"]
    return forms


def survey_input(name: str, encoder: EncoderSettings, data: Dataset, rows: Rows) -> Facts:
    """Return the facts that `EncodedInput` needs. Their keys start with the input's name."""
    features, rows = data.features[name], rows[~data.lacks(name)[rows]]
    if not len(rows):
        raise MmflowError(f"No training example has {name}. Leave it out of `modalities`.")
    form, facts = form_of(name, features, encoder), Facts()
    size = 0
    if form in ("image", "video"):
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
    return facts | {f"{name}.shape": [form, size], f"{name}.modality": modality_of(name, features)}


class EncodedInput(nn.Module):
    """Collates one input, and encodes it.

    Args:
        name: The input's name.
        settings: Its encoder's.
        facts: The model's, with those of `survey_input`.
        pooled: Whether the encoder's outputs are averaged into one step.
        augment: The settings of its augmentation, if it has any.
        masks: SpecAugment for a pretrained encoder, on the state below its tuned layers.
    """

    def __init__(
        self,
        name: str,
        settings: EncoderSettings,
        facts: Facts,
        pooled: bool = True,
        augment: Mapping[str, Any] | None = None,
        masks: Augment | None = None,
    ) -> None:
        super().__init__()
        self.name, self._facts, self._pooled = name, facts, pooled
        form, size = facts[f"{name}.shape"]
        self.shape = InputShape(form, size, description=facts.get(f"{name}.description"))
        self._words: Any = facts.get(f"{name}.words")
        if self._words is not None:  # 0 is the padding, and a word that training has not met
            self.embedding = nn.Embedding(len(self._words) + 1, _EMBEDDING, padding_idx=0)
        self.encoder: Any = settings.build(self.shape)
        self._masks = masks and _masks_for(getattr(self.encoder, "network", None), masks)
        self._augmentation: Any = None
        if augment is not None:
            kind: Any = augmentation_for(self.shape.form, facts[f"{name}.modality"])
            self._augmentation = kind.model_validate(augment)
        self._frozen: Any = None
        self._frozen_for: Any = None  # the manifest of the dataset whose states those are

    def cache_frozen_work(self, data: Dataset, run: Run, mixed_precision: bool) -> None:
        """Run the encoder's frozen layers on the whole dataset, unless another fit has done so."""
        encoder = self.encoder
        if not (run.states and getattr(encoder, "has_frozen_states", False)) or self._augmentation:
            return
        in_bfloat16 = mixed_precision and has_bfloat16(run.device)
        key = digest(
            self.name,
            encoder.config.identity(),
            self._pooled,
            in_bfloat16,
            digest_code(__name__, encoder.config.reference),
            library_versions(["timm", "torch", "transformers"]),
        )
        rows = np.flatnonzero(~data.lacks(self.name))
        rows = rows[np.argsort(self.lengths(data, rows), kind="stable")]
        compute = partial(self._frozen_states, data, run.device, in_bfloat16)
        self._frozen = FrozenStates(run.states / key, rows, compute, run.announce)
        self._frozen_for = data.manifest

    def lengths(self, data: Dataset, rows: Rows) -> np.ndarray:
        """(rows,), the number of steps in each, or 1 where it has none."""
        if self.shape.form == "text" and len(rows):
            return np.array([len(ids) for ids in self._arrays(data, rows)])
        view, modality = data.input(self.name), modality_of(self.name, data.features[self.name])
        if f"{modality}_shape" in view.table.column_names:
            vectors = data.vectors(self.name, rows)
            return np.array([0 if each is None else len(np.atleast_2d(each)) for each in vectors])
        column = "terms" if _has_words(data, self.name) else modality
        if column in view.table.column_names:
            return view.arrays(column).lengths[rows]
        return np.ones(len(rows))

    def collate(self, data: Dataset, rows: Rows) -> Batch:
        """Return the padded values and the lengths of some rows, all of which have the input."""
        if not len(rows):
            return {}
        if data.manifest is not self._frozen_for:
            return self._padded(self.name, self._arrays(data, rows))
        batch = self._padded(f"{self.name} frozen", [self._frozen[row] for row in rows])
        if self.shape.form == "image" and not self.encoder.is_frozen:
            batch |= self._padded(self.name, self._arrays(data, rows))
        return batch

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Encode the input, given what `collate` gave and `NAME is present`.

        Returns:
            (batch, steps, width), and (batch,) lengths. A row that lacks the input has zeros, and
            the length 0.
        """
        is_present = batch[f"{self.name} is present"]
        count, device = len(is_present), is_present.device
        lengths = torch.zeros(count, dtype=torch.long, device=device)
        if self.name not in batch and f"{self.name} frozen" not in batch:
            return torch.zeros(count, 1, self.encoder.width, device=device), lengths
        states, own_lengths = self._encode(batch)
        if self.shape.form == "image":
            states = states.flatten(1, 2)
            own_lengths = torch.full_like(own_lengths, states.shape[1])
        if self._pooled:
            states = masked_mean(states, own_lengths)[:, None]
            own_lengths = torch.ones_like(own_lengths)
        if len(states) == count:
            return states.float(), own_lengths
        every_row = torch.zeros(count, *states.shape[1:], device=device)
        return (
            every_row.masked_scatter(is_present[:, None, None], states.float()),
            lengths.masked_scatter(is_present, own_lengths),
        )

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        name, encoder = self.name, self.encoder
        if f"{name} frozen" in batch:
            states, lengths = batch[f"{name} frozen"].float(), batch[f"{name} frozen lengths"]
            return self._from_frozen(states, lengths, batch.get(name))
        values, lengths = batch[name], batch[f"{name} lengths"]
        if self._augmentation and self.training:
            with torch.autocast(values.device.type, enabled=False):
                values, lengths = self._augmentation.apply(values, lengths)
        if self._masks and self.training:
            states = encoder.frozen_states(values, lengths)
            return self._from_frozen(states, encoder.output_lengths(lengths))
        if self.shape.form == "image":
            return encoder(values), lengths
        if self._words is not None:
            values = self.embedding(values) * frame_mask(lengths, values.shape[1])[..., None]
        return encoder(values, lengths), encoder.output_lengths(lengths)

    def _from_frozen(
        self, states: Tensor, lengths: Tensor, pixels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if self._masks and self.training:
            states = self._masks.mask(states.flatten(2), lengths).view(states.shape)
        return self.encoder.from_frozen(states, lengths, pixels), lengths

    @torch.no_grad()
    def _frozen_states(
        self, data: Dataset, device: torch.device, in_bfloat16: bool, rows: Rows
    ) -> list[np.ndarray]:
        encoder, form, arrays = self.encoder.eval(), self.shape.form, []
        is_pooled = self._pooled and encoder.is_frozen
        # Texts are short, and some of their models have values that float16 cannot hold.
        kind = torch.float32 if is_pooled or form == "text" else torch.float16
        for start in range(0, len(rows), _FROZEN_BATCH):
            some = self._arrays(data, rows[start : start + _FROZEN_BATCH])
            values, lengths = to_device(self._padded(self.name, some), device).values()
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                states = encoder.frozen_states(values, lengths).float()
            for state, steps in zip(states, encoder.output_lengths(lengths).tolist(), strict=True):
                state = state if form == "image" else state[:steps]
                if is_pooled:
                    state = state.mean(dim=(0, 1) if form == "image" else 0, keepdim=True)
                arrays.append(state.to("cpu", kind).numpy())
        return arrays

    @staticmethod
    def _padded(key: str, arrays: list[np.ndarray]) -> Batch:
        tensors = [torch.tensor(array) for array in arrays]
        return {
            key: nn.utils.rnn.pad_sequence(tensors, batch_first=True),
            f"{key} lengths": torch.tensor([len(tensor) for tensor in tensors]),
        }

    def _arrays(self, data: Dataset, rows: Rows) -> list[np.ndarray]:
        # A question is a row's own text, and has no features.
        view = data.input(self.name) if self.name in data.features else data
        if (form := self.shape.form) == "text":
            return self.encoder.tokenize([text or "" for text in view.values("text", rows)])
        if form == "waveform":
            return [view.arrays("audio")[row] for row in rows]
        if form == "image":
            pixels = view.arrays("picture" if "picture" in view.table.column_names else "image")
            return [pixels[row].reshape(-1, self.shape.size, 3) for row in rows]
        if form == "video":
            size = self.shape.size
            return [view.arrays("video")[row].reshape(-1, size, size, 3) for row in rows]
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


def _masks_for(network: Any, masks: Augment) -> Augment | None:
    """Only a published network of sounds has its states masked."""
    if not (isinstance(network, AudioNetwork) and network.can_resume):
        return None
    return masks if network.can_lose_channels else masks.model_copy(update={"frequency_masks": 0})


def _has_words(data: Dataset, name: str) -> bool:
    """An input that is named after its modality also sees the columns of a text beside it."""
    is_text = modality_of(name, data.features[name]) == "text"
    return is_text and "terms" in data.input(name).table.column_names


def _numbers(data: Dataset, name: str, rows: Rows) -> list[np.ndarray]:
    """Each row's (steps, values) as float32, with NaN for a gap. A lone vector is one step."""
    view, modality = data.input(name), modality_of(name, data.features[name])
    if f"{modality}_shape" in view.table.column_names:
        vectors: Any = data.vectors(name, rows)
        return [np.atleast_2d(vector) for vector in vectors]
    arrays = view.arrays(modality)
    return [arrays[row].reshape(arrays.lengths[row], -1).astype(np.float32) for row in rows]
