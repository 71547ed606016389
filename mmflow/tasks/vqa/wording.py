"""A question's words, and their numbers in a vocabulary."""

from collections.abc import Iterable

import numpy as np
import torch

from mmflow.data.features.text import WordBreaks, tokenize
from mmflow.data.shards import Dataset, Rows
from mmflow.training.collator import Batch

PADDING, UNKNOWN = 0, 1


def words_of(question: str, word_breaks: WordBreaks = "unicode") -> list[str]:
    """Split a question into lower-case tokens, without question marks and full stops."""
    return [word for word in tokenize(question.lower(), word_breaks) if word not in "?.\uff1f"]


def list_words(questions: Iterable[str]) -> list[str]:
    """Return the distinct words of the questions, sorted."""
    return sorted({word for question in set(questions) for word in words_of(question)})


class Vocabulary:
    """Maps words to token ids. The `words` are numbered from 2, after PADDING and UNKNOWN."""

    def __init__(self, words: list[str], word_breaks: WordBreaks = "unicode") -> None:
        self._word_breaks: WordBreaks = word_breaks
        self._numbers = {word: number for number, word in enumerate(words, UNKNOWN + 1)}

    def __len__(self) -> int:
        return len(self._numbers) + 2

    def words_of(self, question: str) -> list[str]:
        """Return a question's words, in the order in which `encode` numbers them."""
        return words_of(question, self._word_breaks)

    def numbered_words(self, question: str) -> list[str]:
        """Return what is looked up for each of those words."""
        return self.words_of(question)

    def encode(self, questions: list[str]) -> np.ndarray:
        """Return token ids, (questions, longest), padded with PADDING.

        A question without words becomes a single UNKNOWN.
        """
        rows = [
            [self._numbers.get(w, UNKNOWN) for w in self.numbered_words(q)] or [UNKNOWN]
            for q in questions
        ]
        longest = max(map(len, rows))
        return np.array([row + [PADDING] * (longest - len(row)) for row in rows])

    def inputs(self, data: Dataset, rows: Rows) -> Batch:
        """Return `words`: what `encode` gives for these questions."""
        return {"words": torch.from_numpy(self.encode(data.values("text", rows)))}

    def unknown(self, question: str) -> list[str]:
        """Return the question's distinct words that the vocabulary lacks, in order."""
        return [
            word
            for word in dict.fromkeys(self.numbered_words(question))
            if word not in self._numbers
        ]
