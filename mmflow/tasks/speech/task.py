"""Speech recognition: its models and error rates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import Counts
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.text import SPACE, normalize
from mmflow.training.model import Model, Prediction, Task


class Speech(Task):
    models = {
        "conv_ctc": "mmflow.tasks.speech.conv_ctc:ConvCtc",
        "deep_speech2": "mmflow.tasks.speech.deep_speech2:DeepSpeech2",
        "most_frequent": "mmflow.tasks.speech.baseline:MostFrequent",
    }
    baselines = ("most_frequent",)
    lower_is_better = True
    illustrator = "mmflow.tasks.speech.figures:SpeechFigures"

    def target(self, data: Dataset) -> str:
        return "text"

    def count(self, model: Model, truths: list[Any], predictions: list[Prediction]) -> Counts:
        said = [normalize(text) for text in truths]
        heard = [normalize(prediction["text"]) for prediction in predictions]
        counts = {
            "wer": _errors([text.split() for text in said], [text.split() for text in heard]),
            "cer": _errors(said, heard),
        }
        if isinstance(model, Ctc) and model.units.kind == "phone":
            phones = [[unit for unit in model.units.spell(text) if unit != SPACE] for text in said]
            counts["per"] = _errors(phones, [p["phones"].split() for p in predictions])
        return counts


def _errors(references: Sequence[Any], hypotheses: Sequence[Any]) -> np.ndarray:
    """Substitutions + deletions + insertions, and the reference's length."""
    pairs = zip(references, hypotheses, strict=True)
    return np.array([(Levenshtein.distance(said, heard), len(said)) for said, heard in pairs])
