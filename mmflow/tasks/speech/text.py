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
from mmflow.core.text import JOINERS, UNSPACED, lower, plain_forms, upper
from mmflow.tasks.speech.pieces import splitter, train_pieces

SPACE = " "  # the unit between words, unless the units are words
_NOISE_TAG = re.compile(r"\[[^\[\]]{1,40}\]|<[^\s<>]{1,40}>|\+\+\w+\+\+")
_STRAY_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")
_DIGIT = re.compile(r"\d")
# With the marks that change its value: a sign, points and the like between digits, and a percent.
_NUMBER = re.compile(r"((?:(?<![\w-])-)?\d+(?:[.,:/]\d+)*%?)")
_UNSPACED = regex.compile(f"(?V1){UNSPACED}")
_WITHOUT_JOINERS = str.maketrans("", "", JOINERS)
_PROBABILITY = re.compile(r"\d*\.\d+([eE]-?\d+)?|\d[eE]-\d+|1")
_VARIANT = re.compile(r"\(\d+\)$")


class _Punctuation(dict[int, str]):
    """A table for `str.translate` that fills as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_mark = unicodedata.category(character).startswith("P")
        self[code] = "'" if character in "'\u2019" else " " if is_mark else character
        return self[code]


_PUNCTUATION = _Punctuation()


def normalize(text: str, language: str | None = None) -> str:
    """Return a transcript in the form that a model learns.

    That is in lower case with single spaces, and without noise tags such as `[cough]`, invisible
    characters or punctuation. Apostrophes inside words stay, and so do the marks of a number.
    """
    text = lower(_NOISE_TAG.sub(" ", plain_forms(text)), language)
    if _DIGIT.search(text):
        pieces = _NUMBER.split(text.replace("\u2212", "-"))  # every second piece is a number
        pieces[::2] = [piece.translate(_PUNCTUATION) for piece in pieces[::2]]
        text = "".join(pieces)
    else:
        text = text.translate(_PUNCTUATION)
    if "'" in text:
        text = _STRAY_APOSTROPHE.sub(" ", text)
    return " ".join(text.split())


def alterations(texts: Iterable[str], language: str | None = None) -> dict[str, Counter[str]]:
    """Count what `normalize` changes in transcripts, and what it leaves that may surprise.

    Returns:
        For each kind of change that occurs, its description and the counts of what it applies to.
    """
    tags, lost, numbers, capitals, empty = (Counter[str]() for _ in range(5))
    for text in texts:
        tags.update(_NOISE_TAG.findall(text))
        plain, untagged = normalize(text, language), _NOISE_TAG.sub(" ", text)
        lowered = lower(untagged, language)
        capitals["transcripts"] += lowered != untagged
        gone = Counter(lowered) - Counter(plain)
        lost.update({repr(letter): n for letter, n in gone.items() if not letter.isspace()})
        numbers.update(_NUMBER.findall(plain))
        empty[text] += not plain
    changes = {
        "noise tags are dropped": tags,
        "these characters are dropped or replaced": lost,
        "capitals are lowered": capitals,
        "numbers stay as digits, which are hard to learn": numbers,
        "nothing is left of": empty,
    }
    return {change: +counts for change, counts in changes.items() if +counts}


def comparable(text: str, language: str | None = None) -> str:
    """Return a transcript as it is scored: normalised, without joiners, and case-folded."""
    text = normalize(text, language)
    return text if text.isascii() else text.translate(_WITHOUT_JOINERS).casefold()


def is_unspaced(text: str) -> bool:
    """Return whether most letters are of scripts that put no spaces between words."""
    return 2 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text))


def plain_phone(name: str) -> str:
    """Lower a phone's case and drop its stress, so that a lexicon's `AH0` is a corpus's `ah`."""
    return name.lower().rstrip("012") or name


def read_pronunciations(path: Path, language: str | None = None) -> dict[str, list[list[str]]]:
    """Read a pronunciation dictionary with lines such as `HELLO  HH AH L OW`.

    Returns:
        For each normalised word, its pronunciations in the file's order, each a list of phones.
    """
    lexicon: dict[str, list[list[str]]] = {}
    for number, line in numbered_lines(path):
        if line.startswith((";;;", "#")):
            continue
        word, *phones = line.partition(" #")[0].split()
        # Kaldi's and the Montreal Forced Aligner's can have probabilities before the phones.
        while phones[1:] and _PROBABILITY.fullmatch(phones[0]):
            del phones[0]
        if not phones:
            raise MmflowError(f"{path}, line {number}: write the phones of {word!r} after it.")
        lexicon.setdefault(lower(_VARIANT.sub("", word), language), []).append(phones)
    # `A.` and `'EM` lose their marks too, and must not displace the entries for `A` and `EM`.
    plain = {word: variants for word, variants in lexicon.items() if normalize(word) == word}
    for word, variants in lexicon.items():
        if len(normalize(word).split()) == 1:
            plain.setdefault(normalize(word), variants)
    return plain


def read_lexicon(path: Path, language: str | None = None) -> dict[str, list[str]]:
    """Read a pronunciation dictionary, and keep only the first pronunciation of each word."""
    return {word: variants[0] for word, variants in read_pronunciations(path, language).items()}


