"""Bottom-up and top-down attention (Anderson et al., 2018): the question picks among objects."""

from typing import Any

from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.tasks.vqa.answerer import AttentionMap, Attentive, Output
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.layers import masked_softmax, weighted_sum
from mmflow.training.model import Facts, Features


class BottomUpTopDown(Attentive):
    """One attention over objects, whose result is multiplied with the question."""

    class Config(Attentive.Config):
        bottom_up: bool = True  # if not, it takes a grid too

    sigmoid = True

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        super().check_features(config, features)
        has_objects = "regions" in features or features["image"]["kind"] == "objects"
        if config.bottom_up and not (config.detector or has_objects):
            raise MmflowError(
                "bottom_up_top_down attends to objects, and a grid has none. Name a `detector`, "
                "or give the dataset `image: {kind: objects}` or `regions`. On a grid, use the "
                "model top_down."
            )

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        width = config.width
        self.key, self.query, self.of_image, self.of_question = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(4)
        )
        self.score = nn.Linear(width, 1, bias=False)
        self.classifier = self.new_classifier(width)

    def answer(self, words: Words, regions: Regions) -> Output:
        matches = self.key(regions.values) * self.query(words.summary)[:, None]
        weights = masked_softmax(self.score(matches)[..., 0], regions.mask)
        attended = weighted_sum(weights, regions.values)
        joint = self.of_image(attended) * self.of_question(words.summary)
        return self.classifier(joint), [AttentionMap("attention", weights)]
