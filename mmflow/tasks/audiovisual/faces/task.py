"""Drawing a face for a voice: the models and their scores."""

from typing import Any

import numpy as np
import torch.nn.functional as F

from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.scores import Counts
from mmflow.tasks.audiovisual.faces.face_network import traits_of
from mmflow.training.model import Prediction, Task

_HERE = "mmflow.tasks.audiovisual.faces"
GALLERY = 100
_SHUFFLES = 10
CAVEAT = (
    "This is an average face for such a voice. It identifies nobody, and it inherits the biases "
    "of the corpus that it learned from."
)


class FaceFromVoice(Task):
    models = {
        "speech2face": f"{_HERE}.speech2face:Speech2Face",
        "face_network": f"{_HERE}.face_network:FaceNetwork",
        "chance": f"{_HERE}.baseline:Chance",
    }
    baselines = ("chance",)
    units = {"gallery": "faces"}
    caveats = (CAVEAT.replace("This is", "What speech2face draws is"),)
    needs = {"audio": ("waveform",), "video": ("frames",)}
    illustrator = f"{_HERE}.figures:FaceFigures"
    presenter = f"{_HERE}.presenter:FacePresenter"

    def target(self, data: Dataset) -> str:
        return "group"

    def score(self, model: Any, data: Dataset, rows: Rows, predictions: list[Prediction]) -> Counts:
        """The gallery has a face of each speaker; the right one is from another clip, if any."""
        speakers = np.unique(data.values("group", rows), return_inverse=True)[1]
        order = np.argsort(speakers, kind="stable")
        clips = np.split(order, np.cumsum(np.bincount(speakers))[:-1])
        others, right = np.array([own[0] for own in clips]), np.zeros(len(rows), int)
        right[order] = np.concatenate([np.roll(own, 1) for own in clips])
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
        counts |= {f"recall_at_{top}": recall(asked, top) for top in (10, 1, 5)}
        counts["gallery"] = counted(np.full(len(rows), min(GALLERY, len(clips))))
        turns = 1 + evenly_spaced(max(len(clips) - 1, 1), _SHUFFLES)  # each gives another's voice
        shuffled = [recall(asked[others[(speakers + turn) % len(clips)]], 10) for turn in turns]
        counts["shuffled_recall_at_10"] = np.mean(shuffled, axis=0)
        pairs = list(zip(traits_of(data, rows), predictions, strict=True))
        for name in sorted({name for own in traits_of(data, np.arange(len(data))) for name in own}):
            agreed = [
                (name in own and own[name] == p["traits"].get(name), name in own)
                for own, p in pairs
            ]
            counts[f"agreement_on_{name}"] = np.array(agreed, float)
        return counts


def expected_recall(ahead: np.ndarray, tied: np.ndarray, speakers: int, top: int) -> np.ndarray:
    """Over every gallery of the right face and `GALLERY` - 1 others, and every order of ties."""
    from scipy.stats import hypergeom

    drawn = min(GALLERY, speakers) - 1
    if drawn < top:
        return np.ones(len(ahead))
    chances = np.cumsum([0, *hypergeom.cdf(top - 1, speakers - 1, np.arange(speakers), drawn)])
    return (chances[ahead + tied + 1] - chances[ahead]) / (tied + 1)
