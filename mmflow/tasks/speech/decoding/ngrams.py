"""Back-off n-gram models, and the ARPA files that hold them. They hold natural logs."""

import array
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines
from mmflow.tasks.speech.decoding.trees import child, first_edges, grow

UNKNOWN, START, END = range(3)
MARKS = ("<unk>", "<s>", "</s>")
MAX_ORDER, MAX_NGRAMS = 8, 30_000_000
_BINARY_MARKS = (b"mmap lm ", b"Trie Language Model")  # KenLM's and CMU Sphinx's
_FIELD_GAP = re.compile("[ \t]+")
_LN10 = math.log(10)

Entry = tuple[Iterable[str], float, float]  # an n-gram, its log probability and back-off weight


class NGrams(NamedTuple):
    """A back-off language model, as a prefix tree with a node for each n-gram.

    A state is the node of the latest words. The unigram of word w is node w + 1.

    Attributes:
        edges: The tree's edges, as from `trees.grow`.
        starts: Where each node's edges start, as from `trees.first_edges`.
        probabilities: (nodes,), the log probability of each n-gram's last word, given its others.
        backoffs: (nodes,), each n-gram's log back-off weight.
        shorter: (nodes,), the node of each n-gram's longest proper suffix that is in the tree.
    """

    edges: np.ndarray
    starts: np.ndarray
    probabilities: np.ndarray
    backoffs: np.ndarray
    shorter: np.ndarray


@numba.njit(cache=True, nogil=True)
def follow(model: NGrams, state: int, word: int) -> tuple[float, int]:
    """Return a word's log probability in a state, with back-off, and the state after it."""
    total, node = 0.0, child(model.edges, model.starts, state, word)
    while node < 0:
        total, state = total + model.backoffs[state], model.shorter[state]
        node = child(model.edges, model.starts, state, word)
    return total + model.probabilities[node], node


def build(entries: Iterable[Entry], source: object) -> tuple[list[str], NGrams]:
    """Build a language model from its entries. Of an n-gram's duplicates, the likeliest counts.

    Args:
        entries: As from `read_arpa`.
        source: Names the entries' origin in an error message.

    Returns:
        The vocabulary, which starts with `MARKS` and gives each word its number, and the model.
    """
    numbers = {mark: number for number, mark in enumerate(MARKS)}
    words, lengths, values = array.array("i"), array.array("b"), array.array("f")
    for ngram, log_prob, backoff in entries:
        word_ids = [numbers.setdefault(word, len(numbers)) for word in ngram]
        words.extend(word_ids)
        lengths.append(len(word_ids))
        values.extend((log_prob, backoff))
    filled = np.arange(max(lengths, default=1)) < np.array(lengths)[:, None]
    sequences = np.full((len(numbers) + len(filled), filled.shape[1]), -1, np.int32)
    sequences[: len(numbers), 0], sequences[len(numbers) :][filled] = range(len(numbers)), words
    edges, nodes = grow(sequences)
    table = np.full((len(edges) + 1, 2), np.nan, np.float32)
    pairs = np.reshape(values, (-1, 2))
    order = np.argsort(pairs[:, 0], kind="stable")  # the last to be written stays
    table[0], table[nodes[len(numbers) :][order]] = 0, pairs[order]
    unigrams = table[1 : len(numbers) + 1]
    rarest = np.nanmin(unigrams[len(MARKS) :, 0], initial=0)
    unigrams[np.isnan(unigrams[:, 0])] = rarest, 0  # as where the model has no <unk>
    if np.isnan(table).any():
        raise MmflowError(f"{source} has n-grams without their first words' entry. Build it again.")
    starts, (log_probs, backoffs) = first_edges(edges), table.T.copy()
    return list(numbers), NGrams(edges, starts, log_probs, backoffs, _suffix_links(edges, starts))


@numba.njit(cache=True)
def _suffix_links(edges: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return, for each node, the node of its longest proper suffix that is in the tree."""
    shorter = np.zeros(len(edges) + 1, np.int32)
    for place in range(starts[1], len(edges)):
        state, word = shorter[edges[place] >> 32], edges[place] & 0xFFFFFFFF
        while child(edges, starts, state, word) < 0:
            state = shorter[state]
        shorter[place + 1] = child(edges, starts, state, word)
    return shorter


def read_arpa(path: Path) -> Iterator[Entry]:
    """Yield the entries of an ARPA file, with words in lower case and natural logarithms.

    What precedes the line `\\data\\` is a comment.
    """
    with path.open("rb") as file:
        start = file.read(64)
    if path.suffix.lower() != ".gz" and (b"\0" in start or start.startswith(_BINARY_MARKS)):
        raise MmflowError(
            f"{path} is a binary language model. Give the ARPA text file that it was built from."
        )
    # A word can hold other white space, such as a no-break space.
    stripped = enumerate((line.strip(" \t\n") for line in read_lines(path)), start=1)
    lines, order, declared = ((number, line) for number, line in stripped if line), 0, 0
    if not any(line.lower() == "\\data\\" for _, line in lines):
        raise MmflowError(f"{path} has no line \\data\\. Give a model in the ARPA text format.")
    for number, line in lines:
        line = line.lower()
        if line == "\\end\\":
            return
        if line[0] == "\\" and (heading := re.fullmatch(r"\\(\d)-grams:", line)):
            order = int(heading[1])
        elif not order and (count := re.fullmatch(r"ngram\s+(\d+)\s*=\s*(\d+)", line)):
            declared += int(count[2])
            if declared > MAX_NGRAMS or int(count[1]) > MAX_ORDER:
                raise MmflowError(
                    f"{path} has over {MAX_NGRAMS:,} n-grams, or over {MAX_ORDER} orders. Prune it."
                )
        else:
            fields = line.split() if line.isascii() else _FIELD_GAP.split(line)
            try:
                log_prob, backoff = map(float, [fields[0], *(fields[order + 1 :] or ["0"])])
            except ValueError:
                log_prob = backoff = math.nan
            if not 0 < order < len(fields) or not log_prob + backoff < math.inf:
                raise MmflowError(
                    f"{path}, line {number} is no {order}-gram entry. Write a log probability, "
                    "the words, and perhaps a back-off weight."
                )
            yield fields[1 : order + 1], max(log_prob, -99) * _LN10, max(backoff, -99) * _LN10
    raise MmflowError(f"{path} ends before its line \\end\\. Copy it again.")
