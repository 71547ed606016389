"""Separating mixtures of two videos' sounds: the models and their scores."""

import operator
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import Mean, Metric, Records
from mmflow.tasks.audiovisual.separation.duets import Duet, duets_among
from mmflow.training.model import Predict, Prediction
from mmflow.training.task import Task

_HERE = "mmflow.tasks.audiovisual.separation"
_METRICS = ("nsdr", "sir", "sar", "sdr")


class Separation(Task):
    """Recovering two sounds from their sum. A record holds the `partner` and the duet's scores."""

    models = {
        "sound_of_pixels": f"{_HERE}.sound_of_pixels:SoundOfPixels",
        "mixture": f"{_HERE}.baselines:Mixture",
        "nmf": f"{_HERE}.baselines:Nmf",
        "ideal_binary_mask": f"{_HERE}.baselines:IdealBinaryMask",
        "ideal_ratio_mask": f"{_HERE}.baselines:IdealRatioMask",
    }
    baselines = ("mixture", "nmf", "ideal_binary_mask", "ideal_ratio_mask")
    roles = dict.fromkeys(baselines[2:], "ceiling")
    caveats = ("The ideal masks are ceilings, which see the true sources; nmf is told the labels.",)
    needs = {"audio": ("waveform",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:SeparationFigures"
    presenter = f"{_HERE}.presenter:SeparationPresenter"

    class Options(Task.Options):
        # `official` pairs any two videos, as the authors' code does, even of one instrument.
        protocol: Literal["distinct", "official"] = "distinct"

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """Each video is mixed with a partner. One that has none is not scored."""
        outcomes: list[Prediction] = []
        for duet in duets_among(data, rows, any_label=self.options.protocol == "official"):
            outcomes.append({"partner": None})
            if duet:
                outcomes[-1]["partner"] = data.table["id"][duet.videos[1].row].as_py()
                outcomes[-1] |= judge(duet, model.separate(duet))
        return outcomes

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        return {name: Mean(operator.methodcaller("get", name), "dB") for name in _METRICS}


def judge(duet: Duet, found: np.ndarray) -> dict[str, float]:
    """Each metric's mean over the two sources."""
    from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval

    tries = np.stack([found, [duet.mixture] * 2])
    (sdr, unmixed), (sir, _), (sar, _) = bss_eval(duet.sources, tries).mean(axis=2)
    return dict(zip(_METRICS, map(float, (sdr - unmixed, sir, sar, sdr)), strict=True))
