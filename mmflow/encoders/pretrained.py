"""Encoders with published weights, from timm and from the Hugging Face hub."""

from typing import Any, Literal

import numpy as np
import pydantic
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.core.hub import FromHub, HubModel, timm_repository
from mmflow.core.settings import UserPath
from mmflow.data.networks.audio import audio_network
from mmflow.data.networks.hub_network import state_numbers
from mmflow.data.networks.images import ImageNetwork
from mmflow.data.networks.layers import LayerStack
from mmflow.data.networks.text import TextNetwork
from mmflow.data.networks.timm_network import Backbone
from mmflow.encoders import Encoder, EncoderSettings, InputShape, freeze
from mmflow.encoders.tuning import add_lora, freeze_except


class Pretrained(Encoder):
    """A published network, of which none, some or all learns.

    Its work has two halves. `frozen_states` is what no training changes, and so can be cached.
    `from_frozen` is the rest.

    Attributes:
        is_frozen: Whether the whole network is in the first half. Its outputs can then be pooled
            over their steps before they are cached, since the second half only mixes layers.
        has_frozen_states: Whether any of its layers is.
    """

    class Config(EncoderSettings):
        # False, true, so many of the top layers, or low-rank adapters in all layers.
        tune: bool | PositiveInt | Literal["lora"] = False  # type: ignore[assignment]
        rank: PositiveInt = 8  # of those adapters
        layers: list[int] | Literal["all"] | None = None  # several are mixed by learned weights

        @pydantic.field_validator("layers", mode="before")
        @classmethod
        def _one_is_a_list(cls, layers: Any) -> Any:
            return [layers] if isinstance(layers, int) else layers

    def set_up(self, network: nn.Module, stack: LayerStack) -> None:
        """Choose the layers that are read, and those that learn. A subclass calls this last."""
        config, self._stack = self.config, stack
        self._numbers = state_numbers(config.layers, len(stack), config.name)
        self.is_frozen, self._first_tuned = config.tune is False, 0
        if self.is_frozen:
            freeze(network)
        elif config.tune == "lora":
            add_lora(network, stack.layers, config.rank)
        elif config.tune is not True:
            if config.tune > self._numbers[-1]:
                raise MmflowError(
                    f"`tune` is {config.tune}, and only {self._numbers[-1]} layers of "
                    f"{config.name} are in use. Lower it, or set `tune: true`."
                )
            self._first_tuned = self._numbers[-1] - config.tune
            freeze_except(network, stack.layers[self._first_tuned : self._numbers[-1]])
        self._start = min(self._first_tuned, self._numbers[0])
        # Below the first layer, only a network of sounds does enough work to be worth keeping.
        has_frozen_front = self.shape.form == "waveform" and config.tune is not True
        self.has_frozen_states = self.is_frozen or self._start > 0 or has_frozen_front
        if len(self._numbers) > 1:
            self.layer_logits = nn.Parameter(torch.zeros(len(self._numbers)))

    def freeze(self) -> None:
        """`set_up` has done so already. The weights that mix layers go on learning."""

    def outputs(self, values: Tensor, lengths: Any, state: Tensor | None = None) -> list[Tensor]:
        """Return the chosen layers' outputs, each as `forward` gives it.

        With the `state` that `frozen_states` gave, `lengths` counts the steps of that.
        """
        raise NotImplementedError

    def state_below_tuning(self, values: Tensor, lengths: Any) -> Tensor:
        """Return the state from which `outputs` can go on."""
        raise NotImplementedError

    def forward(self, values: Tensor, lengths: Any = None) -> Tensor:
        return self._mixed(_stacked(self.outputs(values, lengths)))

    def frozen_states(self, values: Tensor, lengths: Any) -> Tensor:
        """Return the first half's result, with the arguments of `forward`."""
        if self.is_frozen:
            return _stacked(self.outputs(values, lengths))
        return self.state_below_tuning(values, lengths)

    def from_frozen(self, states: Tensor, lengths: Any, pixels: Any = None) -> Tensor:
        """Return what `forward` would.

        Args:
            states: What `frozen_states` gave, padded with zeros.
            lengths: (batch,), the number of steps in each.
            pixels: For images, the batch itself.
        """
        if self.is_frozen:
            return self._mixed(states)
        return self._mixed(_stacked(self.outputs(pixels, lengths, states)))

    def _mixed(self, by_layer: Tensor) -> Tensor:
        """From (..., layers, width) to (..., width)."""
        if len(self._numbers) == 1:
            return by_layer.squeeze(-2)
        return (by_layer * self.layer_logits.softmax(dim=0)[:, None]).sum(dim=-2)


