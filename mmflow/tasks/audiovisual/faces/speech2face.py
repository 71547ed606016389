"""Speech2Face (Oh et al., 2019): a voice encoder regresses a frozen face encoder's features."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from mmflow.data.shards import Dataset, Rows
from mmflow.data.windows import overlapping
from mmflow.encoders import freeze
from mmflow.tasks.audiovisual.faces.face_network import FaceNetwork
from mmflow.tasks.audiovisual.footage import Footage, survey_footage
from mmflow.tasks.audiovisual.vision import convolution
from mmflow.training.collator import Batch, Collator
from mmflow.training.model import Dependency, Facts, Prediction
from mmflow.training.neural import Neural
from mmflow.training.sampler import WindowSampler

_CLIPS_AT_ONCE = 256
_WINDOW, _HOP = 0.025, 0.01  # seconds
_COMPRESSION, _TEMPERATURE = 0.3, 2


class VoiceCollator(Collator):
    """Gives so many samples of each clip in `sounds`, and one of its `frames`, both at random."""

    def __init__(self, samples: int) -> None:
        self._samples = samples

    def augment(
        self, batch: Batch, data: Dataset, rows: Rows, random: np.random.Generator
    ) -> Batch:
        videos, sounds = [Footage(data, row) for row in rows], []
        for video in videos:
            start = random.integers(max(len(video.sound) - self._samples, 0) + 1)
            # A short sound is looped.
            sounds.append(np.resize(video.sound[start : start + self._samples], self._samples))
        frames = [video.frames[random.integers(len(video.frames))] for video in videos]
        return {"sounds": torch.tensor(np.stack(sounds)), "frames": torch.tensor(np.stack(frames))}


class Speech2Face(Neural):
    """A CNN on the spectrogram, whose output a `face_network` can draw."""

    class Config(Neural.Config):
        face_network: str = "face_network"  # its label
        width: PositiveInt = 8  # of the first layer
        hidden: PositiveInt = 128
        seconds: PositiveFloat = 0.6  # heard at once
        # Of the decoder's first layer, the direction of the features, and the distillation.
        loss_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (1, 10, 10)

    dependencies = {"face_network": Dependency(FaceNetwork)}

    def __init__(self, config: Any, facts: Facts) -> None:
        super().__init__(config, facts)
        stored = facts["face_network"]
        faces = FaceNetwork(FaceNetwork.Config.model_validate(stored["settings"]), stored["facts"])
        self.face_network = freeze(faces)  # and yet it passes gradients
        self.rate: int = facts["audio"]["sample_rate"]
        self.window = round(_WINDOW * self.rate)
        self.fft = 1 << (self.window - 1).bit_length()
        self.samples = max(round(config.seconds * self.rate), self.fft)
        self.collator = VoiceCollator(self.samples)
        self.sampler = WindowSampler(self.samples, whole_only=True)
        width, pool = config.width, nn.MaxPool2d((2, 1), ceil_mode=True)  # along time alone

        def layer(before: int, after: int, stride: int = 1) -> nn.Module:
            return convolution(before * width, after * width, 4, stride, 2)

        self.voice = nn.Sequential(
            convolution(2, width, 4, 1, 2),
            *(layer(1, 1), layer(1, 2), pool, layer(2, 2), pool, layer(2, 2), pool),
            *(layer(2, 4), pool, layer(4, 8), layer(8, 8, 2), layer(8, 8, 2)),
        ).to(memory_format=torch.channels_last)
        with torch.no_grad():
            self._heard_size = self.eval().heard(torch.zeros(1, self.samples)).shape[1]
        self.dense = nn.Sequential(
            nn.Linear(self._heard_size, config.hidden),
            nn.ReLU(),
            nn.Linear(config.hidden, self.face_network.size),
        )

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        return survey_footage(data)

    def spectrogram(self, samples: torch.Tensor) -> torch.Tensor:
        """(batch, 2, steps, bins): the real and imaginary parts, each as sign(s) |s|^0.3."""
        # A recording's gain is no trait.
        samples = samples / (samples.std(dim=1, keepdim=True) + 1e-6)
        window, hop = torch.hann_window(self.window, device=samples.device), round(_HOP * self.rate)
        spectra = torch.stft(
            samples, self.fft, hop, self.window, window, False, return_complex=True
        )
        parts = torch.view_as_real(spectra.mT).permute(0, 3, 1, 2)
        return parts.sign() * parts.abs() ** _COMPRESSION

    def heard(self, samples: torch.Tensor) -> torch.Tensor:
        """(batch, samples) to (batch, values): the CNN's output, averaged over time."""
        return self.voice(self.spectrogram(samples)).mean(dim=2).flatten(1)

    def loss(self, batch: Batch) -> dict[str, torch.Tensor]:
        faces, voice = self.face_network, self.dense(self.heard(batch["sounds"])).float()
        face = faces.encode(batch["frames"])
        told, taught = (
            faces.classify(embedding).float() / _TEMPERATURE for embedding in (voice, face)
        )
        terms = {
            "decoder": (faces.first(face) - faces.first(voice)).float().abs().sum(dim=1).mean(),
            "direction": (F.normalize(face) - F.normalize(voice)).square().sum(dim=1).mean(),
            "distillation": F.cross_entropy(told, taught.softmax(dim=1)),
        }
        pairs = zip(terms, self.config.loss_weights, strict=True)
        return {name: weight * terms[name] for name, weight in pairs}

    @torch.no_grad()
    def listen(self, recordings: Sequence[Iterable[np.ndarray]]) -> torch.Tensor:
        """Return (recordings, features). Each comes in blocks, and is averaged over its windows."""
        windows = (
            (number, window.values)
            for number, blocks in enumerate(recordings)
            for window in overlapping(blocks, self.samples, 0)
        )
        totals = torch.zeros(len(recordings), self._heard_size, device=self.device)
        lengths = torch.zeros(len(recordings), 1, device=self.device)
        for batch in itertools.batched(windows, self.config.train.batch_size):
            numbers = torch.tensor([number for number, _ in batch], device=self.device)
            weights = lengths.new_tensor([[len(values)] for _, values in batch])
            looped = np.stack([np.resize(values, self.samples) for _, values in batch])
            totals.index_add_(0, numbers, weights * self.heard(totals.new_tensor(looped)))
            lengths.index_add_(0, numbers, weights)
        return self.dense(totals / lengths)

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        sounds, predictions = data.arrays("audio"), []
        for some in itertools.batched(rows, _CLIPS_AT_ONCE):
            features = self.eval().listen([[sounds[row]] for row in some])
            predictions += self.face_network.describe(features)
        return predictions
