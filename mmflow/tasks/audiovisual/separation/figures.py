"""A typical test duet, to see and to hear."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from mmflow.core.figures import new_figure
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.tasks.audiovisual.separation.duets import duets_among
from mmflow.tasks.audiovisual.separation.locating import lit, looks_of, overlaps
from mmflow.tasks.audiovisual.separation.sound_of_pixels import SoundOfPixels
from mmflow.tasks.audiovisual.separation.spectra import Spectra
from mmflow.tasks.audiovisual.separation.task import judge
from mmflow.training.model import Prediction
from mmflow.training.presentation import Illustrator, Recording

_CANDIDATES = 9


class SeparationFigures(Illustrator):
    """The spectrograms and the sounds of one duet, before and after it is separated."""

    def figures(
        self, model: Any, data: Dataset, fold: Fold, rows: Rows, predictions: list[Prediction]
    ) -> Iterator[tuple[str, Any]]:
        if not isinstance(model, SoundOfPixels):
            return
        duets = list(itertools.islice(filter(None, duets_among(data, fold.test)), _CANDIDATES))
        if not duets:
            return
        tracks = list(map(model.separate, duets))
        scores = [duet_scores["nsdr"] for duet_scores in map(judge, duets, tracks)]
        median = np.argsort(scores)[(len(duets) - 1) // 2]
        duet, found = duets[median], tracks[median]
        seconds = len(duet.mixture) / model.rate
        ticks = np.arange(-seconds / 2, seconds / 2, 1 / 8)
        films = [v.at(middle + ticks) for v, middle in zip(duet.videos, duet.middles, strict=True)]
        both = np.concatenate(films, axis=2)
        yield "the_mixture", Recording(duet.mixture, model.rate, both)
        figure, panels = new_figure(rows=2, columns=3, height=1.9)
        figure.suptitle(f"The median of {len(duets)} test duets: NSDR {scores[median]:.1f} dB")
        picture = both[len(both) // 2]
        looks = looks_of(model, picture[None])
        energies = overlaps(model, looks, duet.sources[0]).diagonal().reshape(looks.shape[:2])
        panels[3].imshow(lit(picture, energies))
        panels[3].set(title="source of the left sound alone", xticks=[], yticks=[])
        shown = {0: ("mixture", duet.mixture)}
        for number, side in enumerate(["left", "right"]):
            yield f"{side},_separated", Recording(found[number], model.rate)
            yield f"{side},_true", Recording(duet.sources[number], model.rate)
            shown[1 + number] = f"{side}, true", duet.sources[number]
            shown[4 + number] = f"{side}, separated", found[number]
        top = _decibels(duet.mixture).max()
        style = {
            "origin": "lower",
            "aspect": "auto",
            "cmap": "magma",
            "vmin": top - 60,
            "vmax": top,
        }
        for place, (title, sound) in shown.items():
            panels[place].imshow(
                _decibels(sound), extent=(0, seconds, 0, model.rate / 2e3), **style
            )
            panels[place].set(title=title, xlabel="seconds", ylabel="kHz")
        yield "separation", figure


def _decibels(samples: np.ndarray) -> np.ndarray:
    return 20 * np.log10(Spectra().stft(torch.from_numpy(samples)).abs().numpy().T + 1e-6)
