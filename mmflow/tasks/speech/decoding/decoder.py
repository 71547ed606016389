"""A decoder: its lexicon and n-gram model, kept among a model's facts; and its best transcripts."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines
from mmflow.tasks.speech.decoding import ngrams
from mmflow.tasks.speech.decoding.kneser_ney import kneser_ney
from mmflow.tasks.speech.decoding.prefix_search import Scoring, Spellings, search
from mmflow.tasks.speech.decoding.settings import DecoderSettings
from mmflow.tasks.speech.decoding.trees import first_edges, grow
from mmflow.tasks.speech.text import SPACE, Units, normalize, read_pronunciations
from mmflow.training.model import Facts

# The names under which a model stores the fields of `NGrams`.
_NGRAM_FACTS = [f"ngrams.{name}" for name in ("edges", "starts", "chances", "backoffs", "shorter")]


def survey_decoder(settings: DecoderSettings, units: Units, texts: Iterable[str]) -> Facts:
    """Build a decoder's lexicon tree and n-gram model, to be stored among a model's facts.

    With phones, the words of `settings.lexicon` are also added to `units.lexicon`.

    Args:
        settings: The `decoder` block.
        units: The acoustic model's units.
        texts: The training transcripts, which are read only if `settings.order` is set.

    Returns:
        The facts that `Decoder` is made from.
    """
    if settings.order:
        lines = filter(str.strip, read_lines(settings.text)) if settings.text else ()
        sentences = (
            normalize(text, units.language).split() for text in itertools.chain(texts, lines)
        )
        vocabulary, model = kneser_ney(sentences, settings.order)
    else:
        entries = ngrams.read_arpa(settings.lm) if settings.lm else ()
        vocabulary, model = ngrams.build(entries, settings.lm)
    numbers = {word: number for number, word in enumerate(vocabulary)}
    listed = read_pronunciations(settings.lexicon, units.language) if settings.lexicon else {}
    if units.kind == "phone":
        for word, variants in listed.items():  # so that the model can time what its decoder hears
            units.lexicon.setdefault(word, variants[0])
        spelt = listed or {word: [phones] for word, phones in units.lexicon.items()}
    elif units.kind == "word":
        spelt = {word: [[word]] for word in listed or units.symbols}
    else:
        spelt = {
            word: [units.spell_word(word)] for word in listed or vocabulary[len(ngrams.MARKS) :]
        }
    ending = [SPACE] if SPACE in units.numbers else []
    words, spellings = [], []
    for word, variants in spelt.items():
        encoded = (tuple(map(units.number_of, symbols + ending)) for symbols in variants)
        for spelling in dict.fromkeys(encoded):
            if all(spelling):  # 0 stands for a symbol that the model lacks
                words.append(word)
                spellings.append(spelling)
    if spelt and not words:
        source = settings.lexicon or settings.lm or "its lexicon"
        raise MmflowError(
            f"The model's units spell no word of {source}. Use one in the same language and phones."
        )
    word_ids = dict(zip(dict.fromkeys(words), itertools.count()))
    in_model = np.array([numbers.get(word, ngrams.UNKNOWN) for word in word_ids], np.int64)
    lexicon = _tree(
        spellings, np.array([word_ids[word] for word in words], np.int64), in_model, model
    )
    # Letters can spell what no list holds, unless a lexicon says that there is nothing else.
    is_open = units.spell_any_word and not settings.lexicon
    unknown: float | None = None
    if is_open:
        unknown = settings.unknown_penalty if words else 0
    arrays = {f"spellings.{name}": array for name, array in lexicon._asdict().items()}
    arrays |= dict(zip(_NGRAM_FACTS, model, strict=True))
    return arrays | {"decoder": {"words": list(word_ids), "unknown": unknown}}


def _tree(
    spellings: list[Any], words: np.ndarray, in_model: np.ndarray, model: ngrams.NGrams
) -> Spellings:
    """Build the prefix tree of the spellings, with each node's unigram look-ahead score."""
    padded = np.array(list(itertools.zip_longest(*spellings, fillvalue=-1)), np.int64).T
    edges, nodes = grow(padded.reshape(len(spellings), max(map(len, spellings), default=0)))
    ahead = np.full(len(edges) + 1, -np.inf)
    np.maximum.at(ahead, nodes, model.probabilities[in_model[words] + 1])
    for _ in range(padded.shape[-1]):
        np.maximum.at(ahead, edges >> 32, ahead[1:].copy())
    ahead[0], order = 0, np.argsort(nodes, kind="stable")
    first_words = np.searchsorted(nodes[order], np.arange(len(edges) + 2))
    return Spellings(edges, first_edges(edges), first_words, words[order], in_model, ahead)


class Decoder:
    """A CTC beam search decoder, made from the `facts` that `survey_decoder` returns."""

    def __init__(self, settings: DecoderSettings, units: Units, facts: Mapping[str, Any]) -> None:
        self.settings, self.units, self.about = settings, units, facts["decoder"]
        self.lexicon = Spellings(*(facts[f"spellings.{name}"] for name in Spellings._fields))
        self.model = ngrams.NGrams(*(facts[name] for name in _NGRAM_FACTS))
        self.homophones = int(np.diff(self.lexicon.first_words).max())

    def best(self, log_probs: np.ndarray, weight: float, bonus: float) -> list[tuple[str, float]]:
        """Decode one utterance.

        Args:
            log_probs: (frames, units), the acoustic model's log probabilities.
            weight: The weight of the language model's log probability.
            bonus: The score that is added for each word.

        Returns:
            Up to `n_best` transcripts, best first, each with its log score.
        """
        settings, space = self.settings, self.units.numbers.get(SPACE, -1)
        probabilities = np.zeros((len(log_probs) + (space > 0), log_probs.shape[1]))
        probabilities[-1, space] = 1  # a further frame, whose space ends the last word
        probabilities[: len(log_probs)] = np.exp(log_probs)
        unknown = -np.inf if self.about["unknown"] is None else -float(self.about["unknown"])
        limits = (settings.beam, float(settings.threshold), float(settings.unit_threshold))
        scoring = Scoring(float(weight), float(bonus), unknown, space, *limits)
        prefixes, scores, trail = search(
            probabilities, self.lexicon, self.model, scoring, self.homophones
        )
        if (complete := prefixes["node"] == 0).any():
            prefixes, scores = prefixes[complete], scores[complete]
        # Prefixes with the same words can differ in their last unit.
        _, first, same = np.unique(prefixes["words"], return_index=True, return_inverse=True)
        totals = np.full(len(first), -np.inf)
        np.logaddexp.at(totals, same, scores)
        ranked = np.argsort(-totals, kind="stable")[: settings.n_best]
        return [
            (self._text(trail, int(prefixes["trail"][first[at]])), float(totals[at]))
            for at in ranked
        ]

    def _text(self, trail: np.ndarray, place: int) -> str:
        """Follow the back-pointers in `trail` from `place`, and return the transcript."""
        parts, in_unknown_word = [], False  # from the end; only an unknown word needs its units
        while place:
            place, token = trail.item(place, 0), trail.item(place, 1)
            if token < 0:
                parts.append(self.about["words"][-1 - token] + SPACE)
                in_unknown_word = False
            elif in_unknown_word or self.units.symbols[token - 1] == SPACE:
                in_unknown_word = True
                parts.append(self.units.symbols[token - 1])
        return self.units.cased("".join(reversed(parts)).strip())
