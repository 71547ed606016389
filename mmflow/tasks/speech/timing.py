"""Forced alignment: when each word of a text, and each of its phones, is spoken."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import regex

from mmflow.core.errors import MmflowError
from mmflow.data.example import BadMedia
from mmflow.ops.ctc import ctc_align
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.text import SPACE, Units, normalize

Heard = Iterable[tuple[float, np.ndarray]]  # each stretch's start, and its (outputs, units)

_SETTLED_AFTER = 2_500  # outputs, which later sound no longer changes
_KEYS = ("start", "end", "confidence")
_BETWEEN = -1  # the owner of a space
# Chinese and Japanese are timed by the character, with the punctuation that follows it.
_SINGLE = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = regex.compile(rf"\p{{P}}*[{_SINGLE}][\p{{M}}\p{{P}}]*|[^{_SINGLE}]+")


def time_words(
    model: Ctc, heard: Heard, period: float, text: str, strict: bool = True
) -> list[dict[str, Any]]:
    """Return each word's start, end and confidence, and those of any phones in it.

    Confidence is the mean probability that the model gave a unit, on the outputs that it takes.
    """
    words, labels, owners = spell_out(model.units, text, strict)
    spans = np.concatenate([np.zeros((0, 3)), *_spans(heard, period, labels)])
    spans, labels, owners = (column[owners != _BETWEEN] for column in (spans, labels, owners))
    starts, ends, confidences = spans.T
    # A CTC spike is shorter than its sound, which lasts until the next, or a word's until a pause.
    limits = np.where(np.diff(owners, append=-1), ends + model.reach, np.inf)
    ends = np.minimum(np.append(starts[1:], np.inf), limits)

    def timed(span: slice) -> dict[str, Any]:
        values = starts[span][0], ends[span][-1], confidences[span].mean()
        return {name: round(float(v), 3) for name, v in zip(_KEYS, values, strict=True)}

    found, edges = [], np.searchsorted(owners, np.arange(len(words) + 1))
    for word, (first, stop) in zip(words, itertools.pairwise(edges), strict=True):
        found.append({"word": word} | timed(slice(first, stop)))
        if model.units.kind == "phone":
            found[-1]["phones"] = [
                {"phone": model.units.symbols[labels[at] - 1]} | timed(slice(at, at + 1))
                for at in range(first, stop)
            ]
    return found


def spell_out(units: Units, text: str, strict: bool) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The words as they are written, their units, and each unit's word.

    A word that the model cannot spell is an error if `strict`, and else takes any one unit.
    """
    words: list[str] = []
    unknown, pairs, space = [], list[tuple[int, int]](), units.number_of(SPACE)
    for written in text.split():
        tokens = _TOKEN.findall(written) if units.spell_any_word else [written]
        for place, token in enumerate(tokens):
            if not normalize(token):  # a dash or the like
                words[-1:] = [f"{word} {token}" for word in words[-1:]]
                continue
            token_units = [units.number_of(s) for s in units.spell(token) if space or s != SPACE]
            known = set(token_units) - {0, space}
            if not (known and (all(token_units) or units.spell_any_word)):
                unknown.append(token)
                token_units = token_units if known else [len(units) - 1]
            pairs += [(space, _BETWEEN)] if space and pairs and not place else []
            pairs += [
                (unit, _BETWEEN if unit == space else len(words)) for unit in token_units if unit
            ]
            words.append(token)
    if strict and (unknown := list(dict.fromkeys(unknown))):
        raise MmflowError(
            f"The model cannot spell {len(unknown)} words of the transcript, such as "
            f"{', '.join(unknown[:5])}. Write numbers out, or use a model that has their units."
        )
    labels, owners = np.array(pairs, int).reshape(-1, 2).T
    return words, labels, owners


def _spans(heard: Heard, period: float, labels: np.ndarray) -> Iterator[np.ndarray]:
    """Each label's start, end and confidence. Only a few minutes' outputs are held at once."""
    times, held = np.zeros(0), None
    for start, log_probs in heard:
        times = np.append(times, start + period * np.arange(len(log_probs)))
        held = log_probs if held is None else np.concatenate([held, log_probs])
        while len(held) > 2 * _SETTLED_AFTER:
            ahead = 2 * _SETTLED_AFTER
            path = ctc_align(held[:ahead], labels[:ahead], open_end=True)[:_SETTLED_AFTER]
            cuts = np.flatnonzero((path[1:] % 2 == 0) | (np.diff(path) > 0)) + 1  # within no label
            path = path[: cuts[-1]] if len(cuts) else path
            yield (spans := _measured(path, held, times, period, labels))
            held, times, labels = held[len(path) :], times[len(path) :], labels[len(spans) :]
    assert held is not None
    if len(labels) + (labels[1:] == labels[:-1]).sum() > len(held):
        raise BadMedia("ends before its transcript does. Check that the two belong together")
    yield _measured(ctc_align(held, labels), held, times, period, labels)


def _measured(path: Any, log_probs: Any, times: Any, period: float, labels: Any) -> np.ndarray:
    frames = np.flatnonzero(path % 2)
    places, first, counts = np.unique(path[frames] // 2, return_index=True, return_counts=True)
    probabilities = np.exp(log_probs[frames, labels[path[frames] // 2]])
    sums = np.bincount(path[frames] // 2, probabilities, len(places))
    ends = times[frames[first + counts - 1]] + period
    return np.stack([times[frames[first]], ends, sums / counts], axis=1)
