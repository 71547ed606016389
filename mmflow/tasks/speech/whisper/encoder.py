"""Whisper's encoder, with less work on the silence that fills its window of 30 s.

The decoder has learned to expect that silence, and repeats itself without it. But the silent steps
fall into clusters of nearly equal states, which hardly depend on the sound. So one step of each
cluster is computed, and attention counts it as often as the cluster has silent steps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmflow.data.networks.audio import WHISPER_HOP, Whisper, as_batch
from mmflow.data.networks.padding import frame_mask
from mmflow.encoders.pretrained import HuggingFace

STEP_SAMPLES = 2 * WHISPER_HOP
_CLUSTERS = 128
_MARGIN = 10  # steps of silence after the sound, all of which are computed
_EDGE = 4  # steps; the convolutions reach less far from a window's end
_IGNORED = -1e4  # as a bias of attention

Clusters = list[list[int]]  # each one's steps, with the most typical first


@torch.no_grad()
def find_clusters(source: str, revision: str | None) -> Clusters:
    """Group the steps of a published model's window by k-means, on a short burst of noise."""
    from sklearn.cluster import KMeans

    network = WindowedWhisper(source, revision).eval()
    noise = 0.05 * torch.randn(
        1, _MARGIN * STEP_SAMPLES, generator=torch.Generator().manual_seed(0)
    )
    (states,) = network.states(noise, torch.tensor([noise.shape[1]]), [len(network.stack)])
    means = KMeans(min(_CLUSTERS, network.window_steps), n_init=1, random_state=0)
    distances = means.fit_transform(states[0].numpy()).min(axis=1)
    steps = np.argsort(distances, kind="stable")
    return [steps[means.labels_[steps] == own].tolist() for own in np.unique(means.labels_)]


class WindowedWhisper(Whisper):
    """Encodes one window. Its states are a step for each cluster, and then those of the sound.

    Without clusters, every step of the window is computed.
    """

    # For each number of steps that the sound takes up, (clusters,): the first of each cluster's
    # steps that is silent, and the log of how many are.
    _typical_steps: Tensor
    _log_counts: Tensor
    _clusters = 0

    def use_clusters(self, clusters: Clusters) -> None:
        """From now on, compute only one silent step of each."""
        self._clusters, taken = len(clusters), torch.arange(self.window_steps + 1)[:, None]
        typical, counts = [], []
        for steps in map(torch.tensor, clusters):
            is_silent = (steps >= taken).float()
            typical.append(steps[is_silent.argmax(dim=1)])
            counts.append(is_silent.sum(dim=1))
        log_counts = torch.stack(counts, dim=1).log().clamp(min=_IGNORED)
        self.register_buffer("_typical_steps", torch.stack(typical, dim=1), persistent=False)
        self.register_buffer("_log_counts", log_counts, persistent=False)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        if not self._clusters:
            return torch.full_like(lengths, self.window_steps)
        return self._clusters + (lengths // STEP_SAMPLES + _MARGIN).clamp(max=self.window_steps)

    def first_state(self, samples: Tensor) -> Tensor:
        window = self.window_steps
        taken = int(self.output_lengths(torch.tensor(len(samples)))) - self._clusters
        places = torch.arange(taken, device=samples.device)
        if self._clusters:
            places = torch.cat([self._typical_steps[taken], places])
        # The convolutions give the same at every silent step, apart from the window's last few.
        steps = min(taken + 2 * _EDGE, window)
        filled = F.pad(samples, (0, steps * STEP_SAMPLES - len(samples)))
        sources = torch.maximum(places.clamp(max=steps - _EDGE), places - (window - steps))
        convolved = self.convolve(self.log_mel(filled))
        return convolved[sources] + self.model.embed_positions.weight[places]

    def resume(
        self, start: int, state: Tensor, lengths: Any, numbers: Sequence[int]
    ) -> list[Tensor]:
        if not self._clusters:
            return self.attend(start, state, None, numbers)
        bias = self.attention_bias(lengths, state.shape[1])
        if state.device.type != "cpu":
            return self.attend(start, state, bias, numbers)
        # One recording keeps a CPU busy, needs no padding, and stays in its cache.
        by_clip = [
            self.attend(start, state[None, row, :steps], bias[None, row, :steps], numbers)
            for row, steps in enumerate(lengths.tolist())
        ]
        return [as_batch([each[0] for each in states]) for states in zip(*by_clip, strict=True)]

    def attention_bias(self, lengths: Tensor, steps: int) -> Tensor:
        """Return (batch, steps): the log of how many steps each state stands for."""
        bias = ~frame_mask(lengths, steps) * _IGNORED
        if self._clusters:
            bias[:, : self._clusters] = self._log_counts[lengths - self._clusters]
        return bias

    def sound_steps(self, samples: int) -> slice:
        """Return where among its states a recording of so many samples lies."""
        return slice(self._clusters, self._clusters + max(1, samples // STEP_SAMPLES))


class WhisperEncoder(HuggingFace):
    """The shared encoder around a `WindowedWhisper`."""

    class Config(HuggingFace.Config):
        clusters: Clusters = []

    def new_network(self) -> Any:
        config = self.config
        network = WindowedWhisper(config.source, config.revision, False, self.shape.description)
        if config.clusters:
            network.use_clusters(config.clusters)
        return network
