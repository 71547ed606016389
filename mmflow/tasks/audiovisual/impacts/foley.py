"""What becomes of the cochleagram that a model gives a silent video.

A model of this task has a `foley`, and two methods. `track(frames, times, steps)` gives so many
steps of cochleagram, and `at_hits(track, times)` gives what is compared with the real hits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mmflow.core.errors import MmflowError
from mmflow.data.features.cochleagram import Cochleagram
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.tasks.audiovisual.footage import Footage, survey_footage
from mmflow.tasks.audiovisual.impacts.hits import around, hits_in, offsets, onsets
from mmflow.training.model import Facts, Prediction

_CLASSIFIED, _KEPT = 5_000, 500  # the most training hits that are classified, and kept to paste
_CLEAR = 0.2  # of the training hits' median rise: a predicted onset that is worth a sound


def survey_hits(data: Dataset, rows: Rows) -> Facts:
    """Return real training hits, and the classifier of their materials that scores use."""
    facts = survey_footage(data)
    rate, sample_rate = facts["audio"]["rate"], facts["audio"]["sample_rate"]
    hits = {row: hits_in(Footage(data, row), rate) for row in rows}
    every = [(r, t, m) for r, h in hits.items() for t, m in zip(h.times, h.materials, strict=True)]
    if not every:
        raise MmflowError("The training videos have no hits. Check that their sound is not silent.")
    every = [every[at] for at in evenly_spaced(len(every), _CLASSIFIED)]
    heard = np.concatenate([around(data.arrays("audio")[r], t[None], rate) for r, t, _ in every])
    kept = evenly_spaced(len(every), _KEPT)
    waveforms = data.arrays("waveform")
    sounds = [around(waveforms[every[at][0]], every[at][1][None], sample_rate) for at in kept]
    gaps = np.concatenate([np.diff(video_hits.times) for video_hits in hits.values()])
    return (
        facts
        | _classifier(heard, np.array([material for *_, material in every]))
        | {
            "hits": heard[kept],
            "hit_sounds": np.concatenate(sounds),
            "hit_gap": max(float(np.median(gaps)), 0.1) if len(gaps) else 1.0,
            "hit_rise": float(np.median([onsets(h, rate)[1].max(initial=0) for h in heard[kept]])),
        }
    )


class Foley:
    """Finds the hits in a predicted cochleagram, names their materials, and sounds them.

    Args:
        facts: What `survey_hits` gave.
        at_hits: The model's method. By default, a hit is cut out of its track as it is.
    """

    def __init__(self, facts: Facts, at_hits: Callable[..., np.ndarray] | None = None) -> None:
        self.facts, self.ear = facts, Cochleagram.model_validate(facts["audio"])
        self._at_hits = at_hits or partial(around, rate=self.ear.rate)

    def hits_of(self, model: Any, data: Dataset, rows: Rows) -> list[Prediction]:
        """Return the `hits` in the track that a model gives each video."""
        videos = (Footage(data, row) for row in rows)
        tracks = (model.track(video.frames, video.times, len(video.sound)) for video in videos)
        return [{"hits": self.listed(track)} for track in tracks]

    def listed(self, track: np.ndarray, start: float = 0) -> list[dict[str, Any]]:
        """Return the time and the material of each hit in a track that begins at `start`."""
        times = self.clear_onsets(track)
        materials = self.materials(self._at_hits(track, times)).tolist()
        pairs = zip((start + times).round(3).tolist(), materials, strict=True)
        return [
            {"seconds": time} | ({"material": material} if material else {})
            for time, material in pairs
        ]

    def clear_onsets(self, track: np.ndarray) -> np.ndarray:
        """Return the times of the onsets that are worth a sound."""
        times, rises = onsets(track, self.ear.rate)
        return times[rises > _CLEAR * self.facts["hit_rise"]]

    def materials(self, hits: np.ndarray) -> np.ndarray:
        """Return the material of each of (hits, steps, bands)."""
        weights = self.facts["material_weights"]
        scores = hits.reshape(len(hits), len(weights) - 1) @ weights[:-1] + weights[-1]
        return np.array(self.facts["materials"])[scores.argmax(axis=1)]

    def nearest(self, hits: np.ndarray) -> np.ndarray:
        """Among the training hits, by L1 distance."""
        known = self.facts["hits"]
        return np.array([np.abs(known - hit).sum(axis=(1, 2)).argmin() for hit in hits], int)

    def sound(self, track: np.ndarray, synthesis: str) -> np.ndarray:
        """Return a track's samples: inverted if `parametric`, or else pasted from real hits."""
        ear = self.ear
        if synthesis == "parametric":
            return ear.invert(track, np.random.default_rng(0))
        samples, times = (
            np.zeros(len(track) * ear.sample_rate // ear.rate),
            self.clear_onsets(track),
        )
        span = offsets(ear.sample_rate)
        fade = np.minimum(1, np.minimum(span - span[0], span[-1] - span) / (0.02 * ear.sample_rate))
        for time, hit in zip(times, self.nearest(self._at_hits(track, times)), strict=True):
            places = round(time * ear.sample_rate) + span
            inside = (places >= 0) & (places < len(samples))
            samples[places[inside]] += (self.facts["hit_sounds"][hit] * fade)[inside]
        return samples


def _classifier(hits: np.ndarray, materials: np.ndarray) -> Facts:
    """A linear SVM for each material against the rest. The weights' last row holds the biases."""
    from sklearn.svm import LinearSVC

    values, materials = hits.reshape(len(hits), -1)[materials != ""], materials[materials != ""]
    names = np.unique(materials).tolist()
    weights = np.zeros((hits[0].size + 1, max(len(names), 1)), np.float32)
    # Where each event has a name of its own, the names are no materials.
    if not 1 < len(names) < len(materials) / 2:
        return {"materials": [""], "material_weights": weights[:, :1]}
    mean = values.mean(axis=0)
    svm = LinearSVC(C=0.1, class_weight="balanced", random_state=0).fit(values - mean, materials)
    # With two materials, there is one score: the second's.
    weights[:, -len(svm.coef_) :] = np.vstack([svm.coef_.T, svm.intercept_ - svm.coef_ @ mean])
    return {"materials": names, "material_weights": weights}
