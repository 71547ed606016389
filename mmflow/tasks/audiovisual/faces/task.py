"""Drawing a face for a voice: the models and their scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch.nn.functional as F

from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.metrics import PERCENT, Metric, Records, measured, with_measures
from mmflow.tasks.audiovisual.faces.face_network import traits_of
from mmflow.training.model import Predict, Prediction
from mmflow.training.task import Task

_HERE = "mmflow.tasks.audiovisual.faces"
GALLERY = 100
_RECALL_AT = (10, 1, 5)
_SHUFFLES = 10
CAVEAT = (
    "This is an average face for such a voice. It identifies nobody, and it inherits the biases "
    "of the corpus that it learned from."
)


class FaceFromVoice(Task):
    """Matching voices with faces. Each record's `measures` rank a face among the test speakers'."""

    models = {
        "speech2face": f"{_HERE}.speech2face:Speech2Face",
        "face_network": f"{_HERE}.face_network:FaceNetwork",
        "chance": f"{_HERE}.baseline:Chance",
    }
    baselines = ("chance",)
    components = ("face_network",)
    caveats = (CAVEAT.replace("This is", "What speech2face draws is"),)
    needs = {"audio": ("waveform",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:FaceFigures"
    presenter = f"{_HERE}.presenter:FacePresenter"

    def target(self, data: Dataset) -> str:
        return "group"

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        names = ["matching_accuracy", *(f"recall_at_{top}" for top in _RECALL_AT), "gallery"]
        names += ["shuffled_recall_at_10", *(f"agreement_on_{name}" for name in _traits(data))]
        return {name: measured(name, "faces" if name == "gallery" else PERCENT) for name in names}

    def test(self, model: Any, data: Dataset, rows: Rows, predict: Predict) -> list[Prediction]:
        """The gallery has a face of each speaker; the right one is from another clip, if any."""
        predictions = predict(rows)
        speakers = np.unique(data.values("group", rows), return_inverse=True)[1]
        order = np.argsort(speakers, kind="stable")
        clips = np.split(order, np.cumsum(np.bincount(speakers))[:-1])
        others = np.array([speaker_clips[0] for speaker_clips in clips])
        right = np.zeros(len(rows), int)
        right[order] = np.concatenate([np.roll(speaker_clips, 1) for speaker_clips in clips])
        if "features" in predictions[0]:
            faces = (
                F.normalize(getattr(model, "face_network", model).features_of(data, rows))
                .cpu()
                .numpy()
            )
            asked = np.array([prediction["features"] for prediction in predictions])
        else:
            faces = asked = np.zeros((len(rows), 1))

        def rivals(voices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """For each voice, how many other faces are nearer than the right one, and as near."""
            gaps = voices @ faces[others].T - (voices * faces[right]).sum(axis=1, keepdims=True)
            gaps[np.arange(len(rows)), speakers] = -np.inf
            return (gaps > 0).sum(axis=1), (gaps == 0).sum(axis=1)

        def counted(scores: np.ndarray, can_miss: bool = True) -> np.ndarray:
            return np.stack([scores, np.ones(len(rows))], axis=1) * can_miss

        def recall(voices: np.ndarray, top: int) -> np.ndarray:
            """A gallery of `top` faces or fewer always holds the right one, so it is no test."""
            return counted(expected_recall(*rivals(voices), len(clips), top), len(clips) > top)

        ahead, tied = rivals(asked)
        matched = 1 - (ahead + tied / 2) / max(len(clips) - 1, 1)
        counts = {"matching_accuracy": counted(matched, len(clips) > 1)}
        counts |= {f"recall_at_{top}": recall(asked, top) for top in _RECALL_AT}
        counts["gallery"] = counted(np.full(len(rows), min(GALLERY, len(clips))))
        turns = 1 + evenly_spaced(max(len(clips) - 1, 1), _SHUFFLES)  # each gives another's voice
        shuffled = [recall(asked[others[(speakers + turn) % len(clips)]], 10) for turn in turns]
        counts["shuffled_recall_at_10"] = np.mean(shuffled, axis=0)
        pairs = list(zip(traits_of(data, rows), predictions, strict=True))
        for name in _traits(data):
            agreed = [
                (
                    name in traits and traits[name] == p["traits"].get(name),
                    name in traits,
                )
                for traits, p in pairs
            ]
            counts[f"agreement_on_{name}"] = np.array(agreed, float)
        return with_measures(predictions, counts)


def _traits(data: Dataset) -> list[str]:
    return sorted({name for traits in traits_of(data, np.arange(len(data))) for name in traits})


def expected_recall(ahead: np.ndarray, tied: np.ndarray, speakers: int, top: int) -> np.ndarray:
    """Over every gallery of the right face and `GALLERY` - 1 others, and every order of ties."""
    from scipy.stats import hypergeom

    drawn = min(GALLERY, speakers) - 1
    if drawn < top:
        return np.ones(len(ahead))
    probabilities = np.cumsum(
        [0, *hypergeom.cdf(top - 1, speakers - 1, np.arange(speakers), drawn)]
    )
    return (probabilities[ahead + tied + 1] - probabilities[ahead]) / (tied + 1)
