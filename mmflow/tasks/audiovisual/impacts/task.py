"""Predicting the sound of a silent video: the models and their scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.metrics import GroupMean, Metric, Pearson, Ratio, Record, Records
from mmflow.tasks.audiovisual.footage import Footage
from mmflow.tasks.audiovisual.impacts.hits import Hits, around, hits_in, loudness, onsets
from mmflow.training.model import Predict, Prediction
from mmflow.training.task import Task

_HERE = "mmflow.tasks.audiovisual.impacts"
_NEAR = 0.1  # seconds between a predicted onset and the hit that it finds


class SoundFromVideo(Task):
    """Predicting a video's cochleagram.

    A record holds the predicted `hits`, and each predicted onset's rise and rightness in `onsets`.
    It holds each real hit's real and predicted `loudness`, `centroid` and `materials` too.
    """

    models = {
        "visually_indicated_sounds": f"{_HERE}.visually_indicated_sounds:VisuallyIndicatedSounds",
        "mean_sound": f"{_HERE}.baselines:MeanSound",
        "random_example": f"{_HERE}.baselines:RandomExample",
    }
    baselines = ("mean_sound", "random_example")
    needs = {"audio": ("cochleagram",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:ImpactFigures"
    presenter = f"{_HERE}.presenter:ImpactPresenter"

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        return [_test_video(model, Footage(data, row)) for row in rows]

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        """All but the first are over the real hits."""
        return {
            "onset_ap": OnsetPrecision(),
            "material_accuracy": _material_accuracy("predicted"),
            "loudness_r": Pearson(lambda record: record["loudness"]),
            "loudness_error": _absolute_error("loudness", ""),
            "centroid_r": Pearson(lambda record: record["centroid"]),
            "centroid_error": _absolute_error("centroid", "bands"),
            "material_accuracy_of_examples": _material_accuracy("of_example"),
            "material_accuracy_of_real_sounds": _material_accuracy("of_real_sound"),
        }


def _test_video(model: Any, video: Footage) -> Prediction:
    foley, rate = model.foley, model.foley.ear.rate
    hits, track = hits_in(video, rate), model.track(video.frames, video.times, len(video.sound))
    real, made = around(video.sound, hits.times, rate), model.at_hits(track, hits.times)
    pasted = foley.facts["hits"][foley.nearest(made)]
    named = zip(hits.materials, *map(foley.materials, (made, pasted, real)), strict=True)
    keys = ("true", "predicted", "of_example", "of_real_sound")
    materials = [dict(zip(keys, map(str, names), strict=True)) for names in named if names[0]]
    levels, centroids = np.stack([_qualities(real), _qualities(made)], axis=2).tolist()
    return {
        "hits": foley.listed(track),
        "onsets": match(*onsets(track, rate), hits).T.tolist(),
        "loudness": levels,
        "centroid": centroids,
        "materials": materials if any(foley.facts["materials"]) else [],
    }


def _material_accuracy(key: str) -> Metric:
    """The mean over materials, as in the paper."""

    def terms(record: Record) -> list[tuple[str, bool, int]]:
        return [(hit["true"], hit[key] == hit["true"], 1) for hit in record["materials"]]

    return GroupMean(terms)


def _absolute_error(key: str, unit: str) -> Metric:
    def terms(record: Record) -> tuple[float, int]:
        return sum(abs(real - made) for real, made in record[key]), len(record[key])

    return Ratio(terms, unit, lower_is_better=True)


class OnsetPrecision(Metric):
    """The average precision of all videos' predicted onsets, ranked by their rise in loudness."""

    @property
    def is_fraction(self) -> bool:
        return True

    def score(self, records: Any) -> float | None:
        if not (hits := self.effective_size(records)):
            return None
        onsets = [onset for record in records for onset in record["onsets"]]
        return precision_sum(*np.reshape(onsets, (-1, 2)).T) / hits

    def effective_size(self, values: np.ndarray) -> float:
        return sum(len(record["loudness"]) for record in values)


def match(times: np.ndarray, rises: np.ndarray, hits: Hits) -> np.ndarray:
    """(2, onsets): each one's rise, and whether it finds a hit that no stronger onset has."""
    inside = (times >= hits.stretch[0]) & (times <= hits.stretch[1])
    times, rises, free = times[inside], rises[inside], np.append(hits.times, np.inf)
    right = np.zeros(len(times))
    for onset in np.argsort(-rises):
        if abs(free[nearest := np.abs(free - times[onset]).argmin()] - times[onset]) <= _NEAR:
            right[onset], free[nearest] = 1, np.inf
    return np.stack([rises, right])


def precision_sum(rises: np.ndarray, right: np.ndarray) -> float:
    """Return the sum, over the right onsets, of the precision among those that rise as much."""
    order = np.argsort(-rises)
    ranked, right = -rises[order], right[order]
    taken = np.searchsorted(ranked, ranked[right > 0], "right")  # equal rises are taken together
    return float(np.sum(np.cumsum(right)[taken - 1] / taken))


def _qualities(hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's greatest loudness, and its spectral centroid at that moment."""
    peaks = hits[np.arange(len(hits)), loudness(hits).argmax(axis=1)]
    return loudness(peaks), peaks @ np.arange(hits.shape[2]) / (peaks.sum(axis=1) + 1e-12)
