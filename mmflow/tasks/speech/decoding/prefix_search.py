"""CTC prefix beam search (Hannun et al., 2014), through a tree of spellings and an n-gram model.

A prefix holds the chances of its paths that end in a blank, and of those that do not. They are
plain numbers, scaled at each frame. The language model's factor is the same for all paths of a
prefix, so it is multiplied in.
"""

from typing import NamedTuple

import numba
import numpy as np

from mmflow.tasks.speech.decoding.ngrams import END, START, UNKNOWN, NGrams, follow
from mmflow.tasks.speech.decoding.trees import child

_MOST_UNITS = 64  # that extend a prefix in one frame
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
    weight: float  # of the n-gram model
    bonus: float  # for each word
    unknown: float  # for each word that the lexicon lacks; -inf forbids them
    space: int  # the unit between words, or -1
    beam: int
    threshold: float  # how far a prefix's log chance may lie below the best
    unit_threshold: float  # the same for a unit within its frame


_PREFIX = np.dtype(
    [("blank", "f8"), ("other", "f8"), ("key", "i8"), ("words", "i8")]  # the last two are hashes
    + [(name, "i4") for name in ("node", "last", "state", "trail", "token", "slot")]
)


@numba.njit
def _hashed(key: int, token: int) -> int:
    key = (key ^ token) * 0x2545F4914F6CDD1D + 1
    return key ^ (key >> 29)


@numba.njit
def _place(table: np.ndarray, found: np.ndarray, count: int, key: int) -> int:
    """The prefix with this key among `found`, or else `count`, which is made ready for it."""
    slot = key & (len(table) - 1)
    while table[slot]:
        if found[table[slot] - 1].key == key:
            return table[slot] - 1
        slot = (slot + 1) & (len(table) - 1)
    table[slot], new = count + 1, found[count]
    new.key, new.slot, new.blank, new.other = key, slot, 0, 0
    return count


@numba.njit(cache=True, nogil=True)
def search(
    chances: np.ndarray, lexicon: Spellings, model: NGrams, scoring: Scoring, homophones: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last frame's prefixes, their log scores, and the trail of (previous place, token).

    A token is a unit, or for a finished word of the lexicon, -1 - its number.
    """
    weight, bonus, unknown, space, beam, threshold, unit_threshold = scoring
    off_tree = unknown + weight * model.chances[UNKNOWN + 1]
    room = beam * (1 + min(chances.shape[1], _MOST_UNITS) * (homophones + 1))
    table = np.zeros(2 << int(np.log2(room) + 1), np.int32)
    kept, found = np.zeros(beam, _PREFIX), np.empty(room, _PREFIX)
    trail, units = (
        np.zeros((len(chances) * beam + 1, 2), np.int32),
        np.empty(chances.shape[1], np.int64),
    )
    totals, narrow, unit_share = np.empty(room), np.exp(-threshold), np.exp(-unit_threshold)
    kept[0].blank, kept[0].last, kept[0].state = 1, space, START + 1
    size, written, scale = 1, 1, 0.0
    for frame in chances:
        tried, least = 0, frame.max() * unit_share
        if len(frame) > _MOST_UNITS:
            least = max(least, np.partition(frame, -_MOST_UNITS)[-_MOST_UNITS])
        for unit in range(1, len(frame)):
            if frame[unit] >= least and frame[unit] > 0 and tried < _MOST_UNITS:
                units[tried] = unit
                tried += 1

        for at in range(size):  # a blank, or the last unit again, leaves a prefix as it is
            old = kept[at]
            _place(table, found, at, old.key)
            slot = found[at].slot
            found[at] = old
            new = found[at]
            new.slot, new.token, new.blank = slot, 0, (old.blank + old.other) * frame[0]
            again = old.other + old.blank if old.last == space else old.other
            new.other = again * frame[old.last] if old.last > 0 else 0
        count = size
        for at in range(size):
            old = kept[at]
            paid = weight * lexicon.ahead[old.node] if old.node != _OFF_TREE else off_tree
            for unit in units[:tried]:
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
                    words, state, token, then = old.words, old.state, unit, 0
                    if choice < stop:
                        word = lexicon.words[choice]
                        chance, state = follow(model, state, lexicon.in_model[word])
                        gain, token = weight * chance + bonus, -1 - word
                        words = _hashed(words, token)
                    elif node == _OFF_TREE and unit == space:
                        chance, state = follow(model, state, UNKNOWN)
                        gain, words = weight * chance + bonus + unknown, _hashed(old.key, unit)
                    elif node == _OFF_TREE:
                        gain, then = off_tree, node
                    elif lexicon.starts[node] < lexicon.starts[node + 1]:
                        gain, then = weight * lexicon.ahead[node], node
                    else:
                        continue
                    key = _hashed(old.key if then else words, unit if then else -unit)
                    place = _place(table, found, count, key)
                    new = found[place]
                    if place == count:
                        new.words, new.node, new.last, new.state = words, then, unit, state
                        new.trail, new.token = old.trail, token
                        count += 1
                    new.other += mass if gain == paid else mass * np.exp(gain - paid)

        for at in range(count):
            totals[at], table[found[at].slot] = found[at].blank + found[at].other, 0
        best = totals[:count].max()
        if not best:
            break  # no word of the lexicon fits
        least, scale = max(best * narrow, 1e-300), scale + np.log(best)
        if (totals[:count] >= least).sum() > beam:
            least = np.partition(totals[:count], count - beam)[count - beam]
        ties, size = beam - (totals[:count] > least).sum(), 0
        for at in range(count):
            ties -= totals[at] == least
            if totals[at] > least or (totals[at] == least and ties >= 0):
                kept[size] = found[at]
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
