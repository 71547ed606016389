"""CTC prefix beam search (Hannun et al., 2014), through a tree of spellings and an n-gram model.

A prefix holds the probability of its paths that end in a blank, and of those that do not. These are
not logarithms, so they are rescaled at each frame. The language model's factor is the same for all
paths of a prefix, so it is multiplied in.
"""

from typing import NamedTuple

import numba
import numpy as np

from mmflow.tasks.speech.decoding.ngrams import END, START, UNKNOWN, NGrams, follow
from mmflow.tasks.speech.decoding.trees import child

_MOST_UNITS = 64  # that extend a prefix in one frame
_LIKELY_GAIN = 8  # how much likelier, in logs, its context may make a word
_OFF_TREE = -1  # the node within a word that the lexicon lacks


class Spellings(NamedTuple):
    """A prefix tree of units. Where words are parted by a unit, each spelling ends in it."""

    edges: np.ndarray
    starts: np.ndarray
    first_words: np.ndarray  # where each node's words start among `words`
    words: np.ndarray
    in_model: np.ndarray  # each word's number in the n-gram model
    ahead: np.ndarray  # each node's best unigram, which stands in for its word until that ends


class Scoring(NamedTuple):
    """The weights and the pruning limits of one search. Scores are natural logarithms."""

    weight: float  # of the n-gram model
    bonus: float  # for each word
    unknown: float  # for each word that the lexicon lacks; -inf forbids them
    space: int  # the unit between words, or -1
    beam: int
    threshold: float  # how far a prefix's log score may lie below the best
    unit_threshold: float  # the same for a unit within its frame


_PREFIX = np.dtype(
    [("blank", "f8"), ("other", "f8")]
    + [(name, "i8") for name in ("key", "parent", "words")]  # hashes
    + [(name, "i4") for name in ("node", "last", "state", "trail", "token", "slot")]
)


@numba.njit(inline="always")
def _hashed(key: int, token: int) -> int:
    key = (key ^ token) * 0x2545F4914F6CDD1D + 1
    return key ^ (key >> 29)


@numba.njit(inline="always")
def _slot(table: np.ndarray, candidates: np.ndarray, key: int) -> int:
    """Return the hash table's slot for a key, by linear probing.

    The slot holds 1 + the key's index in `candidates`, or 0 if the key is not there yet.
    """
    slot = key & (len(table) - 1)
    while table[slot] and candidates[table[slot] - 1].key != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@numba.njit(inline="always")
def _next_best(frame: np.ndarray, after: int) -> int:
    """Return the likeliest non-blank unit that ranks below `after`, or of all if that is 0."""
    limit, best, best_unit = frame[after] if after else np.inf, -1.0, 0
    for unit in range(1, len(frame)):
        if best < frame[unit] and (frame[unit] < limit or (frame[unit] == limit and unit > after)):
            best, best_unit = frame[unit], unit
    return best_unit


