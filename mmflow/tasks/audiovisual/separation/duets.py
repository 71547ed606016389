"""Test duets.

A model of this task has the method `separate(duet)`, which gives an array shaped like the duet's
`sources`. Only an ideal mask may look at those.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.audiovisual.footage import Footage

SECONDS = 65_535 / 11_025  # the paper's
_TRIES = 50


@dataclass(frozen=True)
class Duet:
    """Stretches of two videos, whose sounds are added up."""

    videos: list[Footage]
    middles: list[float]  # of the stretch taken from each, in seconds
    sources: np.ndarray  # (2, samples)

    @property
    def mixture(self) -> np.ndarray:
        """(samples,), the sum of the sources."""
        return self.sources.sum(axis=0)


def duets_among(data: Dataset, rows: Rows, any_label: bool = False) -> Iterator[Duet | None]:
    """Yield each row's middle with that of a random partner from another group.

    Unless `any_label` is set, the partner has another label if it can.
    """
    rate, random = data.manifest["features"]["audio"]["sample_rate"], np.random.default_rng(0)
    groups, labels = (np.array(data.values(name, rows), object) for name in ("group", "label"))
    groups = np.where(groups.astype(bool), groups, rows.astype(object))
    for place, row in enumerate(rows):
        others = random.choice(len(rows), min(len(rows), _TRIES), replace=False)
        if not len(others := others[groups[others] != groups[place]]):
            yield None
            continue
        partner = others[0 if any_label else np.argmax(labels[others] != labels[place])]
        videos = [Footage(data, row), Footage(data, rows[partner])]
        size = min(round(SECONDS * rate), *(len(video.sound) for video in videos))
        sources = np.stack([v.sound[(len(v.sound) - size) // 2 :][:size] for v in videos]) / 2
        middles = [len(video.sound) / rate / 2 for video in videos]
        yield Duet(videos, middles, sources) if sources.any(axis=1).all() else None
