"""The inputs of an ONNX file, each with the steps that lead to the features in the shards."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.data.features import Feature
from mmflow.data.features.audio import POWER_FLOOR, LogMel, Mfcc, Spectrogram, Waveform
from mmflow.data.features.backbone import Backbone
from mmflow.data.features.embeddings import AudioEmbedding, TextEmbedding
from mmflow.data.features.frames import FramePixels
from mmflow.data.features.image import Pixels
from mmflow.data.features.image_embeddings import ImageEmbedding
from mmflow.data.networks.audio import audio_network
from mmflow.data.networks.spectra import PowerSpectra
from mmflow.data.networks.text import TextNetwork
from mmflow.models.encoded_input import EncodedInput
from mmflow.training.collator import Batch

_SOUND_SECONDS = 0.0533  # for each unit of an example's length
_WORDS = ["a", "short", "text", "about", "nothing"]


class GraphInput(nn.Module):
    """One input of the file. It gives its features with a first axis of 1.

    Args:
        example: Makes a value of the input, whose open axis grows with the number that it is given.
        about: What the file's metadata says of it.
        open_axis: The name of its second axis, if that can have any length.
        features: Computes the features, given the `network`, if they are not the input itself.
        network: Any module that `features` uses.
    """

    def __init__(
        self,
        example: Callable[[int], Tensor],
        about: dict[str, Any],
        open_axis: str | None = None,
        features: Callable[[Any, Tensor], Tensor] = lambda network, values: values,
        network: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.example, self.about, self.open_axis = example, about, open_axis
        self._features, self.network = features, network

    def forward(self, values: Tensor) -> Tensor:
        return self._features(self.network, values)


def raw_input(feature: Feature) -> GraphInput | None:
    """Return the input for a feature that torch can compute, and None for any other."""
    if "precision" in type(feature).model_fields:
        feature = feature.model_copy(update={"precision": "fp32"})
    if type(feature) is Waveform:
        return _sound(feature.sample_rate)
    if isinstance(feature, Spectrogram) and type(feature) in (Spectrogram, LogMel, Mfcc):
        return _sound(feature.sample_rate, lambda frames, x: frames(x), _AudioFrames(feature))
    if isinstance(feature, AudioEmbedding):
        network = _on_cpu(feature.frozen(audio_network))
        return _sound(
            network.sample_rate, lambda net, x: feature.of_windows(net, [x[0]])[None], network
        )
    if isinstance(feature, TextEmbedding):
        network = _on_cpu(feature.frozen(TextNetwork))

        def embed(network: Any, ids: Tensor) -> Tensor:
            return feature.of_tokens(network, ids, whole_length(ids), [ids.shape[1]])[0][None]

        return tokens(network, embed, network)
    if type(feature) is FramePixels:
        size = feature.size
        return GraphInput(lambda n: _any_pixels(1, n, size, size), {"takes": "frames"}, "frames")
    return _of_pictures(feature)


def _of_pictures(feature: Any) -> GraphInput | None:
    """A video that is reduced to a few frames takes those as its pictures."""
    features: Callable[[Any, Tensor], Tensor]
    network: Any = None
    if isinstance(feature, Pixels):
        size, features = feature.size, lambda _, pixels: pixels.flatten(0, 1)[None]
    elif isinstance(feature, Backbone):
        network = _on_cpu(feature.network(feature.size).backbone)
        size = network.view["input_size"][-1]
        features = lambda net, pixels: net(pixels).flatten(1).mean(dim=0, keepdim=True)  # noqa: E731
    elif isinstance(feature, ImageEmbedding):
        frozen = feature.network()
        network = nn.ModuleDict({"backbone": frozen.backbone}) if feature.is_timm else frozen
        network = _on_cpu(network)
        size = frozen.view["input_size"][-1] if feature.is_timm else feature.size or frozen.size
        features = lambda net, pixels: feature.combine(feature.of_pictures(net, pixels))[None]  # noqa: E731
    else:
        return None
    shape = getattr(feature, "frames", 1), size, size
    return GraphInput(lambda _: _any_pixels(*shape), {"takes": "pictures"}, None, features, network)


def _sound(sample_rate: int, *features: Any) -> GraphInput:
    def example(length: int) -> Tensor:
        noise = 0.1 * torch.randn(1, round(length * _SOUND_SECONDS * sample_rate))
        noise[:, : sample_rate // 10] = 0  # in digital silence, a logarithm can fail
        return noise

    about = {"takes": "samples", "sample_rate": sample_rate}
    return GraphInput(example, about, "samples", *features)


def tokens(network: TextNetwork, *features: Any) -> GraphInput:
    """Return an input of token ids, with the last arguments of `GraphInput`."""

    def example(length: int) -> Tensor:
        return torch.from_numpy(network.tokenize([" ".join(np.resize(_WORDS, length))])[0])[None]

    about = {"takes": "token ids", "tokenizer": network.name, "revision": network.revision}
    return GraphInput(example, about, "tokens", *features)


def stored(size: int, feature: Feature, has_steps: bool) -> GraphInput:
    """Return an input that is given as features: one vector of this size, or one for each step."""
    about = {"takes": "values", "columns": getattr(feature, "names", None)}
    if has_steps:
        return GraphInput(lambda length: torch.randn(1, 4 * length, size), about, "steps")
    return GraphInput(lambda _: torch.randn(1, size), about)


def input_for_encoder(encoded: EncodedInput, feature: Feature) -> GraphInput:
    """Return the input whose features an encoder takes."""
    if encoded.shape.form == "text" and hasattr(encoded.encoder, "network"):
        return tokens(encoded.encoder.network)
    if found := encoded.shape.form != "text" and raw_input(feature):
        return found
    if encoded.shape.form != "sequence" or feature.modality == "text":
        raise MmflowError(
            f"The {feature.kind} features of {encoded.name} cannot go into an ONNX file with this "
            "encoder. Use a `huggingface` encoder for a text, or `pixels` for a picture."
        )
    return stored(encoded.shape.size, feature, has_steps=feature.modality != "numbers")


def batch_for_encoder(encoded: EncodedInput, features: Tensor, facts: Any) -> Batch:
    """Return what `encoded.collate` would give for one example with these features."""
    name = encoded.name
    if f"{name}.mean" in facts:
        steps = features.flatten(2) if features.ndim > 2 else features[:, None]
        features = standardized(steps, facts[f"{name}.mean"], facts[f"{name}.scale"])
    is_present = torch.ones(1, dtype=torch.bool)
    return {
        name: features,
        f"{name} lengths": whole_length(features),
        f"{name} is present": is_present,
    }


def standardized(values: Tensor, mean: np.ndarray, scale: np.ndarray) -> Tensor:
    """Return standard scores, which are 0 for a gap."""
    scores = (values.float() - constant(mean)) / constant(scale)
    return torch.where(scores.isnan(), 0, scores)


def constant(values: Any) -> Tensor:
    """Return one of a model's facts as float32."""
    return torch.tensor(np.asarray(values, np.float32))


