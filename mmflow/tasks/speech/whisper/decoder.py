"""Whisper's decoder. It runs transformers' layers itself, to weigh the encoder's steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.data.networks.hub_network import whole_model
from mmflow.data.networks.layers import copy_weights
from mmflow.encoders import freeze
from mmflow.encoders.tuning import add_lora, freeze_except

KeysAndValues = tuple[Tensor, Tensor]  # each (batch, heads, steps, size)


@dataclass
class Memory:
    """What each layer attends to.

    Attributes:
        sound: Each layer's keys and values of the encoder's states.
        bias: (batch, 1, 1, steps), which is added to the scores of those.
        text: Those of the tokens so far, which each call of the decoder extends.
    """

    sound: list[KeysAndValues]
    bias: Tensor
    text: dict[int, KeysAndValues] = field(default_factory=dict)

    def take(self, rows: Tensor) -> "Memory":
        """The same for only some rows of the batch."""
        sound = [(keys[rows], values[rows]) for keys, values in self.sound]
        text = {layer: (keys[rows], values[rows]) for layer, (keys, values) in self.text.items()}
        return Memory(sound, self.bias[rows], text)

    def without_text(self) -> "Memory":
        """The same before any token."""
        return Memory(self.sound, self.bias)


class Decoder(nn.Module):
    """Gives the logits of the next token.

    Args:
        config: The model's settings.
        description: The published network's.
        tune: False, "lora", or how many of its top layers learn.
    """

    def __init__(self, config: Any, description: Mapping[str, Any], tune: Any) -> None:
        super().__init__()
        self._source = config.source, config.revision
        self.model: Any = whole_model(*self._source, False, description).get_decoder()
        self._heads: int = description["decoder_attention_heads"]
        layers = list(self.model.layers)
        if tune is False:
            freeze(self.model)
        elif tune == "lora":
            add_lora(self.model, layers, config.rank)
        else:
            freeze_except(self.model, layers[-tune:])

    def fetch_published_weights(self) -> None:
        """Download the weights, and put them in place of its own."""
        copy_weights(whole_model(*self._source, True).get_decoder(), self.model)

    def remember(self, states: Tensor, bias: Tensor) -> Memory:
        """Prepare to attend to the encoder's (batch, steps, width), with a (batch, steps) bias."""
        sound = [self._keys_and_values(layer.encoder_attn, states) for layer in self.model.layers]
        return Memory(sound, bias[:, None, None].to(sound[0][0].dtype))

    def forward(self, tokens: Tensor, memory: Memory, scores: list[Tensor] | None = None) -> Tensor:
        """From (batch, tokens) to (batch, tokens, width).

        Args:
            tokens: All from the start, or else one that follows those in `memory`.
            memory: From `remember`.
            scores: Gets each layer's attention scores on the sound, (batch, heads, tokens, steps).
        """
        model, first = self.model, memory.text[0][0].shape[2] if memory.text else 0
        positions = model.embed_positions.weight[first : first + tokens.shape[1]]
        states = model.embed_tokens(tokens) + positions
        for number, layer in enumerate(model.layers):
            normed = layer.self_attn_layer_norm(states)
            keys, values = self._keys_and_values(layer.self_attn, normed)
            if first:
                earlier_keys, earlier_values = memory.text[number]
                keys = torch.cat([earlier_keys, keys], dim=2)
                values = torch.cat([earlier_values, values], dim=2)
            memory.text[number] = keys, values
            queries = self._by_head(layer.self_attn.q_proj(normed))
            attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=not first)
            states = states + layer.self_attn.out_proj(_joined(attended))

            keys, values = memory.sound[number]
            queries = self._by_head(
                layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(states))
            )
            if scores is not None:
                scores.append((queries @ keys.mT).float() / keys.shape[3] ** 0.5)
            attended = F.scaled_dot_product_attention(queries, keys, values, memory.bias)
            states = states + layer.encoder_attn.out_proj(_joined(attended))

            states = states + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(states))))
        return model.layer_norm(states)

    def logits(self, states: Tensor) -> Tensor:
        """From (rows, width) to float32 (rows, vocabulary)."""
        # With few rows, a CPU takes a third less time for this than for `F.linear`.
        return (self.model.embed_tokens.weight @ states.T).T.float().contiguous()

    def _keys_and_values(self, attention: Any, states: Tensor) -> KeysAndValues:
        # Contiguous, since the search reads them again for every token.
        keys, values = attention.k_proj(states), attention.v_proj(states)
        return self._by_head(keys).contiguous(), self._by_head(values).contiguous()

    def _by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self._heads, -1)).transpose(1, 2)


def _joined(by_head: Tensor) -> Tensor:
    return by_head.transpose(1, 2).flatten(2)
