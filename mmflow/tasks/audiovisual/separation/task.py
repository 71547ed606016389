"""Separating mixtures of two videos' sounds: the models and their scores."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.tasks.audiovisual.separation.duets import Duet, duets_among
from mmflow.training.model import Prediction, Task

_HERE = "mmflow.tasks.audiovisual.separation"
_METRICS = ("nsdr", "sir", "sar", "sdr")


class Separation(Task):
    models = {
        "sound_of_pixels": f"{_HERE}.sound_of_pixels:SoundOfPixels",
        "mixture": f"{_HERE}.baselines:Mixture",
        "nmf": f"{_HERE}.baselines:Nmf",
        "ideal_binary_mask": f"{_HERE}.baselines:IdealBinaryMask",
        "ideal_ratio_mask": f"{_HERE}.baselines:IdealRatioMask",
    }
    baselines = ("mixture", "nmf", "ideal_binary_mask", "ideal_ratio_mask")
    roles = dict.fromkeys(baselines[2:], "ceiling")
    units = dict.fromkeys(_METRICS, "dB")
    caveats = ("The ideal masks are ceilings, which see the true sources; nmf is told the labels.",)
    needs = {"audio": ("waveform",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:SeparationFigures"
    presenter = f"{_HERE}.presenter:SeparationPresenter"

    def target(self, data: Dataset) -> str:
        return "id"

    def score(self, model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        counts = np.zeros((len(_METRICS), len(rows), 2))
        for place, duet in enumerate(duets_among(data, rows)):
            if duet:
                scores = judge(duet, model.separate(duet))
                counts[:, place] = [(score, 1) for score in scores.values()]
        return dict(zip(_METRICS, counts, strict=True))


def judge(duet: Duet, found: np.ndarray) -> dict[str, float]:
    """Each metric's mean over the two sources."""
    from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval

    tries = np.stack([found, [duet.mixture] * 2])
    (sdr, unmixed), (sir, _), (sar, _) = bss_eval(duet.sources, tries).mean(axis=2)
    return dict(zip(_METRICS, (sdr - unmixed, sir, sar, sdr), strict=True))
