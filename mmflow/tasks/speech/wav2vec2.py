"""A pretrained CTC model from transformers, such as wav2vec 2.0 (Baevski et al., 2020)."""

import copy
import re
from typing import Any, Literal, Self

import numpy as np
import pydantic
import torch
from torch import nn

from mmflow.core.devices import has_bfloat16
from mmflow.core.errors import MmflowError
from mmflow.core.hub import HubModel, from_hub, quieten_hub, read_config
from mmflow.core.private_apis import waveform_output_lengths
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.text import SPACE, in_capitals
from mmflow.training.collator import Batch
from mmflow.training.model import Facts, Features, Run
from mmflow.training.train_settings import TrainSettings

_SHORTEST = 800  # samples; the convolutions need a few frames
_NO_SIZE = re.compile("^_|auto_map|implementation")  # settings that can name code to fetch
# Published names say how many hours of LibriSpeech a model was tuned on.
_LEARNED_LIBRISPEECH = re.compile(r"960|100h|librispeech", re.IGNORECASE)


class FineTuning(TrainSettings):
    """Defaults that suit published weights."""

    epochs: pydantic.PositiveInt = 5
    batch_size: pydantic.PositiveInt = 8
    lr: pydantic.PositiveFloat = 3e-5


class Wav2Vec2(Ctc):
    """A published recogniser with its own alphabet, as it is or tuned."""

    class Config(Ctc.Config, HubModel):
        units: Literal["char"] = "char"
        name: str = "facebook/wav2vec2-base-960h"
        tune: bool = False
        train: FineTuning = FineTuning()

    needs = {"audio": ("waveform",)}

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        if (published := read_config(config.source, config.revision)) is None:
            raise MmflowError(
                f"Cannot find the model {config.source!r}. Check `name`. Where the hub cannot be "
                "reached, name a downloaded model under `folder`."
            )
        kinds = published.get("architectures") or []
        if kinds and not any(kind.endswith("ForCTC") for kind in kinds):
            raise MmflowError(
                f"{config.source} is a {kinds[0]}, and `wav2vec2` takes only CTC models. "
                "Name one of those, such as facebook/wav2vec2-base-960h."
            )

    @classmethod
    def pretrained_on(cls, config: Any, data: Dataset) -> Rows:
        name = config.folder.name if config.folder else config.name
        if data.manifest.get("corpus") == "librispeech" and _LEARNED_LIBRISPEECH.search(name):
            return np.flatnonzero([split == "train" for split in data.values("split")])
        return super().pretrained_on(config, data)

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        quieten_hub()
        import transformers

        # Its own masks come from NumPy's global generator, and skipped layers would stall workers.
        settings = {
            key: value for key, value in facts["network"].items() if not _NO_SIZE.search(key)
        }
        settings |= {"layerdrop": 0, "apply_spec_augment": False}
        settings |= {"mask_time_prob": 0, "mask_feature_prob": 0}
        with torch.device("meta"):
            network = transformers.AutoModelForCTC.from_config(
                transformers.AutoConfig.for_model(**settings),
                dtype=torch.float32,
                trust_remote_code=False,
            )
        self.network: Any = network.to_empty(device="cpu")
        self.network.freeze_feature_encoder()
        self._halved: list[nn.Module] = []  # in a list, so that it is not saved
        if facts.pop("fresh", False):
            self.network.load_state_dict(
                _load("AutoModelForCTC", config).state_dict(), strict=False
            )

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        extractor, tokenizer = _load("AutoFeatureExtractor", config), _load("AutoTokenizer", config)
        audio, rate = data.manifest["features"]["audio"], extractor.sampling_rate
        if (audio["kind"], audio["sample_rate"]) != ("waveform", rate):
            raise MmflowError(f"wav2vec2 needs `audio: {{kind: waveform, sample_rate: {rate}}}`.")
        network = _load("AutoConfig", config)
        columns = {
            SPACE if token == tokenizer.word_delimiter_token else token.lower(): number
            for token, number in sorted(tokenizer.get_vocab().items())
            if len(token) == 1 and number < network.vocab_size
        }
        units: Facts = {
            "kind": "char",
            "symbols": [*columns],
            "lexicon": {},
            "language": data.language,
        }
        return {
            "bands": 1,
            "modalities": ["audio"],
            "units": units | {"capitals": in_capitals(data.values("text", rows))},
            "columns": [tokenizer.pad_token_id, *columns.values()],  # the blank's, then each unit's
            "normalized": extractor.do_normalize,
            "network": network.to_dict() | {"_name_or_path": ""},
            "fresh": not config.reuse,
        }

    def learn(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        return super().learn(data, fold, run) if self.config.tune else {}

    def learned_from(self, fold: Fold) -> Rows:
        return super().learned_from(fold)[: None if self.config.tune or self.config.decoder else 0]

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._halved.clear()
        return super().train(mode)

    def output_lengths(self, lengths: torch.Tensor) -> torch.Tensor:
        return waveform_output_lengths(self.network, lengths.clamp(min=_SHORTEST))

    def plain(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        return batch["features"], batch["lengths"]

    def augmented(self, batch: Batch) -> Any:
        return *self.plain(batch), None

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """One utterance at a time, since these models hear padding."""
        network, logits = self._network(), []
        for samples, length in zip(features, lengths.tolist(), strict=True):
            padded = nn.functional.pad(samples[None, :length], (0, max(_SHORTEST - length, 0)))
            logits.append(self._run(network, padded)[0])
        return nn.utils.rnn.pad_sequence(logits, batch_first=True)

    def traceable(self, features: torch.Tensor) -> torch.Tensor:
        return self._run(self.network, features)

    def _run(self, network: Any, samples: torch.Tensor) -> torch.Tensor:
        if self.facts["normalized"]:
            samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        return network(samples.to(network.dtype)).logits[..., self.facts["columns"]].float()

    def _network(self) -> Any:
        """Predictions use a bfloat16 copy where that is faster."""
        fast = self.config.train.precision == "auto" and has_bfloat16(self.device)
        if torch.is_grad_enabled() or not fast:
            return self.network
        if not self._halved:
            self._halved.append(copy.deepcopy(self.network).bfloat16().eval())
        return self._halved[0]


def _load(kind: str, config: Any) -> Any:
    return from_hub(kind, config.source, config.revision)
