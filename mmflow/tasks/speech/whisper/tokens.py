"""Whisper's tokenizer and special tokens, which a model keeps among its facts."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.hub import from_hub
from mmflow.core.text import lower, upper
from mmflow.tasks.speech.text import in_capitals, without_noise_tags
from mmflow.training.model import Facts


def survey_tokens(config: Any, texts: Sequence[str], language: str | None) -> Facts:
    """Return what `Tokens` needs, given the training transcripts and the dataset's language."""
    tokenizer = from_hub("AutoTokenizer", config.source, config.revision)
    generation = from_hub("GenerationConfig", config.source, config.revision)
    marks = getattr(generation, "lang_to_id", None) or {}
    languages = {mark.strip("<|>"): token for mark, token in marks.items()}
    chosen = _whisper_code(config.language or language or "")
    if config.language and chosen not in (known := [*languages] or ["en"]):
        raise MmflowError(
            f"{config.source} has no language {config.language!r}. {suggest(chosen, known)} For a "
            "language that it has not learned, name a related one, and set `tune: true`."
        )
    number = tokenizer.convert_tokens_to_ids
    special = {
        "start": number("<|startoftranscript|>"),
        "end": number("<|endoftext|>"),
        "transcribe": number("<|transcribe|>"),
        "no_timestamps": number("<|notimestamps|>"),
        "languages": languages,
        "language": chosen if chosen in languages else None,
        "suppressed": generation.suppress_tokens or [],
        "suppressed_first": generation.begin_suppress_tokens or [],
        "alignment_heads": getattr(generation, "alignment_heads", None),
        "capitals": bool(config.tune) and in_capitals(texts),
    }
    stored = np.frombuffer(tokenizer.backend_tokenizer.to_str().encode(), np.uint8)
    return {"tokens": special, "tokenizer": stored.copy()}


def _whisper_code(language: str) -> str:
    """`cy` for cy, cy-GB or Welsh."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    code = re.split("[-_]", language.lower())[0]
    return TO_LANGUAGE_CODE.get(code, code)


class Tokens:
    """Turns text into tokens and back.

    Attributes:
        language: The code of the model's language. If it is None, each utterance's is detected.
        languages: The token of each code. A model of English alone has none.
        no_speech: What the model expects first where nobody speaks.
    """

    def __init__(self, facts: Facts) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_str(facts["tokenizer"].tobytes().decode())
        self._tokenizer.encode_special_tokens = True  # so that a transcript stays text
        self.special = special = facts["tokens"]
        self.start: int = special["start"]
        self.end: int = special["end"]
        self.no_speech: int = special["no_timestamps"] - 1
        self.language: str | None = special["language"]
        self.languages: dict[str, int] = special["languages"]

    def prompt(self, language: str | None) -> list[int]:
        """Return the tokens that ask for a transcript without times."""
        task = [self.languages[language], self.special["transcribe"]] if language else []
        return [self.start, *task, self.special["no_timestamps"]]

    def encode(self, text: str) -> list[int]:
        """Return a transcript's tokens. Text in capitals would fall apart, so it is lowered."""
        text = " ".join(without_noise_tags(text).split())
        text = lower(text, self.language) if self.special["capitals"] else text
        return self._tokenizer.encode(f" {text}", add_special_tokens=False).ids if text else []

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens, with any space in front."""
        text = self._tokenizer.decode(list(tokens))
        return upper(text, self.language) if self.special["capitals"] else text
