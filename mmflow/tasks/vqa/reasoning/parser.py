"""The one network from a question to a program: an attentional seq2seq, and its REINFORCE."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.data.clevr.grammar import END, Grammar
from mmflow.tasks.vqa.encoders import last_states, remember
from mmflow.tasks.vqa.layers import masked_softmax
from mmflow.tasks.vqa.reasoning.constraints import WellTyped
from mmflow.tasks.vqa.wording import PADDING, UNKNOWN


class Parsed(NamedTuple):
    """Each question's programs are side by side: there are questions x samples of them."""

    tokens: np.ndarray  # (programs, longest)
    log_probability: Tensor  # (programs,)
    entropy: Tensor  # (programs,), summed over the steps
    attention: Tensor  # (programs, longest, words)
    hidden: Tensor  # (programs, longest, width): the decoder's state at each token
    states: Tensor  # (questions, words, width): the encoder's


class Parser(nn.Module):
    """A sequence-to-sequence model with attention, from a question's words to a program."""

    def __init__(self, grammar: Grammar, words: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width, PADDING)
        nn.init.zeros_(self.embedding.weight[UNKNOWN])
        self.onward, self.backward = (nn.LSTM(width, width // 2, batch_first=True) for _ in "ab")
        remember(self.onward)
        remember(self.backward)
        self.previous = nn.Embedding(len(grammar.names) + 1, width)
        self.wanted = nn.Embedding(len(grammar.types) + 2, width)
        self.cell = nn.LSTMCell(2 * width, width)
        self.query = nn.Linear(width, width + 1)
        self.mix = nn.Linear(2 * width, width)
        # A word also votes for tokens by itself, which few examples suffice to learn.
        self.output = nn.Linear(2 * width, len(grammar.names))
        self.dropout = nn.Dropout(dropout)

    def encode(self, embedded: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each question is reversed within its own length, so that padding changes nothing."""
        places = torch.arange(mask.shape[1], device=mask.device)
        reverse = ((mask.sum(1, keepdim=True) - 1 - places) % len(places))[..., None]
        onward = self.onward(embedded)[0]
        backward = self.backward(embedded.take_along_dim(reverse, 1))[0].take_along_dim(reverse, 1)
        summary = torch.cat([last_states(onward, mask), backward[:, 0]], 1)
        return self.dropout(torch.cat([onward, backward], 2)), summary

    def forward(self, words: Tensor, writing: WellTyped, given: np.ndarray | None = None) -> Parsed:
        """With `given`, it follows the rows that hold a program and samples the others.

        Without, it takes the likeliest token at each step.
        """
        count, device = len(writing.rows), words.device
        embedded, mask = self.dropout(self.embedding(words)), words != PADDING
        states, summary = self.encode(embedded, mask)
        values = torch.cat([states, embedded.to(states.dtype)], 2)
        hidden = context = summary.repeat_interleave(count // len(words), 0)
        memory, covered = torch.zeros_like(hidden), hidden.new_zeros(())
        tokens = np.full(count, END)
        steps: list[tuple[np.ndarray, Tensor, Tensor, Tensor]] = []
        while writing.depth.any():
            before, wanted = torch.from_numpy(np.stack([tokens, writing.wanted()]) + 1).to(device)
            inputs = torch.cat([self.previous(before) + self.wanted(wanted), context], 1)
            hidden, memory = self.cell(self.dropout(inputs), (hidden, memory))
            query = self.query(hidden).view(len(words), -1, hidden.shape[1] + 1)
            # Words that it has attended to before can be held against.
            scores = query[..., 1:] @ states.mT - (query[..., :1] + 1) * covered
            attention = masked_softmax(scores, mask[:, None], 2)
            covered = covered + attention
            context, attended = (attention.to(values.dtype) @ values).flatten(0, 1).chunk(2, 1)
            if (focus := writing.focus()) is not None:
                questions = np.arange(count) // (count // len(words))
                context = (
                    context + states[*torch.from_numpy(np.stack([questions, focus])).to(device)]
                )
            mixed = self.dropout(self.mix(torch.cat([hidden, context], 1)).tanh())
            logits = self.output(torch.cat([mixed, attended], 1)).float()
            allowed = torch.from_numpy(writing.allowed()).to(device)
            log_probabilities = logits.masked_fill(~allowed, -1e4).log_softmax(1)
            tokens = _choose(log_probabilities.detach(), given, len(steps))
            steps.append(
                (np.where(writing.depth, tokens, END), log_probabilities, attention, mixed)
            )
            writing.push(tokens)
        written, *tensors = zip(*steps, strict=True)
        tokens = np.stack(written, axis=1)
        log_probabilities, attention, hidden = (
            torch.stack(step_values, -2) for step_values in tensors
        )
        # A finished program has one token to choose from, which adds nothing to either sum.
        chosen = log_probabilities.gather(2, torch.from_numpy(tokens.clip(0)).to(device)[..., None])
        entropy = -(log_probabilities.exp() * log_probabilities).sum((1, 2))
        return Parsed(tokens, chosen.sum((1, 2)), entropy, attention.flatten(0, 1), hidden, states)


def _choose(log_probabilities: Tensor, given: np.ndarray | None, step: int) -> np.ndarray:
    if given is None:
        return log_probabilities.argmax(1).cpu().numpy()
    known = given[:, step].clip(0) if step < given.shape[1] else np.zeros(len(given), int)
    if (is_given := given[:, 0] != END).all():
        return known
    noise = -(
        -torch.rand(log_probabilities.shape, device=log_probabilities.device).clamp(1e-12).log()
    ).log()
    return np.where(is_given, known, (log_probabilities + noise).argmax(1).cpu().numpy())


def reinforce(parsed: Parsed, rewards: Tensor, entropy_weight: float) -> Tensor:
    """Each question's loss, from `rewards` of shape (questions, samples), between 0 and 1.

    A sample's baseline is the mean of its question's others, or that of the batch if it is alone.
    The value is the reward that was missed; the gradient is the policy's.
    """
    samples = rewards.shape[1]
    others = (
        (rewards.sum(1, keepdim=True) - rewards) / (samples - 1) if samples > 1 else rewards.mean()
    )
    gain = (rewards - others).flatten() * parsed.log_probability + entropy_weight * parsed.entropy
    return (1 - rewards - (gain - gain.detach()).view_as(rewards)).mean(1)
