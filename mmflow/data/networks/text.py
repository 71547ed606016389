"""A transformers encoder of texts, with its tokenizer."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmflow.data.networks.hub_network import HubNetwork
from mmflow.data.networks.padding import frame_mask

_MOST_TOKENS = 512
_TOKENIZING = threading.Lock()  # a tokenizer serves one thread at a time


class TextNetwork(HubNetwork):
    """Takes (batch, tokens), from `tokenize`."""

    takes = "texts"
    main_inputs = ("input_ids",)
    half_of_pair = ("text_model", "text_projection")

    def __init__(self, name: str, revision: str | None, pretrained: bool = True) -> None:
        super().__init__(name, revision, pretrained)
        self._tokenizer = self.load("AutoTokenizer")
        positions = getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS)
        self._longest = min(self._tokenizer.model_max_length, positions, _MOST_TOKENS)
        # SigLIP has learned from texts of one length with no mask, and reads its last position.
        self._fills_up = self.model.config.model_type.startswith("siglip")

    def tokenize(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return each text's token ids, cut off at the most that the model takes.

        A text that is all in capitals, as transcripts often are, is put in lower case. A model
        that tells cases apart would otherwise see only fragments of its words.
        """
        texts = [text.lower() if text.isupper() else text for text in texts]
        padding = "max_length" if self._fills_up else False
        with _TOKENIZING:
            encoded = self._tokenizer(
                texts, truncation=True, max_length=self._longest, padding=padding
            )
        return [np.array(ids or [0], np.int64) for ids in encoded["input_ids"]]

    def token_names(self, text: str) -> list[str]:
        """Return each of a text's tokens as text."""
        (ids,) = self.tokenize([text])
        return [self._tokenizer.decode(token).strip() for token in ids.tolist()]

    def forward(self, values: Tensor, lengths: Any) -> Tensor:
        return self._run(values, lengths).last_hidden_state

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        any_ids = torch.zeros(state.shape[:2], dtype=torch.long, device=state.device)
        return self.stack.states(lambda: self(any_ids, lengths), numbers, (start, state))

    def embed(self, values: Tensor, lengths: Any) -> Tensor:
        """Return (batch, size): the one vector that the model was trained to give for an input."""
        output = self._run(values, lengths)
        if self.is_pair:
            return self.projection(output.pooler_output)
        return output.last_hidden_state[:, 0]

    def _run(self, ids: Tensor, lengths: Tensor) -> Any:
        return self.model(input_ids=ids, attention_mask=frame_mask(lengths, ids.shape[1]).long())
