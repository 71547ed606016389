"""Sequence to sequence, with or without attention.

Without it (Sutskever et al., 2014), the decoder sees only the encoder's final state. With it, the
model is Listen, Attend and Spell (Chan et al., 2016), whose decoder attends to all states.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Fraction
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders.sequences import frame_mask
from mmflow.tasks.speech.ctc import ctc_losses
from mmflow.tasks.speech.encoder_kinds import SpeechEncoderSpec
from mmflow.tasks.speech.encoders import RecurrentEncoder
from mmflow.tasks.speech.listener import Listener
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Prediction
from mmflow.training.trainer import Loss

END = 0  # the start too
_LOCATION_KERNEL = 31


class Memory(NamedTuple):
    """The encoded utterances, which the decoder consults at each step."""

    states: Tensor  # (batch, outputs, width)
    mask: Tensor
    keys: Tensor  # what attention compares its query with, or else the final state


class Seq2Seq(Listener):
    """An encoder, and an LSTM decoder that spells the transcript a unit at a time."""

    class Config(Listener.Config):
        encoder: SpeechEncoderSpec = pydantic.Field({"kind": "pyramid"}, validate_default=True)
        width: PositiveInt = 256  # of the decoder
        layers: PositiveInt = 1
        dropout: Fraction = 0.1
        sampling: Fraction = 0.1  # of the decoder's training inputs, which are its own guesses
        label_smoothing: Fraction = 0.1
        ctc_weight: Fraction = 0  # of a second loss on the encoder, which only speeds training
        beam: PositiveInt = 8
        attention: bool = False
        location: bool = False  # attention also sees where it has been (Chorowski et al., 2015)

        @pydantic.model_validator(mode="after")
        def _location_needs_attention(self) -> Self:
            if self.location and not self.attention:
                raise ValueError("`location` is a kind of attention. Use `model: las`.")
            return self

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.longest_seconds = max(facts.get("longest_seconds", 0), 1)
        self.encoder = RecurrentEncoder(config.encoder, self.bands, config.dropout)
        width, heard = config.width, self.encoder.width
        self.embedding = nn.Embedding(len(self.units), width)
        sizes = [width + heard, *[width] * (config.layers - 1)]
        self.cells = nn.ModuleList(nn.LSTMCell(size, width) for size in sizes)
        self.head = nn.Sequential(
            nn.Linear(width + heard, width),
            nn.Tanh(),
            nn.Dropout(config.dropout),
            nn.Linear(width, len(self.units)),
        )
        self.ctc_head = nn.Linear(heard, len(self.units)) if config.ctc_weight else None
        if config.attention:
            self.phi = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
            self.psi = nn.Sequential(nn.Linear(heard, width), nn.Tanh(), nn.Linear(width, width))
        if config.location:
            self.locate = nn.Linear(2 * _LOCATION_KERNEL, width, bias=False)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = super().survey(config, data, rows)
        if facts["modalities"] == ["audio"] and "bands" in facts:  # only that is cut into pieces
            facts["longest_seconds"] = max(data.values("seconds", rows))
        return facts

    def context(self, query: Tensor, memory: Memory, before: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder is told of the sound, (batch, width), and where it has attended.

        The second is (batch, 2, outputs): at this step, and at all steps so far.
        """
        keys = memory.keys
        if not self.config.attention:
            return keys, before
        if self.config.location:  # a convolution, as a product, which is faster at this size
            around = F.pad(before, [_LOCATION_KERNEL // 2] * 2).unfold(2, _LOCATION_KERNEL, 1)
            keys = (keys + self.locate(10 * around.transpose(1, 2).flatten(2))).tanh()
        # e = <φ(s), ψ(h)>, scaled lest the softmax saturate. The context is a mean of h.
        energies = (keys * self.phi(query)[:, None]).sum(dim=2).float() / keys.shape[2] ** 0.5
        attention = energies.masked_fill(~memory.mask, -torch.inf).softmax(dim=1)
        attended = torch.stack([attention, before[:, 1] + attention], dim=1)
        return (attention[..., None] * memory.states).sum(dim=1), attended

    def listen(self, features: Tensor, lengths: Tensor) -> Memory:
        """Encode (batch, frames, bands) features."""
        states, counts = self.encoder(features, lengths)
        keys = self.psi(states) if self.config.attention else _final(states, counts)
        return Memory(states, frame_mask(counts, states.shape[1]), keys)

    def step(
        self, units: Tensor, state: list[Tensor], memory: Memory
    ) -> tuple[Tensor, list[Tensor]]:
        """The next unit's logits. `state` is what `context` gave, then each layer's two vectors."""
        if not state:
            zeros = memory.states.new_zeros(len(units), self.config.width)
            attended = memory.states.new_zeros(len(units), 2, memory.mask.shape[1])
            attended[..., 0] = 1
            state = [
                _final(memory.states, memory.mask.sum(dim=1)),
                attended,
                *[zeros] * 2 * len(self.cells),
            ]
        x, layers = torch.cat([self.embedding(units), state[0]], dim=1), []
        for cell, hidden, memo in zip(self.cells, state[2::2], state[3::2], strict=True):
            layers += cell(x, (hidden, memo))
            x = layers[-2]
        context, attended = self.context(x, memory, state[1])
        return self.head(torch.cat([x, context], dim=1)).float(), [context, attended, *layers]

    def loss(self, batch: Batch) -> Loss:
        config, counts = self.config, batch["unit_counts"]
        memory = self.listen(*self.augmented(batch)[:2])
        spelt = frame_mask(counts, int(counts.max()) + 1)
        wanted = torch.full_like(spelt, END, dtype=torch.long).masked_scatter(spelt, batch["units"])
        state: list[Tensor] = []
        units, steps = torch.full_like(counts, END), []
        for true in wanted.T:
            logits, state = self.step(units, state, memory)
            steps.append(logits)
            guessed = torch.rand(len(true), device=true.device) < config.sampling * self.training
            noise = -(-torch.rand(logits.shape, device=true.device).log()).log()  # Gumbel's
            units = torch.where(guessed, (logits + noise).argmax(dim=1), true)
        options = {"reduction": "none", "label_smoothing": config.label_smoothing}
        errors = F.cross_entropy(torch.stack(steps, dim=2), wanted, **options)
        loss = (errors * frame_mask(counts + 1, wanted.shape[1])).sum(dim=1).mean()
        if self.ctc_head is None:
            return loss
        outputs = memory.mask.sum(dim=1)
        fits = outputs >= batch["frames_needed"]  # the others are given no units, and no weight
        kept = {"units": wanted[spelt & fits[:, None]], "unit_counts": counts * fits}
        extra = (ctc_losses(self.ctc_head(memory.states), outputs, kept) * fits).mean()
        return {"decoder": (1 - config.ctc_weight) * loss, "ctc": config.ctc_weight * extra}

    def infer(self, batch: Batch) -> list[Prediction]:
        return [self.units.decode(units) for units in self.search(batch)]

    def search(self, batch: Batch) -> list[list[int]]:
        """Beam search. Of the transcripts that end, the best log probability for each unit wins."""
        beam, lengths = self.config.beam, batch["lengths"]
        memory = Memory(
            *(part.repeat_interleave(beam, 0) for part in self.listen(*self.plain(batch)))
        )
        limits = lengths // (8 if self.units.kind == "word" else 3) + 2
        scores = torch.full((len(lengths), beam), -torch.inf, device=lengths.device)
        scores[:, 0], first = 0, torch.arange(len(lengths), device=lengths.device)[:, None] * beam
        spelt, ended = lengths.new_full((scores.numel(), 1), END), torch.zeros_like(lengths)
        state: list[Tensor] = []
        best: list[tuple[float, list[int]]] = [(-np.inf, [])] * len(lengths)
        while scores.isfinite().any():
            logits, state = self.step(spelt[:, -1], state, memory)
            totals = scores[..., None] + logits.log_softmax(dim=1).unflatten(0, scores.shape)
            totals[spelt.shape[1] > limits, :, END + 1 :] = -torch.inf
            scores, places = totals.flatten(1).topk(beam)
            parents, units = (first + places // len(self.units)).flatten(), places % len(self.units)
            spelt = torch.cat([spelt[parents], units.view(-1, 1)], dim=1)
            state, done = [part[parents] for part in state], (units == END) & scores.isfinite()
            for example, rank in done.nonzero().tolist():
                written = spelt[example * beam + rank, 1:-1].tolist()
                best[example] = max(
                    best[example], (float(scores[example, rank]) / (len(written) + 1), written)
                )
            ended += done.sum(dim=1)  # each one that ends narrows the beam
            room = (~done).cumsum(dim=1) <= (beam - ended)[:, None]
            scores = scores.where(room & ~done, -torch.inf)
        return [units for _, units in best]

    @torch.no_grad()
    def attention_map(self, batch: Batch) -> tuple[list[int], np.ndarray]:
        """For one utterance: its units, and (units + 1, outputs) weights."""
        units, memory, rows = self.search(batch)[0], self.listen(*self.plain(batch)), []
        state: list[Tensor] = []
        for unit in [END, *units]:
            _, state = self.step(batch["lengths"].new_tensor([unit]), state, memory)
            rows.append(state[1][:, 0][memory.mask])
        return units, torch.stack(rows).cpu().numpy()


def _final(states: Tensor, counts: Tensor) -> Tensor:
    """One direction ends at the last frame, and the other at the first."""
    return states[:, 0] + states[torch.arange(len(states), device=states.device), counts - 1]
