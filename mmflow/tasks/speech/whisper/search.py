"""The greedy search for each utterance's tokens."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from mmflow.tasks.speech.whisper.decoder import Decoder, Memory
from mmflow.tasks.speech.whisper.tokens import Tokens

# Whisper can fall into a loop. It has, once so many tokens repeat a phrase so many times.
_LOOP_TOKENS, _LOOP_TURNS, _LONGEST_PHRASE = 32, 4, 32
# The paper's rule for a window in which nobody speaks.
_NO_SPEECH_PROBABILITY, _LEAST_MEAN_LOG_PROBABILITY = 0.6, -1


@dataclass
class Hypothesis:
    """One utterance's tokens, without the prompt and the end, and their log probabilities."""

    language: str | None
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    is_finished: bool = False

    def add(self, token: int, log_prob: float, end: int) -> None:
        """Take the next token. A loop ends the transcript, which keeps its first turn."""
        self.log_probs.append(log_prob)
        if token == end:
            self.is_finished = True
            return
        self.tokens.append(token)
        for phrase in range(1, _LONGEST_PHRASE + 1):
            span = max(_LOOP_TOKENS, _LOOP_TURNS * phrase)
            tail = self.tokens[-span:]
            if len(tail) == span and tail[phrase:] == tail[:-phrase]:
                del self.tokens[phrase - span :]
                self.is_finished = True
                return


def languages_of(decoder: Decoder, memory: Memory, tokens: Tokens) -> list[str | None]:
    """Return each utterance's language: the model's own, or else the one that it hears."""
    count = len(memory.bias)
    if tokens.language or not tokens.languages:
        return [tokens.language] * count
    start = torch.full((count, 1), tokens.start, device=memory.bias.device)
    logits = decoder.logits(decoder(start, memory.without_text())[:, 0])
    codes = list(tokens.languages)
    return [codes[best] for best in logits[:, [*tokens.languages.values()]].argmax(1).tolist()]


def search(decoder: Decoder, memory: Memory, tokens: Tokens, longest: int) -> list[Hypothesis]:
    """Take the likeliest token at each step.

    Args:
        decoder: The model's.
        memory: Of a batch of utterances.
        tokens: The model's.
        longest: The most tokens that the decoder takes, with the prompt.
    """
    found = [Hypothesis(language) for language in languages_of(decoder, memory, tokens)]
    device, running = memory.bias.device, found
    prompts = torch.tensor([tokens.prompt(each.language) for each in found], device=device)
    memory = memory.without_text()
    states = decoder(prompts, memory)
    no_speech = decoder.logits(states[:, 0]).softmax(dim=1)[:, tokens.no_speech].tolist()
    for step in range(longest - prompts.shape[1]):
        log_probs, best = _best_tokens(decoder.logits(states[:, -1]), tokens, is_first=not step)
        for each, token, log_prob in zip(running, best.tolist(), log_probs.tolist(), strict=True):
            if not each.is_finished:
                each.add(token, log_prob, tokens.end)
        unfinished = [place for place, each in enumerate(running) if not each.is_finished]
        if not unfinished:
            break
        if 3 * len(unfinished) <= 2 * len(running):  # dropping rows copies the whole memory
            kept = torch.tensor(unfinished, device=device)
            memory, best, running = memory.take(kept), best[kept], [running[n] for n in unfinished]
        states = decoder(best[:, None], memory)
    for each, probability in zip(found, no_speech, strict=True):
        is_unsure = sum(each.log_probs) / len(each.log_probs) < _LEAST_MEAN_LOG_PROBABILITY
        if probability > _NO_SPEECH_PROBABILITY and is_unsure:
            each.tokens.clear()
    return found


def _best_tokens(logits: Tensor, tokens: Tokens, is_first: bool) -> tuple[Tensor, Tensor]:
    """The log probability and the number of each row's best token that a transcript can have."""
    logits[:, tokens.special["suppressed"]] = -torch.inf
    if is_first:
        logits[:, tokens.special["suppressed_first"]] = -torch.inf
    return logits[:, : tokens.end + 1].log_softmax(dim=1).max(dim=1)
