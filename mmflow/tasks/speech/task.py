"""Speech recognition, and naming each frame's phone: their models and scores."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.data.features import AUDIO_FRAMES
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.scores import Counts
from mmflow.tasks.speech.listener import Listener
from mmflow.tasks.speech.phones import at_frames, given_boundaries
from mmflow.tasks.speech.text import SPACE, comparable, is_unspaced
from mmflow.training.model import Model, Prediction, Task

_FRAMEWISE = "mmflow.tasks.speech.framewise:Framewise"


class Speech(Task):
    models = {
        "conv_ctc": "mmflow.tasks.speech.conv_ctc:ConvCtc",
        "deep_speech2": "mmflow.tasks.speech.deep_speech2:DeepSpeech2",
        "framewise": "mmflow.tasks.speech.framewise:FramewiseWords",
        "las": "mmflow.tasks.speech.las:Las",
        "seq2seq": "mmflow.tasks.speech.seq2seq:Seq2Seq",
        "wav2vec2": "mmflow.tasks.speech.wav2vec2:Wav2Vec2",
        "most_frequent": "mmflow.tasks.speech.baseline:MostFrequent",
    }
    baselines = ("most_frequent",)
    needs = {"audio": (*AUDIO_FRAMES, "waveform")}
    lower_is_better = True
    illustrator = "mmflow.tasks.speech.figures:SpeechFigures"
    presenter = "mmflow.tasks.speech.presenter:SpeechPresenter"

    def target(self, data: Dataset) -> str:
        return "text"

    def score(
        self, model: Model, data: Dataset, rows: Rows, predictions: list[Prediction]
    ) -> Counts:
        said = [comparable(text, data.language) for text in data.values("text", rows)]
        heard = [comparable(prediction["text"], data.language) for prediction in predictions]
        counts = error_rates(said, heard, lacks_spaces(data))
        if isinstance(model, Listener) and model.units.kind == "phone":
            units = model.units
            spelt = [[units.number_of(s) for s in units.spell(text) if s != SPACE] for text in said]
            named = [list(map(units.number_of, p["phones"].split())) for p in predictions]
            counts["per"] = _errors(spelt, named)
        return counts


class Phones(Task):
    models = {
        "framewise": _FRAMEWISE,
        "most_frequent": "mmflow.tasks.speech.baseline:MostFrequentPhone",
    }
    baselines = ("most_frequent",)
    needs = {"audio": AUDIO_FRAMES}
    illustrator = "mmflow.tasks.speech.figures:PhoneFigures"
    presenter = Speech.presenter

    def target(self, data: Dataset) -> str:
        if data.table["events"].null_count:
            raise MmflowError(
                "The task `phones` needs phone boundaries for every utterance. Use `speech`."
            )
        return "id"

    def score(
        self, model: Model, data: Dataset, rows: Rows, predictions: list[Prediction]
    ) -> Counts:
        audio, right, said = data.manifest["features"]["audio"], [], []
        period = round(audio["sample_rate"] * audio["hop_ms"] / 1000) / audio["sample_rate"]
        for row, prediction in zip(rows, predictions, strict=True):
            names, counts = zip(*prediction["frames"], strict=True)
            named = np.repeat(names, counts)
            boundaries = given_boundaries(data, row)
            right.append(((at_frames(boundaries, len(named), period) == named).sum(), len(named)))
            said.append([name for _, name in boundaries if name])
        errors = _errors(said, [prediction["phones"].split() for prediction in predictions])
        return {"frame_accuracy": np.array(right), "phone_error_rate": errors}


def error_rates(said: list[str], heard: list[str], unspaced: bool) -> dict[str, np.ndarray]:
    """The counts of `wer` and `cer`. If `unspaced`, `cer` comes first and ignores spaces."""
    words = _errors([text.split() for text in said], [text.split() for text in heard])
    if not unspaced:
        return {"wer": words, "cer": _errors(said, heard)}
    said, heard = ([text.replace(SPACE, "") for text in own] for own in (said, heard))
    return {"cer": _errors(said, heard), "wer": words}


@functools.lru_cache(1)
def lacks_spaces(data: Dataset) -> bool:
    """Of the whole dataset, so that every fold has the same main metric."""
    return is_unspaced("".join(data.values("text", evenly_spaced(len(data), 1_000))))


def _errors(references: Sequence[Any], hypotheses: Sequence[Any]) -> np.ndarray:
    """Substitutions + deletions + insertions, and the reference's length."""
    pairs = zip(references, hypotheses, strict=True)
    return np.array([(Levenshtein.distance(said, heard), len(said)) for said, heard in pairs])
