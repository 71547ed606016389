"""Predicting the sound of a silent video: the models and their scores."""

from typing import Any

import numpy as np

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.scores import Counts
from mmflow.tasks.audiovisual.footage import Footage
from mmflow.tasks.audiovisual.impacts.hits import Hits, around, hits_in, loudness, onsets
from mmflow.training.model import Prediction, Task

_HERE = "mmflow.tasks.audiovisual.impacts"
_NEAR = 0.1  # seconds between a predicted onset and the hit that it finds


class SoundFromVideo(Task):
    models = {
        "visually_indicated_sounds": f"{_HERE}.visually_indicated_sounds:VisuallyIndicatedSounds",
        "mean_sound": f"{_HERE}.baselines:MeanSound",
        "random_example": f"{_HERE}.baselines:RandomExample",
    }
    baselines = ("mean_sound", "random_example")
    units = {
        **dict.fromkeys(["onset_ap", "loudness_error", "loudness_r", "centroid_r"], ""),
        "centroid_error": "bands",
    }
    needs = {"audio": ("cochleagram",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:ImpactFigures"
    presenter = f"{_HERE}.presenter:ImpactPresenter"

    def target(self, data: Dataset) -> str:
        return "id"

    def score(self, model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        """Each score is a mean over the real hits, whose terms are summed for each video."""
        rate, found, each = model.ear.rate, [], []
        for video in (Footage(data, row) for row in rows):
            hits, track = (
                hits_in(video, rate),
                model.track(video.frames, video.times, len(video.sound)),
            )
            found.append(match(*onsets(track, rate), hits))
            real, made = around(video.sound, hits.times, rate), model.at_hits(track, hits.times)
            pasted = model.facts["hits"][model.nearest(made)]
            right = [model.materials(own) == hits.materials for own in (made, pasted, real)]
            known = (hits.materials != "") & any(model.facts["materials"])
            each.append(np.stack([*_qualities(real), *_qualities(made), known, *right]))
        owners = np.repeat(np.arange(len(rows)), [own.shape[1] for own in each])
        level, centroid, made_level, made_centroid, known, *right = np.hstack(each)

        def mean(terms: np.ndarray, counted: Any = 1) -> np.ndarray:
            sums = terms * counted, np.ones(len(terms)) * counted
            return np.stack([np.bincount(owners, own, len(rows)) for own in sums], axis=1)

        def pearson(real: np.ndarray, made: np.ndarray) -> np.ndarray:
            """The squares sum to the number of hits, and keep the ratio within ±1."""
            x, y = _standard(real), _standard(made)
            if not (x.any() and y.any()):  # a constant has no correlation
                return np.zeros((len(rows), 2))
            return np.stack([mean(x * y)[:, 0], mean((x * x + y * y) / 2)[:, 0]], axis=1)

        return {
            "onset_ap": np.stack([precision_sums(found), mean(level)[:, 1]], axis=1),
            "material_accuracy": mean(right[0], known),
            "loudness_r": pearson(level, made_level),
            "loudness_error": mean(np.abs(level - made_level)),
            "centroid_r": pearson(centroid, made_centroid),
            "centroid_error": mean(np.abs(centroid - made_centroid)),
            "material_accuracy_of_examples": mean(right[1], known),
            "material_accuracy_of_real_sounds": mean(right[2], known),
        }


def match(times: np.ndarray, rises: np.ndarray, hits: Hits) -> np.ndarray:
    """(2, onsets): each one's rise, and whether it finds a hit that no stronger onset has."""
    inside = (times >= hits.stretch[0]) & (times <= hits.stretch[1])
    times, rises, free = times[inside], rises[inside], np.append(hits.times, np.inf)
    right = np.zeros(len(times))
    for onset in np.argsort(-rises):
        if abs(free[nearest := np.abs(free - times[onset]).argmin()] - times[onset]) <= _NEAR:
            right[onset], free[nearest] = 1, np.inf
    return np.stack([rises, right])


def precision_sums(found: list[np.ndarray]) -> np.ndarray:
    """For each video, the sum over its right onsets of all videos' precision at that rise."""
    rises, right = np.hstack(found)
    order = np.argsort(-rises)
    ranked, right = -rises[order], right[order]
    taken = np.searchsorted(ranked, ranked[right > 0], "right")  # equal rises are taken together
    precisions = np.cumsum(right)[taken - 1] / taken
    owners = np.repeat(np.arange(len(found)), [own.shape[1] for own in found])
    return np.bincount(owners[order[right > 0]], precisions, len(found))


def _qualities(hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's greatest loudness, and its spectral centroid at that moment."""
    peaks = hits[np.arange(len(hits)), loudness(hits).argmax(axis=1)]
    return loudness(peaks), peaks @ np.arange(hits.shape[2]) / (peaks.sum(axis=1) + 1e-12)


def _standard(values: np.ndarray) -> np.ndarray:
    """Pearson's r is the mean product of two of these. A constant becomes zeros."""
    if not len(values) or values.std() < 1e-6:
        return np.zeros(len(values))
    return (values - values.mean()) / values.std()
