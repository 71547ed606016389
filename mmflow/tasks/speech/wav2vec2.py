"""CTC on a published encoder from transformers, such as wav2vec 2.0 (Baevski et al., 2020)."""

import re
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.core.hub import from_hub
from mmflow.data.networks.audio import keeps_steps
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import parse_encoder
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.alphabet import NO_ALPHABET, extended, published_alphabet, without_accents
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.fine_tuning import (
    FineTuning,
    PublishedSettings,
    encoder_block,
    fast_predictions,
    hours_of,
    published_inputs,
    survey_published,
)
from mmflow.tasks.speech.inputs import SpeechInputs
from mmflow.tasks.speech.text import in_capitals
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Run
from mmflow.training.neural import fetch_published_weights

# Published names say how many hours of LibriSpeech a model was tuned on.
_LEARNED_LIBRISPEECH = re.compile(r"960|100h|librispeech", re.IGNORECASE)
_ACCENT_HANDICAP = 3  # by which the logit of a new accented letter starts below the plain one's


class Wav2Vec2(Ctc):
    """A published recogniser as it is, or any published encoder tuned to the transcripts' letters.

    Its fact `columns` holds the head's row for the blank, and then for each unit.
    """

    class Config(Ctc.Config, PublishedSettings):
        units: Literal["char"] = "char"
        name: str = "facebook/wav2vec2-base-960h"
        train: FineTuning = FineTuning()

        @pydantic.model_validator(mode="after")
        def _reads_only_the_waveform(self) -> Self:
            if self.encoders or self.front_end or self.modalities not in (None, ["audio"]):
                raise ValueError("it reads only the waveform. For more, use `model: encoder_ctc`.")
            return self

    needs = {"audio": ("waveform",)}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        self.head = nn.Linear(self.bands, _head_size(facts))
        self.register_buffer("_columns", torch.tensor(facts["columns"]), persistent=False)
        prefix = self.speech_inputs.encoded[0].encoder.network.model.base_model_prefix
        self.moved_weights = {  # type: ignore[misc]
            f"network.{prefix}": "speech_inputs.encoded.0.encoder.network.model",
            "network.lm_head": "head",
        }

    def new_inputs(self) -> SpeechInputs:
        config, network = self.config, self.facts["network"]
        layers = network.get("encoder_layers") or network["num_hidden_layers"]
        tune = config.tuned_part(layers, self.facts) if keeps_steps(network) else bool(config.tune)
        return published_inputs(config, self.facts, parse_encoder(encoder_block(config, tune)))

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        if not (_has_head(config.published()) or config.tune):
            raise MmflowError(
                f"{config.source} has no CTC head, and so must learn one. Set `tune: true`."
            )

    @classmethod
    def pretrained_on(cls, config: Any, data: Dataset) -> Rows:
        name = config.folder.name if config.folder else config.name
        if data.manifest.get("corpus") == "librispeech" and _LEARNED_LIBRISPEECH.search(name):
            return np.flatnonzero([split == "train" for split in data.values("split")])
        return super().pretrained_on(config, data)

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts, texts = survey_published(config, data, rows), data.values("text", rows)
        alphabet = _alphabet_of(config, facts)
        if config.tune:
            alphabet = extended(alphabet, texts, data.language)
        units: Facts = {"kind": "char", "symbols": [*alphabet.rows], "lexicon": {}}
        return facts | {
            "units": units | {"language": data.language, "capitals": in_capitals(texts)},
            "columns": [alphabet.blank, *alphabet.rows.values()],
            "head_size": alphabet.size,
        }

    @classmethod
    def extend_facts(cls, config: Any, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        if not config.tune:
            return {}
        changed = super().extend_facts(config, facts, data, rows)
        added = len((facts | changed)["units"]["symbols"]) - len(facts["units"]["symbols"])
        size = _head_size(facts)
        columns = [*facts["columns"], *range(size, size + added)]
        return changed | {
            "columns": columns,
            "head_size": size + added,
            "hours": hours_of(data, rows),
        }

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        """An untuned model runs once on each test utterance, and on no training utterance."""
        if self.config.tune:
            super().cache_frozen_work(data, run)

    def learn(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        if _has_head(self.facts["network"]) and not self.config.init_from:
            self._fetch_head()
        if self.config.tune:
            return super().learn(data, fold, run)
        fetch_published_weights(self)
        return {}

    @torch.no_grad()
    def _fetch_head(self) -> None:
        """A new letter starts as its plain form, if that is known, or as an average one."""
        config = self.config
        head = from_hub("AutoModelForCTC", config.source, config.revision).lm_head
        known = _alphabet_of(config, self.facts).rows
        letters = [row for letter, row in known.items() if letter.isalpha()]
        self.head.weight[: len(head.weight)] = head.weight
        self.head.bias[: len(head.bias)] = head.bias
        for letter, row in zip(self.units.symbols, self.facts["columns"][1:], strict=True):
            if letter not in known:
                plain = without_accents(letter)
                sources = [known[plain]] if plain in known else letters
                self.head.weight[row] = head.weight[sources].mean(dim=0)
                handicap = _ACCENT_HANDICAP if plain in known else 0
                self.head.bias[row] = head.bias[sources].mean() - handicap

    def learned_from(self, fold: Fold) -> Rows:
        return super().learned_from(fold)[: None if self.config.tune or self.config.decoder else 0]

    def logits(self, batch: Batch) -> torch.Tensor:
        with fast_predictions(self):
            return super().logits(batch)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.head(features).index_select(2, self.get_buffer("_columns"))


def _head_size(facts: Facts) -> int:
    return facts.get("head_size") or facts["network"]["vocab_size"]


def _has_head(published: dict[str, Any]) -> bool:
    return any(kind.endswith("ForCTC") for kind in published.get("architectures") or ["ForCTC"])


def _alphabet_of(config: Any, facts: Facts) -> Any:
    if not _has_head(facts["network"]):
        return NO_ALPHABET
    return published_alphabet(config.source, config.revision, facts["network"]["vocab_size"])
