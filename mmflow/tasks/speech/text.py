"""Transcripts, and the units that a model spells them in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import regex
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.core.files import numbered_lines

SPACE = " "  # the unit between words, for characters and phones
_STRAY_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")
_UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_VARIANT = re.compile(r"\(\d+\)$")


class _Punctuation(dict[int, str]):
    """A table for `str.translate` that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_mark = unicodedata.category(character).startswith("P")
        self[code] = "'" if character in "'\u2019" else " " if is_mark else character
        return self[code]


_PUNCTUATION = _Punctuation()


def normalize(text: str) -> str:
    """NFC, lower case, single spaces, and no punctuation but apostrophes inside words."""
    text = unicodedata.normalize("NFC", text).lower().translate(_PUNCTUATION)
    return " ".join(_STRAY_APOSTROPHE.sub(" ", text).split())


def is_unspaced(text: str) -> bool:
    """Whether most of its letters are of scripts that put no spaces between words."""
    return 2 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text))


def plain_phone(name: str) -> str:
    """Lower case, and without a mark of stress, so that a lexicon's `AH0` is a corpus's `ah`."""
    return name.lower().rstrip("012") or name


def read_pronunciations(path: Path) -> dict[str, list[list[str]]]:
    """Each word's, from lines such as `HELLO  HH AH L OW`."""
    lexicon: dict[str, list[list[str]]] = {}
    for number, line in numbered_lines(path):
        if line.startswith((";;;", "#")):
            continue
        word, *phones = line.partition(" #")[0].split()
        if not phones:
            raise MmflowError(f"{path}, line {number}: write the phones of {word!r} after it.")
        lexicon.setdefault(_VARIANT.sub("", word).lower(), []).append(phones)
    # `A.` and `'EM` lose their marks too, and must not displace the entries for `A` and `EM`.
    plain = {word: ways for word, ways in lexicon.items() if normalize(word) == word}
    for word, ways in lexicon.items():
        if len(normalize(word).split()) == 1:
            plain.setdefault(normalize(word), ways)
    return plain


def read_lexicon(path: Path) -> dict[str, list[str]]:
    return {word: ways[0] for word, ways in read_pronunciations(path).items()}


def survey_units(texts: Sequence[str], kind: str, lexicon_file: Path | None) -> dict[str, Any]:
    """The arguments of `Units`, from training transcripts alone."""
    words = Counter(word for text in texts for word in normalize(text).split())
    if not words:
        raise MmflowError("The training transcripts are all empty. Check the corpus's text.")
    lexicon = {}
    if kind == "word":
        symbols = set(words)
    elif kind == "char":
        symbols = {SPACE, *"".join(words)}
    else:
        assert lexicon_file
        lexicon = read_lexicon(lexicon_file)
        if absent := sorted(words.keys() - lexicon.keys()):
            raise MmflowError(
                f"{lexicon_file} lacks {len(absent)} words of the training transcripts, such as "
                f"{', '.join(absent[:5])}. Add them, or use `units: char`."
            )
        # Frequent words come first, and so win among homophones.
        lexicon = {word: lexicon[word] for word, _ in words.most_common()} | lexicon
        symbols = {SPACE, *(phone for word in words for phone in lexicon[word])}
    capitals = "".join(texts).isupper()
    return {"kind": kind, "symbols": sorted(symbols), "lexicon": lexicon, "capitals": capitals}


class Units:
    """Text to unit numbers and back. Number 0 is CTC's blank."""

    def __init__(
        self, kind: str, symbols: list[str], lexicon: dict[str, list[str]], capitals: bool
    ) -> None:
        self.kind, self.symbols, self.lexicon, self.capitals = kind, symbols, lexicon, capitals
        self.numbers = {symbol: number for number, symbol in enumerate(symbols, start=1)}
        self.words: dict[tuple[str, ...], str] = {}
        for word, phones in lexicon.items():
            self.words.setdefault(tuple(phones), word)

    def __len__(self) -> int:
        return len(self.symbols) + 1

    def number_of(self, symbol: str) -> int:
        """0 if there is none."""
        loosely = self.numbers.get(plain_phone(symbol), 0) if self.kind == "phone" else 0
        return self.numbers.get(symbol, loosely)

    def cased(self, text: str) -> str:
        return text.upper() if self.capitals else text

    def spell(self, text: str) -> list[str]:
        words = normalize(text).split()
        if self.kind == "word":
            return words
        spellings = (
            word if self.kind == "char" else self.lexicon.get(word, [word]) for word in words
        )
        return [symbol for spelling in spellings for symbol in (SPACE, *spelling)][1:]

    def encode(self, text: str) -> list[int]:
        try:
            return [self.numbers[symbol] for symbol in self.spell(text)]
        except KeyError as symbol:
            raise MmflowError(
                f"The model that this one starts from has no unit {symbol}, which {text!r} needs. "
                "Train from scratch, or start from a model whose units cover this corpus."
            ) from None

    def decode(self, numbers: Iterable[int]) -> dict[str, Any]:
        symbols = [self.symbols[number - 1] for number in numbers]
        if self.kind == "phone":
            spellings = [part.split() for part in "\t".join(symbols).split(SPACE) if part.strip()]
            text = " ".join(self._nearest_word(tuple(phones)) for phones in spellings)
            extra = {"phones": " ".join(symbol for symbol in symbols if symbol != SPACE)}
        else:
            text, extra = " ".join((" " if self.kind == "word" else "").join(symbols).split()), {}
        return {"text": self.cased(text)} | extra

    def _nearest_word(self, phones: tuple[str, ...]) -> str:
        if phones not in self.words:
            phones = process.extractOne(phones, self.words.keys(), scorer=Levenshtein.distance)[0]
        return self.words[phones]