def survey_units(
    texts: Sequence[str],
    kind: str,
    lexicon_file: Path | None,
    language: str | None = None,
    bpe_size: int = 0,
) -> dict[str, Any]:
    """Build a model's output vocabulary from the training transcripts.

    Args:
        texts: The training transcripts.
        kind: "char", "bpe", "word" or "phone".
        lexicon_file: A pronunciation dictionary with every word. Only "phone" needs it.
        language: A language code, for the rules of letter case.
        bpe_size: The most pieces of words, for "bpe".

    Returns:
        The keyword arguments of `Units`.
    """
    words = Counter(word for text in texts for word in normalize(text, language).split())
    if not words:
        raise MmflowError("The training transcripts are all empty. Check the corpus's text.")
    lexicon, extra = {}, {}
    if kind == "word":
        symbols = set(words)
    elif kind == "bpe":
        extra["bpe"], pieces = train_pieces(words, bpe_size)
        symbols = {SPACE, *pieces}
    elif kind == "char":
        symbols = {SPACE, *"".join(words)}
    else:
        assert lexicon_file
        lexicon = read_lexicon(lexicon_file, language)
        if absent := sorted(words.keys() - lexicon.keys()):
            raise MmflowError(
                f"{lexicon_file} lacks {len(absent)} words of the training transcripts, such as "
                f"{', '.join(absent[:5])}. Add them, or use `units: char`."
            )
        # Frequent words come first, and so win among homophones.
        lexicon = {word: lexicon[word] for word, _ in words.most_common()} | lexicon
        symbols = {SPACE, *(phone for word in words for phone in lexicon[word])}
    return {
        "kind": kind,
        "symbols": sorted(symbols),
        "lexicon": lexicon,
        "capitals": in_capitals(texts),
        "language": language,
    } | extra


def without_noise_tags(text: str) -> str:
    """Return a transcript with a space in place of each tag such as `[cough]`."""
    return _NOISE_TAG.sub(" ", text)


def in_capitals(texts: Iterable[str]) -> bool:
    """Return whether the transcripts are written all in upper case, apart from noise tags."""
    return without_noise_tags(" ".join(texts)).isupper()


class Units:
    """A tokenizer that turns text into unit numbers and back. Number 0 is CTC's blank.

    Args:
        kind: What a unit is: "char", "bpe", "word" or "phone".
        symbols: The units, which are numbered from 1.
        lexicon: Each word's phones, for "phone". Among homophones, the first word is decoded.
        capitals: Whether decoded text is put in upper case.
        language: A language code, for the rules of letter case.
        bpe: What `train_pieces` gave, for "bpe".
    """

    def __init__(
        self,
        kind: str,
        symbols: list[str],
        lexicon: dict[str, list[str]],
        capitals: bool,
        language: str | None = None,
        bpe: str | None = None,
    ) -> None:
        self.kind, self.symbols, self.lexicon, self.capitals = kind, symbols, lexicon, capitals
        self.language = language
        self._split = splitter(bpe) if bpe else list
        self.numbers = {symbol: number for number, symbol in enumerate(symbols, start=1)}
        self.words: dict[tuple[str, ...], str] = {}
        for word, phones in lexicon.items():
            self.words.setdefault(tuple(phones), word)

    def __len__(self) -> int:
        return len(self.symbols) + 1

    def number_of(self, symbol: str) -> int:
        """Return a symbol's number, or 0 if it is unknown.

        A phone that is not found as it is written is looked up as its `plain_phone`.
        """
        fallback = self.numbers.get(plain_phone(symbol), 0) if self.kind == "phone" else 0
        return self.numbers.get(symbol, fallback)

    def cased(self, text: str) -> str:
        """Return the text in upper case if the training transcripts were, and else unchanged."""
        return upper(text, self.language) if self.capitals else text

    def spell(self, text: str) -> list[str]:
        """Normalise a transcript and split it into symbols.

        All units but words have `SPACE` between words. With phones, a word that the lexicon lacks
        stays whole, as one symbol.
        """
        words = normalize(text, self.language).split()
        if self.kind == "word":
            return words
        return [symbol for word in words for symbol in (SPACE, *self.spell_word(word))][1:]

    def spell_word(self, word: str) -> list[str]:
        """Split one normalised word into symbols."""
        return self._split(word) if self.spell_any_word else self.lexicon.get(word, [word])

    @property
    def spell_any_word(self) -> bool:
        """Whether they are characters or pieces, and so need no list of words."""
        return self.kind in ("char", "bpe")

    def encode(self, text: str) -> list[int]:
        """Return a transcript's unit numbers. An unknown symbol raises `MmflowError`."""
        try:
            return [self.numbers[symbol] for symbol in self.spell(text)]
        except KeyError as symbol:
            raise MmflowError(
                f"The model that this one starts from has no unit {symbol}, which {text!r} needs. "
                "Train from scratch, or start from a model whose units cover this corpus."
            ) from None

    def decode(self, numbers: Iterable[int]) -> dict[str, Any]:
        """Turn unit numbers, without blanks, into a prediction.

        Returns:
            A dictionary with `text`. With phones it also has `phones`, and each word of the text is
            the lexicon's nearest by edit distance.
        """
        symbols = [self.symbols[number - 1] for number in numbers]
        if self.kind == "phone":
            spellings = [part.split() for part in "\t".join(symbols).split(SPACE) if part.strip()]
            text = " ".join(self._nearest_word(tuple(phones)) for phones in spellings)
            extra = {"phones": " ".join(symbol for symbol in symbols if symbol != SPACE)}
        else:
            separator = " " if self.kind == "word" else ""
            text = " ".join(separator.join(symbols).split())
            extra = {}
        return {"text": self.cased(text)} | extra

    def _nearest_word(self, phones: tuple[str, ...]) -> str:
        if phones not in self.words:
            nearest = process.extractOne(phones, self.words.keys(), scorer=Levenshtein.distance)
            assert nearest  # a lexicon is never empty
            phones = nearest[0]
        return self.words[phones]
