"""Encoders with published weights, from timm and from the Hugging Face hub."""

import importlib.util
import inspect
import threading
from typing import Any, Self

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.core.hub import FromHub, from_hub, timm_repository
from mmflow.core.private_apis import waveform_output_lengths
from mmflow.core.settings import UserPath
from mmflow.data.features.timm_network import Backbone
from mmflow.encoders import Encoder, EncoderSettings, InputShape

_MAIN_INPUTS = {"image": "pixel_values", "text": "input_ids", "waveform": "input_values"}
_SHORTEST_WAVEFORM = 800  # samples; the convolutions need a few frames
_MOST_TOKENS = 512
_TOKENIZING = threading.Lock()  # a tokenizer serves one thread at a time


class Timm(Encoder):
    """An image model from timm."""

    class Config(EncoderSettings, FromHub):
        name: str = "resnet18.a1_in1k"
        weights: UserPath | None = None  # a safetensors file, in place of the hub's
        tune: bool = False

        def repository(self) -> str | None:
            return None if self.weights else timm_repository(self.name)

    forms = ("image",)

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.backbone = Backbone(
            config.name,
            shape.size,
            config.weights,
            shape.map_stride,
            pretrained=False,
            dilated=shape.dilated,
            revision=config.revision,
        )
        self.width = self.backbone.output_shape[-1]

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        return self.backbone(values)


class HuggingFace(Encoder):
    """A transformers model of texts, pictures or waveforms. It gives its last hidden states."""

    class Config(EncoderSettings, FromHub):
        name: str
        tune: bool = False

        @pydantic.model_validator(mode="after")
        def _is_installed(self) -> Self:
            if not importlib.util.find_spec("transformers"):
                raise ValueError("this encoder needs transformers. Install mmflow[pretrained].")
            return self

        def repository(self) -> str | None:
            return self.name

    forms = ("image", "text", "waveform")
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        published = self._load("AutoConfig")
        import transformers

        # Its own masks and skipped layers would be drawn from generators that are not seeded.
        published.update({"layerdrop": 0, "apply_spec_augment": False})
        self.network: Any = transformers.AutoModel.from_config(
            published, dtype=torch.float32, trust_remote_code=False
        )
        if self.network.main_input_name != _MAIN_INPUTS[shape.form] or published.sub_configs:
            raise MmflowError(
                f"{config.name} is no encoder of {shape.form} inputs alone. Name another model."
            )
        if shape.form == "text":
            self._tokenizer = self._load("AutoTokenizer")
        elif shape.form == "image":
            processor = self._load("AutoImageProcessor")
            self.register_buffer("pixel_mean", 255 * torch.tensor(processor.image_mean), False)
            self.register_buffer("pixel_std", 255 * torch.tensor(processor.image_std), False)
        else:
            extractor = self._load("AutoFeatureExtractor")
            self._normalizes = extractor.do_normalize
            if extractor.sampling_rate != shape.size:
                raise MmflowError(f"{config.name} needs `sample_rate: {extractor.sampling_rate}`.")
        self.width = getattr(published, "hidden_size", None) or published.hidden_sizes[-1]

    def _load(self, kind: str) -> Any:
        return from_hub(kind, self.config.name, self.config.revision)

    def fetch_published_weights(self) -> None:
        """Download the weights, and put them in place of the random ones."""
        self.network.load_state_dict(self._load("AutoModel").state_dict())

    def tokenize(self, texts: list[str]) -> list[np.ndarray]:
        """Return each text's token ids, cut off at the most that the model takes."""
        longest = min(self._tokenizer.model_max_length, _MOST_TOKENS)
        with _TOKENIZING:
            encoded = self._tokenizer(texts, truncation=True, max_length=longest)
        return [np.array(ids, np.int64) for ids in encoded["input_ids"]]

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        if self.shape.form == "image":
            return self._encode_images(values)
        if self.shape.form == "text":
            mask = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
            return self.network(input_ids=values, attention_mask=mask.long()).last_hidden_state
        # One at a time, since these models hear padding.
        pairs = zip(values, lengths.tolist(), strict=True)
        states = [self._encode_waveform(samples[:length]) for samples, length in pairs]
        return nn.utils.rnn.pad_sequence(states, batch_first=True)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        if self.shape.form != "waveform":
            return lengths
        return waveform_output_lengths(self.network, lengths.clamp(min=_SHORTEST_WAVEFORM))

    def _encode_images(self, pixels: Tensor) -> Tensor:
        normalized = ((pixels - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        states = self.network(pixel_values=normalized, **options).last_hidden_state
        if states.ndim == 4:
            return states.permute(0, 2, 3, 1)
        rows, columns = (side // self.network.config.patch_size for side in pixels.shape[1:3])
        return states[:, -rows * columns :].unflatten(1, (rows, columns))  # no class token

    def _encode_waveform(self, samples: Tensor) -> Tensor:
        if self._normalizes:
            samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        padded = F.pad(samples, (0, max(_SHORTEST_WAVEFORM - len(samples), 0)))
        return self.network(input_values=padded[None]).last_hidden_state[0]
