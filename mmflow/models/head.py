"""The layers between a network's encoded inputs and its outputs."""

from typing import Any, ClassVar

from torch import Tensor, nn

from mmflow.training.model import Features

# By each input's name: (batch, steps, size), and (batch,) lengths, which are 0 where it is missing.
Steps = dict[str, tuple[Tensor, Tensor]]


class Head(nn.Module):
    """A subclass builds its layers and defines `forward`. It knows nothing of any task.

    Args:
        config: The network's settings.
        sizes: By each input's name, the number of values in one of its steps.
        outputs: How many values `forward` must give for an example.
    """

    does_without_inputs: ClassVar[bool] = False  # if so, it is also tested without each of them

    def __init__(self, config: Any, sizes: dict[str, int], outputs: int) -> None:
        super().__init__()
        self.config = config

    def forward(self, inputs: Steps) -> Tensor:
        """Return (batch, outputs)."""
        raise NotImplementedError

    @staticmethod
    def pools_inputs(config: Any) -> bool:
        """Whether each encoder's outputs are averaged into one step."""
        return True

    @staticmethod
    def hides_inputs(config: Any) -> bool:
        """Whether training takes inputs away at random, so that any of them may be missing."""
        return False

    @staticmethod
    def default_encoders(config: Any, features: Features) -> dict[str, dict[str, Any]]:
        """The block of an encoder for any input that needs one, should `encoders` name none."""
        return {}
