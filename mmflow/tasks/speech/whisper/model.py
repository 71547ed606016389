"""Whisper as a model of the task `speech`."""

import itertools
from typing import Any, Literal

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.features.audio import Waveform
from mmflow.data.shards import Dataset, Rows
from mmflow.data.windows import cut_at_pauses
from mmflow.encoders import parse_encoder
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.collator import SpeechCollator
from mmflow.tasks.speech.fine_tuning import (
    FineTuning,
    PublishedSettings,
    encoder_block,
    fast_predictions,
    hours_of,
    published_inputs,
    survey_published,
)
from mmflow.tasks.speech.recordings import dataset_of
from mmflow.tasks.speech.settings import SpeechAugment
from mmflow.tasks.speech.whisper.decoder import Decoder, Memory
from mmflow.tasks.speech.whisper.encoder import STEP_SAMPLES, WhisperEncoder, find_clusters
from mmflow.tasks.speech.whisper.search import Hypothesis, languages_of, search
from mmflow.tasks.speech.whisper.times import timed_words
from mmflow.tasks.speech.whisper.tokens import Tokens, survey_tokens
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Prediction, Run
from mmflow.training.neural import Neural, fetch_published_weights
from mmflow.training.sampler import plan_inference

_ENCODER = {"huggingface": f"{WhisperEncoder.__module__}:{WhisperEncoder.__name__}"}
_PROMPT_TOKENS = 4
_IGNORED = -100  # cross_entropy's mark of a target that does not count
_DECODED_AT_ONCE = 16  # utterances. Each step reads all the decoder's weights, however few they are


class WhisperTuning(FineTuning):
    """All of its weights are published ones, and they soon forget at a higher rate."""

    lr: PositiveFloat = 1e-3
    backbone_lr: PositiveFloat | None = 5e-5


