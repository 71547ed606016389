"""Estimating an interpolated Kneser-Ney model, in arrays, with one discount for each order."""

import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.tasks.speech.decoding.ngrams import END, MARKS, START, NGrams
from mmflow.tasks.speech.decoding.trees import first_edges

MAX_WORDS = 100_000_000
_NEVER = np.log(1e-99)  # the log probability of the start mark


class _Order(NamedTuple):
    """The distinct n-grams of one length. Each field has a value for each of them."""

    edges: np.ndarray  # as in `NGrams`
    shorter: np.ndarray  # the node of its words but the first
    counts: np.ndarray


def kneser_ney(sentences: Iterable[list[str]], order: int) -> tuple[list[str], NGrams]:
    """Estimate a language model.

    Args:
        sentences: The words of each sentence, without start and end marks.
        order: The length of the longest n-grams.

    Returns:
        The vocabulary, which starts with `MARKS` and gives each word its number, and the model.
    """
    vocabulary, words = _numbered(sentences)
    orders = list(_count(words, len(vocabulary), order))
    del words
    ends = np.cumsum([1, *(len(each.edges) for each in orders)])  # of each order's nodes
    log_probs, backoffs = np.zeros((2, ends[-1]), np.float32)
    log_probs[0] = -np.log(len(vocabulary) - 1)  # all words but the start mark are equally likely
    for number, (edges, shorter, counts) in enumerate(orders):
        first, stop = ends[number : number + 2]
        if longer := orders[number + 1 :][:1]:
            # A lower order counts the distinct words that it follows, unless it starts a sentence.
            contexts = np.bincount(longer[0].shorter - first, minlength=len(counts))
            np.copyto(counts, contexts, "unsafe", where=contexts > 0)
        if len(edges):
            log_probs[first:stop] = _interpolate(edges >> 32, counts, log_probs[shorter], backoffs)
    log_probs[0], log_probs[START + 1], backoffs[0] = 0, _NEVER, 0
    shorter = np.concatenate([np.zeros(1, np.int32), *(each.shorter for each in orders)])
    edges = np.empty(ends[-1] - 1, np.int64)
    for first in ends[:-1]:  # one at a time, so that they are never held twice
        own = orders.pop(0).edges
        edges[first - 1 :][: len(own)] = own
    return vocabulary, NGrams(edges, first_edges(edges), log_probs, backoffs, shorter)


def _numbered(sentences: Iterable[list[str]]) -> tuple[list[str], np.ndarray]:
    """The vocabulary, and the numbers of all words and marks end to end."""
    numbers = {mark: number for number, mark in enumerate(MARKS)}
    words = array.array("i")
    for sentence in sentences:
        words.extend([START, *(numbers.setdefault(word, len(numbers)) for word in sentence), END])
        if len(words) > MAX_WORDS:
            raise MmflowError(
                f"The language model's text has over {MAX_WORDS:,} words. Build a pruned model "
                "with KenLM, and name its ARPA file as `lm`."
            )
    return list(numbers), np.frombuffer(words, np.int32)


def _count(words: np.ndarray, vocabulary_size: int, order: int) -> Iterator[_Order]:
    counts: np.ndarray = np.bincount(words, minlength=vocabulary_size).astype(np.int32)
    counts[START] = 0
    yield _Order(np.arange(vocabulary_size), np.zeros(vocabulary_size, np.int32), counts)
    # The node of the n-gram that ends at each word, or 0 if it would begin before the sentence.
    nodes, first_node = words + 1, vocabulary_size + 1
    for _ in range(1, order):
        has_ngram = np.append(False, (nodes[:-1] > 0) & (words[1:] != START))
        keys = nodes[:-1][has_ngram[1:]].astype(np.int64)
        keys <<= 32
        keys |= words[has_ngram]
        edges, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
        shorter = np.empty(len(edges), np.int32)
        shorter[places] = nodes[has_ngram]
        nodes = np.zeros_like(nodes)
        nodes[has_ngram] = places + first_node
        first_node, counts = first_node + len(edges), counts.astype(np.int32)
        del keys, places
        yield _Order(edges, shorter, counts)


def _interpolate(
    contexts: np.ndarray, counts: np.ndarray, lower: np.ndarray, backoffs: np.ndarray
) -> np.ndarray:
    """Return one order's log probabilities, and write its contexts' weights into `backoffs`.

    Args:
        contexts: The node of each n-gram's words but the last, in rising order.
        counts: Each n-gram's.
        lower: Each one's log probability in the order below.
        backoffs: (nodes,), of the whole model.
    """
    once, twice = int(np.sum(counts == 1)), int(np.sum(counts == 2))
    discount = np.float32(min(max(once / max(once + 2 * twice, 1), 0.1), 0.9))
    firsts = np.flatnonzero(np.append(True, contexts[1:] != contexts[:-1]))
    totals = np.add.reduceat(counts, firsts, dtype=np.int32).astype(np.float32)
    weights = discount * np.add.reduceat(counts > 0, firsts, dtype=np.float32) / totals
    backoffs[contexts[firsts]] = np.log(weights)
    sizes = np.diff(firsts, append=len(counts))
    discounted = (counts.astype(np.float32) - discount).clip(min=0) / totals.repeat(sizes)
    return np.log(discounted + weights.repeat(sizes) * np.exp(lower))
