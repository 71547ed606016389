"""Encoding a question: its words or a pretrained model's tokens, and an LSTM over them."""

from typing import Any

import pydantic
import torch
import torch.nn.functional as F
from torch import nn

from mmflow.core.settings import Settings
from mmflow.data.networks.padding import frame_mask
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import EncoderSpec
from mmflow.models.encoded_input import EncodedInput
from mmflow.tasks.vqa.encoders import Words, last_states, remember
from mmflow.tasks.vqa.questions import vocabulary_in
from mmflow.tasks.vqa.wording import PADDING, UNKNOWN, Vocabulary
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Run


class TextSettings(Settings):
    """The key of a model that can read its question with a pretrained encoder."""

    text_encoder: EncoderSpec | None = None  # in place of word embeddings that start at random

    @pydantic.field_validator("text_encoder")
    @classmethod
    def _takes_text(cls, encoder: Any) -> Any:
        if encoder and "text" not in encoder.forms:
            raise ValueError(f"the encoder {encoder.kind} takes no text. Name another.")
        return encoder


class TextEncoder(nn.Module):
    """Its LSTM runs forwards, so that padding never reaches a word's state.

    Args:
        config: The model's settings, with its `width`, `dropout` and `text_encoder`.
        facts: The model's.
        recurrent: Whether it has the LSTM.

    Attributes:
        vocabulary: Cuts a question into the words that it has states for.
        names_words: False if the encoder cannot say what its tokens are.
    """

    def __init__(self, config: Any, facts: Facts, recurrent: bool = True) -> None:
        super().__init__()
        self._precision, width = config.train.precision, config.width
        self.vocabulary, self.names_words = vocabulary_in(facts), True
        self.pretrained: EncodedInput | None = None
        if config.text_encoder:
            shape = {"text.shape": ["text", 0]}
            self.pretrained = EncodedInput("text", config.text_encoder, shape, pooled=False)
            encoder = self.pretrained.encoder
            self.project = nn.Sequential(
                nn.Dropout(config.dropout), nn.Linear(encoder.width, width)
            )
            self.names_words = hasattr(encoder, "token_names")
            if self.names_words:
                self.vocabulary = _Tokens(encoder)
        else:
            self.embedding = nn.Embedding(len(self.vocabulary), width, PADDING)
            nn.init.zeros_(self.embedding.weight[UNKNOWN])  # training never meets it
        self.lstm = nn.LSTM(width, width, batch_first=True) if recurrent else None
        if self.lstm:
            remember(self.lstm)

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        """Run a pretrained encoder's frozen layers on all questions, once for all fits."""
        if self.pretrained:
            self.pretrained.cache_frozen_work(data, run, self._precision == "auto")

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """Return what `forward` needs for these questions."""
        if not self.pretrained:
            return self.vocabulary.inputs(data, rows)
        is_present = torch.ones(len(rows), dtype=torch.bool)
        return self.pretrained.collate(data, rows) | {"text is present": is_present}

    def forward(self, batch: Batch) -> Words:
        if self.pretrained:
            tokens, lengths = self.pretrained(batch)
            mask = frame_mask(lengths, tokens.shape[1])
            embedded = self.project(F.layer_norm(tokens, tokens.shape[2:])) * mask[..., None]
        else:
            embedded, mask = self.embedding(batch["words"]), batch["words"] != PADDING
        states = self.lstm(embedded)[0] if self.lstm else embedded
        states = F.rms_norm(states.float(), states.shape[2:], eps=1e-6)  # or products start tiny
        return Words(embedded, states, mask, last_states(states, mask))


class _Tokens(Vocabulary):
    """A pretrained encoder's tokens, with which it can write any word."""

    def __init__(self, encoder: Any) -> None:
        super().__init__([])
        self._encoder = encoder

    def words_of(self, question: str) -> list[str]:
        return self._encoder.token_names(question)

    def unknown(self, question: str) -> list[str]:
        return []
