"""Text as hashed terms.

A vocabulary must come from a fold's training rows, so shards hold each term's 64-bit hash, and the
sparse vectors are made when a model is fitted.
"""

import re
import unicodedata
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pydantic
import regex
import xxhash

from mmflow.core.text import UNSPACED, dictionary_words, lower, plain_forms
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record

WordBreaks = Literal["unicode", "simple"]

_LETTER = rf"[\w--{UNSPACED}]"
# A run of a script without spaces, a word, or a lone mark or emoji.
_TOKEN = regex.compile(rf"(?V1)({UNSPACED}+)|({_LETTER}+(?:['\u2019]{_LETTER}+)*|(?!\s)\X)")
_SIMPLE_TOKEN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+(?:['\u2019]\w+)*|\S")
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S", re.ASCII)  # the same tokens, twice as fast
_RUNS = re.compile(r"(.)\1+")


def tokenize(text: str, word_breaks: WordBreaks = "unicode") -> list[str]:
    """Split a text into words and punctuation marks.

    Args:
        text: The text, whose letter case is kept.
        word_breaks: `unicode` uses a dictionary for scripts without spaces. `simple` is the rule
            that the vocabularies of format 1 models follow.
    """
    if text.isascii() and text.isprintable():
        return _ASCII_TOKEN.findall(text)
    if word_breaks == "simple":
        return _SIMPLE_TOKEN.findall(unicodedata.normalize("NFC", text))
    tokens: list[str] = []
    for unspaced, token in _TOKEN.findall(plain_forms(text)):
        tokens += dictionary_words(unspaced) if unspaced else [token]
    return tokens


def hash_terms(terms: list[str]) -> np.ndarray:
    """Return each term's hash, as uint64 of shape (terms,)."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, terms)), np.uint64, len(terms))


class Words(Feature):
    """The base of text features, with the settings for cutting a text into words."""

    lowercase: bool = True
    language: str | None = None  # the dataset's
    word_breaks: WordBreaks = "unicode"

    libraries: ClassVar[tuple[str, ...]] = ("icu4py",)

    def cased(self, text: str) -> str:
        """Return the text in lower case if `lowercase` is set, and otherwise unchanged."""
        if not self.lowercase:
            return text
        return text.lower() if self.word_breaks == "simple" else lower(text, self.language)


class Terms(Words):
    """Hashes of a text's n-grams, of shape (terms,). `kind` says how their counts are weighted."""

    ngrams: int = pydantic.Field(default=1, ge=1, le=5)

    def columns(self) -> dict[str, Any]:
        return {"terms": pa.large_list(pa.uint64())}

    def terms(self, text: str) -> list[str]:
        """Return the text's words, followed by its longer n-grams of up to `ngrams` words."""
        words = tokenize(self.cased(text), self.word_breaks)
        runs = (
            words[at : at + n]
            for n in range(2, self.ngrams + 1)
            for at in range(len(words) - n + 1)
        )
        return [*words, *map(" ".join, runs)]

    def extract(self, example: Example) -> Record:
        return {"terms": hash_terms(self.terms(example.text or ""))}


class WordWindows(Words):
    """Hashes of the words in a window around each word, of shape (words, slots)."""

    context: int = pydantic.Field(default=2, ge=0, le=20)  # words on each side
    spelling: bool = False  # adds the word's last two and three letters, and its shape

    def columns(self) -> dict[str, Any]:
        slots = 2 * self.context + 1 + 3 * self.spelling
        return {
            "terms": pa.large_list(pa.list_(pa.uint64(), slots)),
            "words": pa.large_list(pa.large_string()),
        }

    def extract(self, example: Example) -> Record:
        text = example.text or ""
        words = text.split() if example.tags else tokenize(text, self.word_breaks)
        if not words:
            raise BadMedia("has no words")
        padding = [""] * self.context
        hashes = hash_terms(padding + [self.cased(word) for word in words] + padding)
        slots = [hashes[at : at + len(words)] for at in range(2 * self.context + 1)]
        if self.spelling:
            slots += [hash_terms([word[-size:].lower() for word in words]) for size in (2, 3)]
            slots.append(hash_terms([_shape(word) for word in words]))
        # The same word in another slot is another term.
        terms = np.stack(slots, axis=1) + np.arange(len(slots), dtype=np.uint64)
        return {"terms": terms, "words": words}


def _shape(word: str) -> str:
    """`McCoy-22` has the shape `AaAa-0`."""
    classes = (
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word
    )
    return _RUNS.sub(r"\1", "".join(classes))
