"""The `decoder` block. It stands apart, since reading params.yaml should not load numba."""

from typing import Self

import pydantic
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mmflow.core.settings import Settings, UserPath


class DecoderSettings(Settings):
    """The settings of a speech model's beam search, its lexicon and its language model."""

    beam: int = pydantic.Field(default=32, ge=1, le=10_000)
    n_best: PositiveInt = 1
    lexicon: UserPath | None = None
    lm: UserPath | None = None  # an ARPA file
    order: int | None = pydantic.Field(default=None, ge=1, le=8)  # of a model of the training text
    text: UserPath | None = None  # further sentences for that model, one on each line
    # Every pair is tried on the validation rows; of equals, the first wins.
    weights: list[NonNegativeFloat] = pydantic.Field(default=[0.5, 0.25, 1, 2, 4], min_length=1)
    bonuses: list[float] = pydantic.Field(default=[0, 1, -1, 2, -2, 4, -4], min_length=1)
    unknown_penalty: NonNegativeFloat = 5
    threshold: PositiveFloat = 20
    unit_threshold: PositiveFloat = 10

    @pydantic.model_validator(mode="after")
    def _one_language_model(self) -> Self:
        if self.lm and self.order:
            raise ValueError("`lm` reads a model, and `order` estimates one. Take one out.")
        if self.text and not self.order:
            raise ValueError("`text` is for a model that `order` estimates. Add `order: 3`.")
        return self

    def grid(self) -> list[tuple[float, float]]:
        """Return the pairs of a language model weight and a word bonus to try.

        Without a language model the weight is 0, and so is the bonus unless `bonuses` was changed.
        """
        if self.lm or self.order:
            return [(weight, bonus) for weight in self.weights for bonus in self.bonuses]
        asked = self.bonuses != type(self)().bonuses
        return [(0, bonus) for bonus in (self.bonuses if asked else [0])]
