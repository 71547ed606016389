"""Where NMN gets its layouts: from a small grammar, from spaCy, or from supplied parses."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.tasks.vqa.reasoning.layouts import Layout, layout_of
from mmflow.tasks.vqa.reasoning.parses import (
    Parse,
    Word,
    parse_with_spacy,
    question_key,
    read_parses,
)
from mmflow.tasks.vqa.reasoning.syntax import layout_by_grammar
from mmflow.training.model import Facts

_ENOUGH = 0.95  # of the training questions, which the grammar must parse to be chosen
_PARSED_AT_ONCE = 10_000


def survey_parser(config: Any, questions: Sequence[str]) -> Facts:
    """Return the `parser` for these training questions, and any supplied `parses`."""
    if config.parses:
        parses = read_parses(config.parses)
        if not any(question_key(question) in parses for question in questions):
            raise MmflowError(
                f"{config.parses} has none of the training questions, such as {questions[0]!r}. "
                "Give each sentence a line `# text = ...` with its question."
            )
        packed = np.frombuffer(zlib.compress(json.dumps(parses).encode()), np.uint8)
        return {"parser": "conllu", "parses": packed.copy()}
    if config.parser:
        return {"parser": config.parser}
    is_parsed = [layout_by_grammar(question) is not None for question in questions]
    return {"parser": "grammar" if np.mean(is_parsed) >= _ENOUGH else "spacy"}


class LayoutSource:
    """Lays out questions, each only once.

    Args:
        config: The model's settings.
        facts: What `survey_parser` gave. A model of format 1 has none, and uses the grammar.
    """

    def __init__(self, config: Any, facts: Facts) -> None:
        self._parser, self._spacy_model = facts.get("parser", "grammar"), config.spacy_model
        self._supplied = json.loads(zlib.decompress(facts["parses"])) if "parses" in facts else {}
        self._known: dict[str, Layout | None] = {}

    def parses(self, questions: Sequence[str]) -> list[Parse]:
        """Return each question's dependency parse, which is empty if there is none."""
        if self._parser == "spacy":
            return parse_with_spacy(self._spacy_model, questions)
        listed = (self._supplied.get(question_key(question), ()) for question in questions)
        return [[Word(*word) for word in words] for words in listed]

    def layouts(self, questions: Sequence[str]) -> list[Layout | None]:
        """Return each question's modules in prefix order, or None where it has no parse."""
        new = [question for question in dict.fromkeys(questions) if question not in self._known]
        for start in range(0, len(new), _PARSED_AT_ONCE):
            some = new[start : start + _PARSED_AT_ONCE]
            if self._parser == "grammar":
                found = list(map(layout_by_grammar, some))
            else:
                found = list(map(layout_of, self.parses(some)))
            self._known.update(zip(some, found, strict=True))
        return [self._known[question] for question in questions]