@numba.njit(cache=True, nogil=True)
def search(
    probabilities: np.ndarray, lexicon: Spellings, model: NGrams, scoring: Scoring, homophones: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the beam search over one utterance.

    Args:
        probabilities: (frames, units), probabilities that are not logarithms. Unit 0 is the blank.
        lexicon: The tree of the words' spellings.
        model: The language model.
        scoring: The weights and the pruning limits.
        homophones: The most words that share one spelling.

    Returns:
        The prefixes in the final beam, as a structured array; their log scores; and the trail,
        whose rows are back-pointers of (previous row, token). A prefix's `trail` field is its last
        row, and row 0 is the start. A token is a unit, or for a finished word of the lexicon, -1
        minus the word's number.
    """
    weight, bonus, unknown, space, beam, threshold, unit_threshold = scoring
    off_tree = unknown + weight * model.probabilities[UNKNOWN + 1]
    capacity = beam * (1 + min(probabilities.shape[1], _MOST_UNITS) * (homophones + 1))
    table = np.zeros(2 << int(np.log2(capacity) + 1), np.int32)
    kept, candidates = np.zeros(beam, _PREFIX), np.empty(capacity, _PREFIX)
    trail = np.zeros((len(probabilities) * beam + 1, 2), np.int32)
    units = np.empty(min(probabilities.shape[1] - 1, _MOST_UNITS), np.int64)
    joins = np.zeros(beam, np.int64)  # a bit for each unit that leads to another kept prefix
    headroom = np.exp(max(bonus, 0) + weight * _LIKELY_GAIN)
    totals, beam_ratio, unit_ratio = np.empty(capacity), np.exp(-threshold), np.exp(-unit_threshold)
    kept[0].blank, kept[0].last, kept[0].state, kept[0].parent = 1, space, START + 1, -1
    size, written, scale = 1, 1, 0.0
    for frame in probabilities:
        ranked, unlikely = 0, frame.max() * unit_ratio
        for at in range(size):  # a blank, or the last unit again, leaves a prefix as it is
            old = kept[at]
            slot = _slot(table, candidates, old.key)
            table[slot], candidates[at], joins[at] = at + 1, old, 0
            new = candidates[at]
            new.slot, new.token, new.blank = slot, 0, (old.blank + old.other) * frame[0]
            again = old.other + old.blank if old.last == space else old.other
            new.other = again * frame[old.last] if old.last > 0 else 0
        count, best, weakest = size, 0.0, np.inf if size == beam else 0.0
        for at in range(size):
            total = candidates[at].blank + candidates[at].other
            best, weakest = max(best, total), min(weakest, total)
            parent = table[_slot(table, candidates, candidates[at].parent)] - 1
            if parent >= 0:
                joins[parent] |= 1 << candidates[at].last % 64
        for at in range(size):
            old = kept[at]
            paid = weight * lexicon.ahead[old.node] if old.node != _OFF_TREE else off_tree
            for rank in range(len(units)):
                if rank == ranked:  # few are ever needed, so they are not all sorted
                    units[rank] = _next_best(frame, units[rank - 1] if rank else 0)
                    ranked += 1
                unit = units[rank]
                # An unlikely unit is tried only where the lexicon has allowed nothing much better.
                most = (old.blank + old.other) * frame[unit]
                if frame[unit] < unlikely and most < best * unit_ratio:
                    break
                # What is too weak to enter the beam still adds to a prefix that is in it.
                bit = 1 << unit % 64
                floor = best * beam_ratio if joins[at] & bit else max(best * beam_ratio, weakest)
                joins[at] &= ~bit
                if most * headroom < floor:
                    if joins[at]:
                        continue
                    break
                mass = (old.blank if unit == old.last else old.blank + old.other) * frame[unit]
                if not mass or (unit == space and old.node == 0):
                    continue
                node, first, stop = _OFF_TREE, 0, 0
                if old.node != _OFF_TREE:
                    node = child(lexicon.edges, lexicon.starts, old.node, unit)
                if node != _OFF_TREE:
                    first, stop = lexicon.first_words[node], lexicon.first_words[node + 1]
                elif unknown == -np.inf:
                    continue
                for choice in range(first, stop + 1):  # each word that ends here; then going on
                    words, state, token, next_node = old.words, old.state, unit, 0
                    if choice < stop:
                        word = lexicon.words[choice]
                        log_prob, state = follow(model, state, lexicon.in_model[word])
                        gain, token = weight * log_prob + bonus, -1 - word
                        words = _hashed(words, token)
                    elif node == _OFF_TREE and unit == space:
                        log_prob, state = follow(model, state, UNKNOWN)
                        gain, words = weight * log_prob + bonus + unknown, _hashed(old.key, unit)
                    elif node == _OFF_TREE:
                        gain, next_node = off_tree, node
                    elif lexicon.starts[node] < lexicon.starts[node + 1]:
                        gain, next_node = weight * lexicon.ahead[node], node
                    else:
                        continue
                    weighed = mass if gain == paid else mass * np.exp(gain - paid)
                    if weighed < floor:
                        continue
                    key = _hashed(old.key if next_node else words, unit if next_node else -unit)
                    slot = _slot(table, candidates, key)
                    table[slot] = table[slot] or count + 1
                    new = candidates[table[slot] - 1]
                    if table[slot] > count:
                        new.key, new.parent, new.slot = key, old.key, slot
                        new.blank, new.other = 0, 0
                        new.words, new.node, new.last, new.state = words, next_node, unit, state
                        new.trail, new.token = old.trail, token
                        count += 1
                    new.other += weighed
                    best = max(best, new.other)

        for at in range(count):
            totals[at], table[candidates[at].slot] = candidates[at].blank + candidates[at].other, 0
        best = totals[:count].max()
        if not best:
            break  # no word of the lexicon fits
        least, scale = max(best * beam_ratio, 1e-300), scale + np.log(best)
        ties, size = beam, 0
        if count > beam:
            least = max(least, np.partition(totals[:count], count - beam)[count - beam])
            ties -= int((totals[:count] > least).sum())
        for at in range(count):
            ties -= totals[at] == least
            if totals[at] > least or (totals[at] == least and ties >= 0):
                kept[size] = candidates[at]
                new, size = kept[size], size + 1
                new.blank, new.other = new.blank / best, new.other / best
                if new.token:
                    trail[written, 0], trail[written, 1] = new.trail, new.token
                    new.trail, written = written, written + 1
    scores = np.empty(size)
    for at in range(size):
        ending = weight * follow(model, kept[at].state, END)[0]
        scores[at] = np.log(kept[at].blank + kept[at].other) + scale + ending
    return kept[:size], scores, trail[:written]