def _stacked(outputs: list[Tensor]) -> Tensor:
    """(..., layers, width). Several are normalised, as their sizes can differ a hundredfold."""
    if len(outputs) == 1:
        return outputs[0].unsqueeze(-2)
    if len({output.shape for output in outputs}) > 1:
        raise MmflowError("The chosen `layers` have outputs of different shapes. Name only one.")
    stacked = torch.stack(outputs, dim=-2).float()
    return F.layer_norm(stacked, stacked.shape[-1:])


class Timm(Pretrained):
    """An image model from timm."""

    class Config(Pretrained.Config, FromHub):
        name: str = "resnet18.a1_in1k"
        weights: UserPath | None = None  # a safetensors file, in place of the hub's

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
        self.set_up(self.backbone, LayerStack(self.backbone.layers()))
        with torch.no_grad():
            self.width = self.outputs(self.backbone.blank(), None)[-1].shape[-1]

    def outputs(self, values: Tensor, lengths: Any, state: Tensor | None = None) -> list[Tensor]:
        def run() -> Any:
            if self.config.layers:
                return self.backbone.maps(values, self._numbers)
            return [self.backbone(values)]

        if state is None:
            return run()
        return self._stack.states(run, [len(self._stack)], (self._start, state))[0]  # type: ignore[return-value]

    def state_below_tuning(self, values: Tensor, lengths: Any) -> Tensor:
        return self._stack.states(lambda: self.backbone(values), [self._start])[0]


class HuggingFace(Pretrained):
    """A transformers model of texts, pictures or waveforms."""

    class Config(Pretrained.Config, HubModel):
        pass

    forms = ("image", "text", "waveform")

    def __init__(self, config: Any, shape: InputShape) -> None:
        super().__init__(config, shape)
        self.network = self.new_network()
        if shape.form == "waveform" and self.network.sample_rate != shape.size:
            raise MmflowError(f"{config.name} needs `sample_rate: {self.network.sample_rate}`.")
        self.set_up(self.network, self.network.stack)
        self.width = self.network.state_width(self._numbers[-1])

    def new_network(self) -> Any:
        """Return the network for its form of input, without the published weights."""
        source, revision = self.config.source, self.config.revision
        if self.shape.form == "waveform":
            return audio_network(source, revision, False, self.shape.description)
        return (ImageNetwork if self.shape.form == "image" else TextNetwork)(
            source, revision, False
        )

    def tokenize(self, texts: list[str]) -> list[np.ndarray]:
        """Return each text's token ids."""
        return self.network.tokenize(texts)

    def token_names(self, text: str) -> list[str]:
        """Return each of a text's tokens as text, for figures."""
        return self.network.token_names(text)

    def outputs(self, values: Tensor, lengths: Any, state: Tensor | None = None) -> list[Tensor]:
        network, numbers = self.network, self._numbers
        if self.shape.form == "image":
            start = None if state is None else (self._start, state)
            states = self._stack.states(lambda: network(values), numbers, start)
            return [network.as_maps(each, values.shape[1:3]) for each in states]
        if state is None:
            return network.states(values, lengths, numbers)
        return network.resume(self._start, state, lengths, numbers)

    def state_below_tuning(self, values: Tensor, lengths: Any) -> Tensor:
        return self.network.states(values, lengths, [self._start])[0]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.network.output_lengths(lengths)
