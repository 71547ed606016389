"""What the transformers models of texts, pictures and sounds have in common."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmflow.core.errors import MmflowError
from mmflow.core.hub import from_hub, quieten_hub
from mmflow.data.networks.layers import LayerStack, copy_weights

# These would draw from generators that are not seeded.
_NOT_RANDOM = {"layerdrop": 0, "encoder_layerdrop": 0, "apply_spec_augment": False}
_NO_MASK_WEIGHTS = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
_CODE = re.compile("^_|auto_map|implementation")  # settings that can name code to fetch

Description = Mapping[str, Any]


class HubNetwork(nn.Module):
    """The encoder of one modality in a transformers model.

    Args:
        name: The model's name on the hub, or a folder.
        revision: Its commit.
        pretrained: Whether to load its weights. Without them it is fit only to load a state dict.
        description: What `describe` gave. With it, such a network is built without the hub.

    Attributes:
        model: The encoder.
        stack: Its layers.
        is_pair: Whether it is half of a model such as CLIP, which embeds texts and pictures alike.
    """

    takes: ClassVar[str]  # for messages
    main_inputs: ClassVar[tuple[str, ...]]  # transformers' names for that
    half_of_pair: ClassVar[tuple[str, str] | None] = None  # its names for the tower and projection

    def __init__(
        self,
        name: str,
        revision: str | None,
        pretrained: bool = True,
        description: Description | None = None,
    ) -> None:
        super().__init__()
        self.name, self.revision = name, revision
        whole = whole_model(name, revision, pretrained, description)
        tower, projection = self.half_of_pair or ("", "")
        self.is_pair = hasattr(whole, "logit_scale") and hasattr(whole, tower)
        self.model: Any = whole.get_encoder() if whole.config.is_encoder_decoder else whole
        if self.is_pair:
            self.model = getattr(whole, tower)
            self.projection = getattr(whole, projection, nn.Identity())
        elif whole.main_input_name not in self.main_inputs or whole.config.sub_configs:
            raise MmflowError(f"{name} is no encoder of {self.takes}. Name another model.")
        self.stack = LayerStack(_outermost_list(getattr(self.model, "encoder", self.model)))

    def load(self, kind: str) -> Any:
        """Return a part of the published model, by the name of its class in transformers."""
        return from_hub(kind, self.name, self.revision)

    def fetch_published_weights(self) -> None:
        """Download the weights, and put them in place of its own."""
        copy_weights(type(self)(self.name, self.revision), self)

    def states(self, values: Tensor, lengths: Any, numbers: Sequence[int]) -> list[Tensor]:
        """Return some of the states between its layers, each (batch, steps, width).

        Args:
            values: A batch of inputs, padded with zeros.
            lengths: (batch,), each one's size without the padding. None for pictures.
            numbers: As for `LayerStack.states`.
        """
        return self.stack.states(lambda: self(values, lengths), numbers)

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        """Return what `states` would, given the state `start` and the number of its steps."""
        raise NotImplementedError

    def state_width(self, number: int) -> int:
        """Return how many values each step of one of its states has."""
        config = self.model.config
        if hasattr(config, "hidden_sizes"):  # a CNN, whose stages widen
            return config.hidden_sizes[number - 1]
        return config.hidden_size

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return how many steps its states have, for inputs of these lengths."""
        return lengths


def describe(name: str, revision: str | None) -> Description:
    """Return a model's sizes and other settings as JSON, for a MODEL_DIR to hold."""
    config = from_hub("AutoConfig", name, revision)
    return json.loads(config.to_json_string(use_diff=False)) | {"_name_or_path": ""}


def whole_model(
    name: str, revision: str | None, pretrained: bool, description: Description | None = None
) -> Any:
    """Return a transformers model without any head, with the arguments of `HubNetwork`."""
    quieten_hub()
    from transformers import AutoConfig, AutoModel
    from transformers.initialization import no_init_weights

    if description:
        settings = {key: value for key, value in description.items() if not _CODE.search(key)}
        settings |= _NO_MASK_WEIGHTS
        config = AutoConfig.for_model(**settings)
    else:
        config = from_hub("AutoConfig", name, revision)
    config.update(_NOT_RANDOM)
    if pretrained:
        return from_hub("AutoModel", name, revision, config=config, dtype="float32")
    with no_init_weights():  # drawing them would take seconds
        return AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)


def _outermost_list(model: nn.Module) -> nn.ModuleList:
    lists = {name: part for name, part in model.named_modules() if isinstance(part, nn.ModuleList)}
    return lists[min(lists, key=lambda name: name.count("."))]


def state_numbers(layers: Sequence[int] | str | None, count: int, name: str) -> list[int]:
    """Return the states that a setting `layers` names, in rising order.

    Args:
        layers: Numbers from 1, or from -1 for the last; `all`; or None for the last alone.
        count: How many layers the network has.
        name: The network's, for the message.
    """
    if isinstance(layers, str):
        return list(range(1, count + 1))
    numbers = {number if number >= 0 else count + 1 + number for number in layers or [-1]}
    if not numbers <= set(range(count + 1)):
        raise MmflowError(f"{name} has {count} layers. Keep `layers` between 1 and {count}.")
    return sorted(numbers)
