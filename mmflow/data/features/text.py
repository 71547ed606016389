"""Text as hashed terms.

A vocabulary must come from a fold's training rows, so shards hold each term's 64-bit hash, and the
sparse vectors are made when a model is fitted.
"""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic
import regex
import xxhash

from mmflow.data.example import BadMedia, Example
from mmflow.data.features import Feature, Record

# A word, a character of a script without spaces, or a lone mark.
_TOKEN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+(?:['\u2019]\w+)*|\S")
_ASCII_TOKEN = re.compile(r"\w+(?:'\w+)*|\S", re.ASCII)  # the same tokens, twice as fast
_RUNS = re.compile(r"(.)\1+")


def tokenize(text: str) -> list[str]:
    if text.isascii() and text.isprintable():
        return _ASCII_TOKEN.findall(text)
    return _TOKEN.findall(unicodedata.normalize("NFC", text))


def hash_terms(terms: list[str]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, terms)), np.uint64, len(terms))


class Terms(Feature):
    """Words and runs of words, shape (terms,). `kind` says how their counts are weighted."""

    ngrams: int = pydantic.Field(default=1, ge=1, le=5)
    lowercase: bool = True

    def columns(self) -> dict[str, Any]:
        return {"terms": pa.large_list(pa.uint64())}

    def terms(self, text: str) -> list[str]:
        words = tokenize(text.lower() if self.lowercase else text)
        runs = (
            words[at : at + n]
            for n in range(2, self.ngrams + 1)
            for at in range(len(words) - n + 1)
        )
        return [*words, *map(" ".join, runs)]

    def extract(self, example: Example) -> Record:
        return {"terms": hash_terms(self.terms(example.text or ""))}


class WordWindows(Feature):
    """For each word, the word at each place in a window around it. Shape (words, slots)."""

    context: int = pydantic.Field(default=2, ge=0, le=20)  # words on each side
    spelling: bool = False  # adds the word's last two and three letters, and its shape
    lowercase: bool = True

    def columns(self) -> dict[str, Any]:
        slots = 2 * self.context + 1 + 3 * self.spelling
        return {
            "terms": pa.large_list(pa.list_(pa.uint64(), slots)),
            "words": pa.large_list(pa.large_string()),
        }

    def extract(self, example: Example) -> Record:
        text = example.text or ""
        if not (words := text.split() if example.tags else tokenize(text)):
            raise BadMedia("has no words")
        edge = [""] * self.context
        hashes = hash_terms(edge + [w.lower() if self.lowercase else w for w in words] + edge)
        slots = [hashes[at : at + len(words)] for at in range(2 * self.context + 1)]
        if self.spelling:
            slots += [hash_terms([word[-size:].lower() for word in words]) for size in (2, 3)]
            slots.append(hash_terms([_shape(word) for word in words]))
        # The same word in another slot is another term.
        terms = np.stack(slots, axis=1) + np.arange(len(slots), dtype=np.uint64)
        return {"terms": terms, "words": words}


def _shape(word: str) -> str:
    """`McCoy-22` has the shape `AaAa-0`."""
    kinds = (
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word
    )
    return _RUNS.sub(r"\1", "".join(kinds))
