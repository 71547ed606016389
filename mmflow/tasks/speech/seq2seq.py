"""Sequence to sequence (Sutskever et al., 2014): the decoder sees only a final state."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.settings import Share
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.ctc import ctc_losses
from mmflow.tasks.speech.encoders import Encoder, EncoderShape, Pyramid
from mmflow.tasks.speech.listener import Listener, frame_mask
from mmflow.training.model import Facts, Prediction
from mmflow.training.neural import Batch

END = 0  # the start too


class Memory(NamedTuple):
    states: Tensor  # (batch, outputs, width)
    mask: Tensor
    keys: Tensor  # what `remember` works out once for each utterance


class Seq2Seq(Listener):
    class Config(Listener.Config):
        encoder: EncoderShape = Pyramid()
        width: PositiveInt = 256  # of the decoder
        layers: PositiveInt = 1
        dropout: Share = 0.1
        sampling: Share = 0.1  # of the decoder's training inputs, which are its own guesses
        label_smoothing: Share = 0.1
        ctc_weight: Share = 0  # of a second loss on the encoder, which only speeds training
        beam: PositiveInt = 8

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.longest_seconds = max(facts["longest_seconds"], 1)
        self.encoder = Encoder(config.encoder, self.bands, config.dropout)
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

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        longest = {"longest_seconds": max(data.values("seconds", rows))}
        return super().survey(config, data, rows) | longest

    def remember(self, states: Tensor, counts: Tensor) -> Tensor:
        return _final(states, counts)

    def context(self, query: Tensor, memory: Memory, before: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder is told of the sound, (batch, width), and where it has attended.

        The second is (batch, 2, outputs): at this step, and at all steps so far.
        """
        return memory.keys, before

    def listen(self, features: Tensor, lengths: Tensor) -> Memory:
        states, counts = self.encoder(features, lengths)
        return Memory(states, frame_mask(counts, states.shape[1]), self.remember(states, counts))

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

    def loss(self, batch: Batch) -> Tensor:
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
        return torch.lerp(loss, extra, config.ctc_weight)

    def infer(self, batch: Batch) -> list[Prediction]:
        return [self.units.decode(units) for units in self.search(batch)]

    def search(self, batch: Batch) -> list[list[int]]:
        """Beam search. Of the transcripts that end, the best log chance for each unit wins."""
        beam, lengths = self.config.beam, batch["lengths"]
        memory = Memory(
            *(own.repeat_interleave(beam, 0) for own in self.listen(*self.plain(batch)))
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
            state, done = [own[parents] for own in state], (units == END) & scores.isfinite()
            for example, rank in done.nonzero().tolist():
                own = spelt[example * beam + rank, 1:-1].tolist()
                best[example] = max(
                    best[example], (float(scores[example, rank]) / (len(own) + 1), own)
                )
            ended += done.sum(dim=1)  # each one that ends narrows the beam
            room = (~done).cumsum(dim=1) <= (beam - ended)[:, None]
            scores = scores.where(room & ~done, -torch.inf)
        return [units for _, units in best]


def _final(states: Tensor, counts: Tensor) -> Tensor:
    """One direction ends at the last frame, and the other at the first."""
    return states[:, 0] + states[torch.arange(len(states), device=states.device), counts - 1]
