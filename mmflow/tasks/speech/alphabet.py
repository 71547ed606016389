"""The alphabet of a published CTC model, and its extension to the letters of new transcripts."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from mmflow.core.hub import from_hub
from mmflow.core.text import lower
from mmflow.tasks.speech.text import SPACE, normalize


class Alphabet(NamedTuple):
    """Which row of a CTC head stands for what."""

    blank: int
    rows: dict[str, int]  # by letter
    size: int  # of the head, which can have rows that are not used


NO_ALPHABET = Alphabet(0, {}, 1)


def published_alphabet(source: str, revision: str | None, size: int) -> Alphabet:
    """Return the single letters of a CTC model whose head has `size` rows, in lower case."""
    tokenizer: Any = from_hub("AutoTokenizer", source, revision)
    rows = {
        SPACE if token == tokenizer.word_delimiter_token else lower(token, None): number
        for token, number in sorted(tokenizer.get_vocab().items())
        if len(token) == 1 and number < size
    }
    return Alphabet(tokenizer.pad_token_id, rows, size)


def extended(alphabet: Alphabet, texts: Sequence[str], language: str | None) -> Alphabet:
    """Return an alphabet with a new row for each letter of some transcripts that it lacks.

    Its other letters stay, since a few minutes of speech can miss a rare one. They go if most of
    the text is in new letters, so that a model of another script never writes in the old one.
    """
    counts = Counter("".join(normalize(text, language) for text in texts).replace(SPACE, ""))
    known = sum(count for letter, count in counts.items() if letter in alphabet.rows)
    letters = {SPACE, *counts, *(alphabet.rows if 2 * known > counts.total() else ())}
    rows = {letter: row for letter, row in alphabet.rows.items() if letter in letters}
    new = sorted(letters - rows.keys())
    rows |= {letter: row for row, letter in enumerate(new, alphabet.size)}
    return Alphabet(alphabet.blank, rows, alphabet.size + len(new))


def without_accents(letter: str) -> str:
    """Return the letter that another is built on, such as y for ŷ."""
    return unicodedata.normalize("NFD", letter)[0]
