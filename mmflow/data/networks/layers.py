"""Reading the states between a network's layers, and starting it from any of them.

This works through hooks, so each architecture still makes its own masks and positions. As in
transformers, state 0 is the input of the first layer, and the last state is the network's output.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class _Enough(Exception):
    """Ends a pass once every wanted state has been seen."""


class LayerStack:
    """The layers of a network, which it runs one after another."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self.layers = list(layers)
        self._skips_first_layer = False

    def __len__(self) -> int:
        return len(self.layers)

    def states(
        self,
        run: Callable[[], Tensor],
        numbers: Sequence[int],
        start: tuple[int, Tensor] | None = None,
    ) -> list[Tensor]:
        """Run the network no further than is needed, and return some of its states.

        Args:
            run: Calls the network, and returns its output.
            numbers: The wanted states, in rising order.
            start: The number of a known state, and its value. The layers below it are skipped, so
                `run` only has to give the network an input of the right shape.
        """
        found: dict[int, Tensor] = {}

        def before_layer(number: int, _: nn.Module, arguments: Any, options: Any) -> Any:
            if start and number == start[0]:
                arguments, options = _with_state(start[1], arguments, options)
            if number in numbers:
                found[number] = _state_in(arguments, options)
            # The exporter cannot follow an exception, and drops the unused layers by itself.
            if number == numbers[-1] and not torch.compiler.is_exporting():
                raise _Enough
            return arguments, options

        with ExitStack() as hooks, suppress(_Enough):
            for number, layer in enumerate(self.layers):
                hook = partial(before_layer, number)
                hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            if start:
                self._skip(self.layers[: start[0]], hooks)
            found[len(self)] = run()
        return [found[number] for number in numbers]

    def _skip(self, layers: list[nn.Module], until: ExitStack) -> None:
        """Make these layers do nothing.

        Layers that return a tuple can hand on more than their state, as T5's first layer does with
        its position biases. So that one still runs, and the others repeat its output.
        """
        first_output: list[Any] = []

        def skipped(forward: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if self._skips_first_layer:
                return _state_in(arguments, options)
            if not first_output:
                first_output.append(forward(*arguments, **options))
                self._skips_first_layer = isinstance(first_output[0], Tensor)
            return first_output[0]

        for layer in layers:
            layer.forward = partial(skipped, layer.forward)
            until.callback(delattr, layer, "forward")


def copy_weights(published: nn.Module, network: nn.Module) -> None:
    """Copy a network's published weights into one that may have been given LoRA adapters."""
    weights = published.state_dict()
    names = (name for name in network.state_dict() if ".lora_" not in name)
    network.load_state_dict(
        {name: weights[name.replace(".base_layer", "")] for name in names}, strict=False
    )


def _state_in(arguments: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    return arguments[0] if arguments else options["hidden_states"]


def _with_state(state: Tensor, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if arguments:
        return (state, *arguments[1:]), options
    return arguments, options | {"hidden_states": state}
