"""Word times from the decoder's attention on the sound, by dynamic time warping."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.ndimage
from torch import Tensor

from mmflow.tasks.speech.text import is_unspaced, normalize
from mmflow.tasks.speech.whisper.search import Hypothesis
from mmflow.tasks.speech.whisper.tokens import Tokens

_SMOOTHED_STEPS = 7
_LONGEST_TOKEN = 0.5  # seconds. Warping would give a word all the silence before it


def timed_words(
    found: Hypothesis, scores: Tensor, tokens: Tokens, period: float
) -> list[dict[str, Any]]:
    """Return each word of a transcript with its start, end and confidence.

    Args:
        found: The transcript.
        scores: (heads, tokens + 1, steps): the attention from which each token was chosen, and
            then the end.
        tokens: The model's.
        period: The seconds from one step to the next.
    """
    weights = scores.softmax(dim=2).cpu().numpy()
    weights = (weights - weights.mean(axis=1, keepdims=True)) / (
        weights.std(axis=1, keepdims=True) + 1e-9
    )
    weights = scipy.ndimage.median_filter(weights, (1, 1, _SMOOTHED_STEPS), mode="mirror")
    starts = first_steps(-weights.mean(axis=0)) * period
    words = []
    for first, stop in _word_spans(found.tokens, tokens):
        end = starts[stop]
        values = {
            "start": max(starts[first], end - _LONGEST_TOKEN * (stop - first + 1)),
            "end": end,
            "confidence": np.exp(found.log_probs[first:stop]).mean(),
        }
        rounded = {key: round(float(value), 3) for key, value in values.items()}
        if word := tokens.decode(found.tokens[first:stop]).strip():
            words.append({"word": word} | rounded)
    return words


def first_steps(costs: np.ndarray) -> np.ndarray:
    """Return the column at which the cheapest warping path enters each row of (rows, columns)."""
    totals = np.full((len(costs) + 1, costs.shape[1] + 1), np.inf)
    totals[0, 0] = 0
    entries = np.zeros(costs.shape, int)  # for a path that ends at each cell
    for row, own in enumerate(costs.astype(float)):
        along = np.cumsum(own)
        on_entry = np.minimum(totals[row, :-1], totals[row, 1:]) - (along - own)
        cheapest = np.minimum.accumulate(on_entry)
        entries[row] = np.maximum.accumulate(np.where(on_entry == cheapest, range(len(own)), 0))
        totals[row + 1, 1:] = cheapest + along
    firsts, column = np.zeros(len(costs), int), costs.shape[1] - 1
    for row in reversed(range(len(costs))):
        firsts[row] = column = entries[row, column]
        column -= totals[row, column] <= totals[row, column + 1]
    return firsts


def _word_spans(found: list[int], tokens: Tokens) -> Iterator[tuple[int, int]]:
    """A word starts at a space, or in a script without spaces at any whole character."""
    has_no_spaces, starts = is_unspaced(tokens.decode(found)), [0]
    for place in range(1, len(found)):
        following = tokens.decode(found[place : place + 4])  # a character has up to four bytes
        if following[:1].isspace() or (
            has_no_spaces and following[:1] != "\ufffd" and normalize(following[:1])
        ):
            starts.append(place)
    return itertools.pairwise([*starts, len(found)])