def whole_length(values: Tensor) -> Tensor:
    """Return the (1,) lengths of a batch of one example, in a way that leaves its length open."""
    return torch.full((1,), values.shape[1], dtype=torch.long)


def _any_pixels(*shape: int) -> Tensor:
    return torch.randint(256, (*shape, 3), dtype=torch.uint8)


def _on_cpu(network: Any) -> Any:
    """The process shares a frozen network, so it is not moved itself."""
    return network if next(network.parameters()).is_cpu else copy.deepcopy(network).cpu()


class _AudioFrames(nn.Module):
    """What `feature.compute` does, from (1, samples) to (1, frames, bands)."""

    def __init__(self, feature: Spectrogram) -> None:
        super().__init__()
        self.feature, self.spectra = feature, PowerSpectra(feature.window, feature.hop)

    def forward(self, samples: Tensor) -> Tensor:
        import scipy.fft

        feature, power = self.feature, self.spectra(samples)
        if isinstance(feature, LogMel):
            power = power @ constant(feature.filters)
        frames = (power + float(POWER_FLOOR)).log()
        if isinstance(feature, Mfcc):
            cosines = scipy.fft.dct(np.eye(feature.mels), norm="ortho")
            return frames @ constant(cosines[:, : feature.coefficients])
        return frames