class Whisper(Neural):
    """Transcribes windows of 30 s. A longer recording is cut at its pauses."""

    class Config(Neural.Config, PublishedSettings):
        name: str = "openai/whisper-base"
        language: str | None = None  # by default the dataset's, or else detected in each utterance
        padding: Literal["sampled", "full"] = "sampled"  # the silence that fills a window
        augment: SpeechAugment = SpeechAugment()
        train: WhisperTuning = WhisperTuning()

        @pydantic.field_validator("language", mode="before")
        @classmethod
        def _no_is_norwegian(cls, language: Any) -> Any:
            """YAML 1.1 reads that code as false."""
            return "no" if language is False else language

    needs = {"audio": ("waveform",)}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        network = facts["network"]
        block = encoder_block(config, config.tuned_part(network["encoder_layers"], facts))
        block["clusters"] = facts["clusters"] if config.padding == "sampled" else []
        self.speech_inputs = published_inputs(config, facts, parse_encoder(block, _ENCODER))
        self.decoder = Decoder(config, network, config.tuned_part(network["decoder_layers"], facts))
        self.tokens = Tokens(facts)
        self.collator = SpeechCollator(self.speech_inputs, self.tokens)
        self._window_samples = network["max_source_positions"] * STEP_SAMPLES
        self._most_tokens: int = network["max_target_positions"]
        self.longest_seconds = self._window_samples / facts["sample_rate"]

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        config.augment.check_features(features)
        if config.published().get("model_type") != "whisper":
            raise MmflowError(f"{config.source} is no Whisper model. Try `model: wav2vec2`.")

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        tokens = survey_tokens(config, data.values("text", rows), data.language)
        is_sampled = config.padding == "sampled"
        clusters = find_clusters(config.source, config.revision) if is_sampled else []
        return survey_published(config, data, rows) | tokens | {"clusters": clusters}

    @classmethod
    def extend_facts(cls, config: Any, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        """The language, and the layers that learn, are those of the new speech."""
        if not config.tune:
            return {}
        tokens = survey_tokens(config, data.values("text", rows), data.language)
        return tokens | {"hours": hours_of(data, rows)}

    def cache_frozen_work(self, data: Dataset, run: Run) -> None:
        if self.config.tune:
            self.speech_inputs.cache_frozen_work(data, run, self.config.train.precision == "auto")

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        if not self.config.tune:
            fetch_published_weights(self)
            return {}
        too_long = int(np.sum(~self.learnable(data, fold.train)))
        return super().fit(data, fold, run) | {"too_long": too_long}

    def learned_from(self, fold: Fold) -> Rows:
        return super().learned_from(fold)[: None if self.config.tune else 0]

    def learnable(self, data: Dataset, rows: Rows) -> np.ndarray:
        counts = np.array([len(self.tokens.encode(text)) for text in data.values("text", rows)])
        fits_the_window = self.lengths(data, rows) <= self._window_samples
        return fits_the_window & (counts + _PROMPT_TOKENS <= self._most_tokens)

    def listen(self, batch: Batch) -> Memory:
        """Encode a batch of utterances."""
        states, lengths = self.speech_inputs.plain(batch)
        return self.decoder.remember(states, self._encoder.attention_bias(lengths, states.shape[1]))

    @property
    def _encoder(self) -> Any:
        return self.speech_inputs.encoded[0].encoder.network

    def loss(self, batch: Batch) -> Tensor:
        """The cross-entropy of each token of the transcripts, given the true ones before it."""
        memory, tokens = self.listen(batch), self.tokens
        languages = languages_of(self.decoder, memory, tokens)
        prompts = torch.tensor([tokens.prompt(each) for each in languages], device=self.device)
        texts = batch["units"].split(batch["unit_counts"].tolist())
        ended = [F.pad(text, (0, 1), value=tokens.end) for text in texts]
        targets = nn.utils.rnn.pad_sequence(ended, batch_first=True, padding_value=_IGNORED)
        given = torch.cat([prompts, targets[:, :-1].clamp(min=0)], dim=1)
        states = self.decoder(given, memory)[:, prompts.shape[1] - 1 :]
        is_real = targets != _IGNORED
        return F.cross_entropy(self.decoder.logits(states[is_real]), targets[is_real])

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        """Each has its `text`, and its `language` if that was detected."""
        is_long = self.lengths(data, rows) > self._window_samples
        short = iter(self.transcribe(data, rows[~is_long]))
        pairs = zip(rows, is_long, strict=True)
        return [self._of_long(data, row) if long else next(short) for row, long in pairs]

    def _of_long(self, data: Dataset, row: int) -> Prediction:
        rate = self.facts["sample_rate"]
        pieces = list(cut_at_pauses([data.arrays("audio")[row]], rate, self.longest_seconds))
        windows = dataset_of(pieces, Waveform(kind="waveform", modality="audio", sample_rate=rate))
        found = self.transcribe(windows, np.arange(len(pieces)))
        return found[0] | {"text": " ".join(piece["text"] for piece in found if piece["text"])}

    @torch.no_grad()
    def transcribe(self, data: Dataset, rows: Rows, timed: bool = False) -> list[Prediction]:
        """Predict rows that fit into one window. If `timed`, each also has its `words`."""
        self.eval()
        lengths, predictions = self.lengths(data, rows), [Prediction() for _ in rows]
        with fast_predictions(self):
            for positions in plan_inference(lengths, _DECODED_AT_ONCE):
                memory = self.listen(self.on_device(self.inputs(data, rows[positions])))
                found = search(self.decoder, memory, self.tokens, self._most_tokens)
                for place, position, each in zip(itertools.count(), positions, found):
                    prediction = predictions[position]
                    if not data.arrays("audio")[rows[position]].any():  # it would make words up
                        each.tokens.clear()
                    prediction["text"] = self.tokens.decode(each.tokens).strip()
                    if each.language != self.tokens.language:
                        prediction["language"] = each.language
                    if timed:
                        own = memory.take(torch.tensor([place], device=self.device))
                        prediction["words"] = self._words(each, own, int(lengths[position]))
        return predictions

    def _words(self, found: Hypothesis, memory: Memory, samples: int) -> list[Prediction]:
        if not found.tokens:
            return []
        prompt, by_layer = self.tokens.prompt(found.language), list[Tensor]()
        given = torch.tensor([prompt + found.tokens], device=self.device)
        self.decoder(given, memory, by_layer)
        if heads := self.tokens.special["alignment_heads"]:
            scores = torch.stack([by_layer[layer][0, head] for layer, head in heads])
        else:  # the paper's code then takes all heads of the upper half
            scores = torch.cat(by_layer[len(by_layer) // 2 :], dim=1)[0]
        scores = scores[:, len(prompt) - 1 :, self._encoder.sound_steps(samples)]
        return timed_words(found, scores, self.tokens, STEP_SAMPLES / self.facts["sample_rate"])
