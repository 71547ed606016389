"""Dependency parses of questions: from spaCy, or from a CoNLL-U file."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines

_COLUMNS = 10
_LONGEST = 1_000  # characters of a question


class Word(NamedTuple):
    """A word of a parse, as CoNLL-U has it."""

    text: str
    lemma: str
    tag: str  # its universal part of speech
    head: int  # the number of the word that it depends on, from 1; 0 for a root
    relation: str


Parse = Sequence[Word]


def question_key(question: str) -> str:
    """Return what a question is looked up by, which ignores letter case and spaces."""
    return "".join(question.casefold().split())


def parse_with_spacy(model: str, questions: Iterable[str]) -> list[Parse]:
    """Parse questions with a spaCy pipeline. One that is far too long gets no words."""
    texts = (" ".join(text.split()) if len(text) <= _LONGEST else "" for text in questions)
    return [
        [Word(w.text, w.lemma_, w.pos_, 0 if w.head == w else w.head.i + 1, w.dep_) for w in parsed]
        for parsed in _pipeline(model).pipe(texts, batch_size=256)
    ]


@functools.cache
def _pipeline(model: str) -> Any:
    try:
        import spacy

        return spacy.load(model, exclude=["ner"])
    except (ImportError, OSError) as error:
        raise MmflowError(
            f"nmn needs a dependency parser for these questions, and cannot load spaCy's {model} "
            f"({str(error).partition('. ')[0]}). Run `pip install 'mmflow[parsing]'` and `python "
            f"-m spacy download {model}`, or name a CoNLL-U file of the questions under `parses`."
        ) from None


def read_parses(file: Path) -> dict[str, Parse]:
    """Return the sentences of a CoNLL-U file, by the `question_key` of their text."""
    parses: dict[str, Parse] = {}
    lines = enumerate((line.strip() for line in read_lines(file)), start=1)
    for is_sentence, block in itertools.groupby(lines, lambda pair: bool(pair[1])):
        text, words = "", []
        for number, line in block if is_sentence else ():
            if line.startswith("#"):
                key, _, value = line[1:].partition("=")
                text = value if key.strip() == "text" else text
            elif word := _word(line, file, number):
                words.append(word)
        if any(word.head > len(words) for word in words):
            raise MmflowError(f"{file}, before line {number + 1}: a head is no word. Mend it.")
        if words:
            parses[question_key(text or "".join(word.text for word in words))] = words
    return parses


def _word(line: str, file: Path, number: int) -> Word | None:
    """None for a multiword range or an empty node."""
    cells = line.split("\t") if "\t" in line else line.split()
    if len(cells) == _COLUMNS and not cells[0].isdecimal():
        return None
    if len(cells) != _COLUMNS or not cells[6].isdecimal():
        raise MmflowError(
            f"{file}, line {number} is not a parsed word in CoNLL-U. Give it ten columns with tabs "
            "between them, and the number of its head in the seventh."
        )
    lemma = cells[1] if cells[2] == "_" else cells[2]
    return Word(cells[1], lemma, cells[3], int(cells[6]), cells[7])
