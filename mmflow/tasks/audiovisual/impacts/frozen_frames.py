"""What a frozen pretrained network sees in a video's motion and colour. It is computed once."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from mmflow.core.code import digest_code
from mmflow.core.hashing import digest
from mmflow.core.machine import library_versions
from mmflow.data.shards import Dataset, Rows
from mmflow.encoders import freeze
from mmflow.encoders.images import ImageEncoderSettings
from mmflow.models.frozen_states import FrozenStates
from mmflow.tasks.audiovisual.footage import Footage, shown_at
from mmflow.training.model import Run

TICK = 3  # steps of the cochleagram for each vector of features
_FRAMES_AT_ONCE = 8
_SIGNED_GAIN, _ABSOLUTE_GAIN = 2, 6  # with which a moving stick has a photograph's contrast
_AROUND = 3  # seconds, over which features are standardised


class FrozenVision(ImageEncoderSettings):
    """The network, as a `backbone` or an `encoder`, and which of its maps is averaged."""

    map_stride: Literal[4, 8, 14, 16, 32] = 8
    colour: bool = True  # whether it also sees a frame in colour each second

    @pydantic.model_validator(mode="after")
    def _has_a_network(self) -> Any:
        if not self.image_encoder:
            raise ValueError("name its network, as in `backbone: resnet18.a1_in1k`.")
        return self


class FrozenFrames(nn.Module):
    """Gives a vector for every `TICK` steps of a video's sound: its motion, and then its colour.

    Args:
        vision: The network's settings.
        size: The side of a frame, in pixels.
        rate: The cochleagram's steps in a second.

    Attributes:
        widths: How many values the motion and the colour have.
    """

    def __init__(self, vision: FrozenVision, size: int, rate: int) -> None:
        super().__init__()
        self._vision, self._ticks_per_second = vision, rate / TICK
        self.network = freeze(vision.new_image_encoder(size, vision.map_stride))
        width = self.network.output_shape[-1]
        self.widths = [2 * width, width * vision.colour]
        self._cached: Any = None

    def cache(self, data: Dataset, run: Run) -> None:
        """Compute the features of all videos, unless another fit has done so."""
        if not run.states:
            return

        def compute(rows: Rows) -> Sequence[np.ndarray]:
            return [self._of_video(Footage(data, row)) for row in rows]

        rows = np.flatnonzero(~data.lacks("video") & ~data.lacks("audio"))
        code = digest_code(__name__, *self._vision.references())
        key = digest(self._vision.identity(), code, library_versions(["timm", "torch"]))
        self._cached = FrozenStates(run.states / key, rows, compute, run.announce, 1)

    def of_row(self, data: Dataset, row: int) -> np.ndarray:
        """Return what `of` gives for a video of the dataset that the model is trained on."""
        return self._cached[row] if self._cached else self._of_video(Footage(data, row))

    def _of_video(self, video: Footage) -> np.ndarray:
        return self.of(video.frames, video.times, len(video.sound))

    @torch.no_grad()
    def of(self, frames: np.ndarray, times: np.ndarray, steps: int) -> np.ndarray:
        """Return float16 (ticks, values) for so many steps of sound, given the frames' times."""
        from scipy.ndimage import uniform_filter1d

        ticks = np.arange(-(-steps // TICK)) / self._ticks_per_second
        shown = shown_at(times, ticks)
        numbers = np.arange(shown[0], min(shown[-1] + 2, len(frames)))
        blocks = np.array_split(numbers, -(-len(numbers) // _FRAMES_AT_ONCE))
        motion = np.concatenate([self._motion(frames, block) for block in blocks])
        by_value = (
            np.interp(ticks, times[numbers], own) for own in motion.reshape(len(motion), -1).T
        )
        motion = np.stack(list(by_value), axis=1).reshape(len(ticks), 2, -1)
        # What stays the same for seconds is the scene and the camera's shake, and not a hit.
        reach = round(_AROUND * self._ticks_per_second)
        motion -= uniform_filter1d(motion, reach, axis=0)
        variance = uniform_filter1d(np.square(motion).mean(axis=2), reach, axis=0)
        parts = [(motion / np.sqrt(variance.clip(min=1e-8))[..., None]).reshape(len(ticks), -1)]
        if self._vision.colour:
            seconds = shown_at(times, np.arange(int(ticks[-1]) + 1))
            colours = np.concatenate([self._pooled(torch.tensor(frames[[n]])) for n in seconds])
            parts.append(colours[ticks.astype(int)])
        return np.concatenate(parts, axis=1).astype(np.float16)

    def _motion(self, frames: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """(frames, 2, width), from two pictures of how each frame differs from its neighbours."""
        around = frames.take(np.arange(numbers[0] - 1, numbers[-1] + 2), axis=0, mode="clip")
        grey = torch.from_numpy(around).float().mean(dim=3)
        before, after = grey[:-2] - grey[1:-1], grey[2:] - grey[1:-1]
        signed = 128 + _SIGNED_GAIN * torch.stack([before, 0 * before, after], dim=3)
        absolute = _ABSOLUTE_GAIN * torch.stack([before, (after - before) / 2, after], dim=3).abs()
        return np.stack([self._pooled(each.clamp(0, 255).byte()) for each in (signed, absolute)], 1)

    def _pooled(self, pixels: Tensor) -> np.ndarray:
        device = next(self.network.parameters()).device
        return self.network(pixels.to(device)).mean(dim=(1, 2)).cpu().numpy()
