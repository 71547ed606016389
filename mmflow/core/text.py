"""Unicode's rules for comparing text and for finding its words."""

import unicodedata

import regex

# The letters of scripts that put no spaces between words.
UNSPACED = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{lb=SA}\p{Tibetan}]&&\w]"
JOINERS = "\u200c\u200d"  # invisible, and yet a part of spelling in Persian and in India

_INVISIBLE = regex.compile(rf"(?V1)[\p{{Default_Ignorable_Code_Point}}--[{JOINERS}]]")
# NFKC would take Thai and Lao SARA AM apart, and nobody writes it so.
_NOT_SARA_AM = regex.compile("[^\u0e33\u0eb3]+")
_TURKIC = ("tr", "az")  # in which the dot of an i is kept in both cases


def plain_forms(text: str) -> str:
    """Remove invisible characters other than joiners, and normalise the text to NFKC.

    This gives full-width letters their ordinary form, for example.
    """
    if text.isascii():
        return text
    text = _INVISIBLE.sub("", text).replace("\u00b4", "'")  # NFKC would make that accent a space
    return _NOT_SARA_AM.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)


def lower(text: str, language: str | None) -> str:
    """Convert text to lower case, by the rules of a language code such as "tr"."""
    if _is_turkic(language):
        text = text.replace("I", "\u0131")
    return text.replace("\u0130", "i").lower()


def upper(text: str, language: str | None) -> str:
    """Convert text to upper case, by the rules of a language code such as "tr"."""
    return (text.replace("i", "\u0130") if _is_turkic(language) else text).upper()


def _is_turkic(language: str | None) -> bool:
    return language is not None and language.partition("-")[0] in _TURKIC


def dictionary_words(text: str) -> list[str]:
    """Split Chinese, Japanese, Thai, Lao, Khmer or Burmese text into words with ICU."""
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(text, "und"))
