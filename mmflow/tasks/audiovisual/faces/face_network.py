"""The face encoder with its classifier, and the decoder that draws from its features."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from mmflow.core.errors import MmflowError
from mmflow.data.images import shift_frames
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.splits import Fold
from mmflow.tasks.audiovisual.footage import Footage, survey_footage
from mmflow.tasks.audiovisual.vision import FrameNetwork, Vision, convolution
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Facts, Prediction, Run
from mmflow.training.neural import Neural

_AVERAGED = 8  # clips
_READ_OUT_FROM = 5_000  # faces


def portrait(data: Dataset, row: int) -> np.ndarray:
    """Return the middle frame of a clip."""
    frames = Footage(data, row).frames
    return frames[len(frames) // 2]


def traits_of(data: Dataset, rows: Rows) -> list[dict[str, str]]:
    """From labels such as `hair=long`."""
    labels = (example_labels or [] for example_labels in data.values("labels", rows))
    return [
        dict(label.split("=", 1) for label in example_labels if "=" in label)
        for example_labels in labels
    ]


class FaceCollator(Collator):
    """Gives two `views` of each clip, with the numbers and the mean faces of the `speakers`."""

    def __init__(self, speakers: list[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(speakers)}
        self._clips: dict[str, list[int]] = {}

    def average_over(self, data: Dataset, rows: Rows) -> None:
        """Note each speaker's training clips."""
        for row, name in zip(rows, data.values("group", rows), strict=True):
            self._clips.setdefault(name, []).append(row)

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        """Two frames of each clip. The speaker's mean frame stands in for a neutral face."""
        views, means = [], []
        for row, name in zip(rows, data.values("group", rows), strict=True):
            frames, clips = Footage(data, row).frames, self._clips.get(name, [row])
            most = frames.shape[1] // 16
            for frame in random.choice(frames, 2):
                moved = shift_frames(frame[None], *random.integers(-most, most + 1, 2))
                views.append(moved[0, :, :: 1 - 2 * random.integers(2)])
            means.append(
                np.mean([portrait(data, clip) for clip in clips[:_AVERAGED]], 0, np.float32)
            )
        try:
            speakers = [self._numbers[name] for name in data.values("group", rows)]
        except KeyError as name:
            raise MmflowError(f"The `init_from` model has no speaker {name}. Train anew.") from None
        arrays = {"views": np.stack(views), "means": np.stack(means), "speakers": speakers}
        return {name: torch.as_tensor(value) for name, value in arrays.items()}


class FaceNetwork(Neural):
    """The features must tell the training speakers apart, and let the decoder draw them.

    With few speakers, the first aim alone gives arbitrary codes, which no voice could predict.
    """

    class Config(Neural.Config):
        vision: Vision = Vision(channels=[16, 32, 64, 64])
        features: PositiveInt = 16  # a pretrained backbone gives its own
        decoder_width: PositiveInt = 128  # of its first layer
        decoder_channels: PositiveInt = 16
        drawing_weight: PositiveFloat = 3_000  # of its squared error, beside the classifier's loss

    stops_early = False
    trait_weights: torch.Tensor

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        size, channels = facts["size"], config.decoder_channels
        self.body = FrameNetwork(config.vision, size)
        self.size = self.body.width if self.body.has_encoder else config.features
        cells = (-(-size // 2 ** len(config.vision.channels))) ** 2
        self.embed = nn.Sequential(
            nn.Flatten(),
            nn.Identity()
            if self.body.has_encoder
            else nn.Linear(self.body.width * cells, self.size),
            nn.BatchNorm1d(self.size, affine=False),  # so that the average face is at the origin
        )
        self.classify = nn.Linear(self.size, len(facts["speakers"]))
        self.first = nn.Sequential(nn.Linear(self.size, config.decoder_width), nn.ReLU())  # D₁
        side, double = -(-size // 8), nn.Upsample(scale_factor=2)
        self.rest = nn.Sequential(
            nn.Linear(config.decoder_width, 4 * channels * side * side),
            nn.Unflatten(1, (4 * channels, side, side)),
            *(double, convolution(4 * channels, 2 * channels, 3, 1, 1)),
            *(double, convolution(2 * channels, channels, 3, 1, 1)),
            *(nn.Conv2d(channels, 12, 3, padding=1), nn.PixelShuffle(2)),
        )
        self.register_buffer("trait_weights", torch.zeros(self.size + 1, len(facts["traits"])))
        self.collator = FaceCollator(facts["speakers"])

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        traits = sorted(
            {pair for example_traits in traits_of(data, rows) for pair in example_traits.items()}
        )
        speakers = sorted(set(data.values("group", rows)))
        return survey_footage(data) | {"speakers": speakers, "traits": traits}

    def encode(self, pixels: torch.Tensor) -> torch.Tensor:
        """Uint8 (faces, size, size, 3) to (faces, features)."""
        return self.embed(self.body(pixels)).float()

    def draw(self, features: torch.Tensor) -> torch.Tensor:
        """(faces, size, size, 3), from 0 to 255."""
        size = self.facts["size"]
        return 255 * self.rest(self.first(features)).sigmoid().permute(0, 2, 3, 1)[:, :size, :size]

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        features = self.encode(batch["views"])
        named = F.cross_entropy(self.classify(features), batch["speakers"].repeat_interleave(2))
        drawn = F.mse_loss(self.draw(features[::2]).float(), batch["means"]) / 255**2
        return {"speaker": named, "drawing": self.config.drawing_weight * drawn}

    @torch.no_grad()
    def features_of(self, data: Dataset, rows: Rows) -> torch.Tensor:
        """Return (rows, features) of the clips' middle frames."""
        parts = np.array_split(rows, -(-len(rows) // 32))
        batches = (torch.tensor(np.stack([portrait(data, row) for row in part])) for part in parts)
        return torch.cat([self.eval().encode(pixels.to(self.device)) for pixels in batches])

    def fit(self, data: Dataset, fold: Fold, run: Run) -> dict[str, Any]:
        """Ends by fitting the ridge regression that reads traits off a face, for scores alone."""
        self.collator.average_over(data, fold.train)
        summary = super().fit(data, fold, run)
        rows = fold.train[evenly_spaced(len(fold.train), _READ_OUT_FROM)]
        x = F.pad(self.features_of(data, rows), (0, 1), value=1).double()
        has = [
            [example_traits.get(k) == v for k, v in self.facts["traits"]]
            for example_traits in traits_of(data, rows)
        ]
        ridge = torch.eye(x.shape[1], device=x.device)
        self.trait_weights.copy_(torch.linalg.solve(x.T @ x + ridge, x.T @ x.new_tensor(has)))
        return summary

    @torch.no_grad()
    def traits_drawn(self, features: torch.Tensor) -> list[dict[str, str]]:
        """As seen in the faces that are drawn from these features."""
        if not self.facts["traits"]:
            return [{} for _ in features]
        seen = self.eval().encode(self.draw(features).round().byte())
        order = (F.pad(seen, (0, 1), value=1) @ self.trait_weights).argsort(dim=1).tolist()
        return [
            dict(sorted(dict(self.facts["traits"][at] for at in trait_numbers).items()))
            for trait_numbers in order
        ]

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.describe(self.features_of(data, rows))

    def describe(self, features: torch.Tensor) -> list[Prediction]:
        """Return each face's `features`, and the `traits` that are drawn from them."""
        traits = [drawn for batch in features.split(32) for drawn in self.traits_drawn(batch)]
        pairs = zip(features.double().round(decimals=3).tolist(), traits, strict=True)
        return [{"features": vector, "traits": seen} for vector, seen in pairs]
