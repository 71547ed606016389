"""What a frozen model from the Hugging Face hub makes of a text or a sound: `kind: pretrained`.

An example's features never depend on its neighbours. A sound is encoded alone, and texts in batches
whose shape follows from their own length.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pydantic

from mmflow.core.hub import HubModel
from mmflow.data.audio import load_audio
from mmflow.data.example import Example
from mmflow.data.features import Record, VectorFeature
from mmflow.data.features.pretrained import PretrainedFeature

if TYPE_CHECKING:
    from torch import Tensor

Pooling = Literal["mean", "mean_std", "embedding", "none"]

_WINDOW_SECONDS = 30  # of a long recording, since attention costs the square of its length
_TOKEN_STEP = 4  # texts are padded to a multiple of this
_BATCH_TOKENS = {"cpu": 512, "cuda": 4_096}


class Embedding(VectorFeature, PretrainedFeature, HubModel):
    """The states of some layers side by side: pooled into one vector, or one for each step."""

    layers: list[int] | Literal["all"] | None = None  # from 1, or from -1; by default the last
    pooling: Pooling | None = None  # by default, as suits the modality and the model

    libraries: ClassVar[tuple[str, ...]] = ("torch", "transformers")

    @pydantic.field_validator("layers", mode="before")
    @classmethod
    def _one_is_a_list(cls, layers: Any) -> Any:
        return [layers] if isinstance(layers, int) else layers

    @pydantic.model_validator(mode="after")
    def _embedding_has_no_layers(self) -> Any:
        if self.pooling == "embedding" and self.layers:
            raise ValueError("`pooling: embedding` is the model's own output. Take `layers` out.")
        return self

    def frozen(self, build: Callable[..., Any]) -> Any:
        """Return the network that `build` gives, ready to run. Each process loads it only once."""
        return _frozen(build, self.source, self.revision, self.precision)

    def numbers(self, layers: int) -> list[int]:
        """Return the chosen states of a network with so many layers."""
        from mmflow.data.networks.hub_network import state_numbers

        return state_numbers(self.layers, layers, self.name)


@functools.cache
def _frozen(build: Callable[..., Any], source: str, revision: str | None, precision: str) -> Any:
    import torch

    from mmflow.core.devices import pick_device, runs_in_bfloat16

    network = build(source, revision).requires_grad_(False).eval().to(pick_device())
    if runs_in_bfloat16(precision):
        for part in network.children():  # and not what only preprocesses the input
            if list(part.parameters()):
                part.to(torch.bfloat16)
    return network


def pooled(states: Sequence["Tensor"], pooling: str) -> "Tensor":
    """Join the states of one example, each (steps, width), and pool them over the steps."""
    import torch

    steps = torch.cat([state.float() for state in states], dim=1)
    if pooling == "none":
        return steps
    mean = steps.mean(dim=0)
    if pooling == "mean_std":
        return torch.cat([mean, (steps - mean).square().mean(dim=0).sqrt()])
    return mean


class TextEmbedding(Embedding):
    """By default the mean over the tokens, or the embedding of a model such as CLIP."""

    name: str = "sentence-transformers/all-MiniLM-L6-v2"

    least_work = 24 << 10
    finished_together = 2_048

    def extract(self, example: Example) -> Record:
        return {"text_values": example.text or ""}  # until `finish`

    def finish(self, records: list[Record]) -> None:
        texts = [record["text_values"] for record in records]
        for record, values in zip(records, self.encode(texts), strict=True):
            record |= self.record_of(values)

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return each text's features."""
        from mmflow.data.networks.text import TextNetwork

        network, distinct = self.frozen(TextNetwork), list(dict.fromkeys(texts))
        by_length = defaultdict(list)
        for text, ids in zip(distinct, network.tokenize(distinct), strict=True):
            by_length[_padded_length(len(ids))].append((text, ids))
        found: dict[str, np.ndarray] = {}
        for length, pairs in by_length.items():
            size = max(1, _BATCH_TOKENS[network.model.device.type] // length)
            for start in range(0, len(pairs), size):
                some_texts, some_ids = zip(*pairs[start : start + size], strict=True)
                features = self._encode_batch(network, some_ids, (size, length))
                found |= dict(zip(some_texts, features, strict=False))
        return [found[text] for text in texts]

    def _encode_batch(
        self, network: Any, token_ids: Sequence[np.ndarray], shape: tuple[int, int]
    ) -> Any:
        import torch

        padded, counts = np.zeros(shape, np.int64), np.ones(shape[0], np.int64)
        for row, ids in enumerate(token_ids):
            padded[row, : len(ids)], counts[row] = ids, len(ids)
        values, lengths = (torch.tensor(a, device=network.model.device) for a in (padded, counts))
        found = self.of_tokens(network, values, lengths, counts[: len(token_ids)].tolist())
        return [features.cpu().numpy() for features in found]

    def of_tokens(
        self, network: Any, values: "Tensor", lengths: "Tensor", counts: Sequence[int]
    ) -> list["Tensor"]:
        """Return the features of (batch, tokens). `counts` has the lengths of the real rows."""
        pooling = self.pooling or ("embedding" if network.is_pair and not self.layers else "mean")
        if pooling == "embedding":
            return list(network.embed(values, lengths).float())
        states = network.states(values, lengths, self.numbers(len(network.stack)))
        return [
            pooled([state[row, :count] for state in states], pooling)
            for row, count in enumerate(counts)
        ]


def _padded_length(tokens: int) -> int:
    """Long texts get coarser steps, so that few batches are left half empty."""
    step = max(_TOKEN_STEP, 2 ** (tokens.bit_length() - 3))
    return -(-tokens // step) * step


class AudioEmbedding(Embedding):
    """By default the mean and the deviation over time, of every layer.

    How something is said shows in the middle layers, and what is said in the last.
    """

    name: str = "openai/whisper-base"
    layers: list[int] | Literal["all"] | None = "all"
    pooling: Literal["mean", "mean_std", "none"] = "mean_std"
    max_seconds: pydantic.PositiveFloat = 600

    least_work = 256 << 10
    libraries = (*Embedding.libraries, "av", "soundfile", "soxr")

    def compute(self, example: Example) -> np.ndarray:
        import torch

        from mmflow.data.networks.audio import audio_network

        network = self.frozen(audio_network)
        rate = network.sample_rate
        samples, _ = load_audio(
            example.media["audio"], rate, self.max_seconds, example.span, example.channel
        )
        windows = torch.tensor(samples, device=network.model.device).split(_WINDOW_SECONDS * rate)
        return self.of_windows(network, windows).cpu().numpy()

    def of_windows(self, network: Any, windows: Sequence["Tensor"]) -> "Tensor":
        """Return the features of a recording, given its windows, each of shape (samples,)."""
        import torch

        numbers = self.numbers(len(network.stack))
        by_window = [
            network.states(
                window[None], torch.full((1,), window.shape[0], device=window.device), numbers
            )
            for window in windows
        ]
        states = [torch.cat(parts, dim=1)[0] for parts in zip(*by_window, strict=True)]
        return pooled(states, self.pooling)
