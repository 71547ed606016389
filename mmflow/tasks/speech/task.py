"""Speech recognition, and naming each frame's phone: their models and scores."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.data.features import AUDIO_FRAMES, Feature
from mmflow.data.shards import Dataset, Rows, evenly_spaced
from mmflow.evaluation.metrics import Metric, Ratio, Record, Records, measure_names, measured
from mmflow.tasks.speech.noise import NoisyTests, recordings_in
from mmflow.tasks.speech.phones import at_frames, frame_period, given_boundaries
from mmflow.tasks.speech.recordings import noisy_datasets
from mmflow.tasks.speech.text import SPACE, comparable, is_unspaced
from mmflow.training.model import Estimator, Features, Prediction, require_features
from mmflow.training.task import Task

_FRAMEWISE = "mmflow.tasks.speech.framewise:Framewise"


class Speech(Task):
    """Transcribing utterances. A record holds the `truth` and the recognised `text`."""

    models = {
        "conv_ctc": "mmflow.tasks.speech.conv_ctc:ConvCtc",
        "deep_speech2": "mmflow.tasks.speech.deep_speech2:DeepSpeech2",
        "encoder_ctc": "mmflow.tasks.speech.encoder_ctc:EncoderCtc",
        "framewise": _FRAMEWISE,
        "las": "mmflow.tasks.speech.seq2seq:Seq2Seq",
        "seq2seq": "mmflow.tasks.speech.seq2seq:Seq2Seq",
        "wav2vec2": "mmflow.tasks.speech.wav2vec2:Wav2Vec2",
        "whisper": "mmflow.tasks.speech.whisper.model:Whisper",
        "most_frequent": "mmflow.tasks.speech.baseline:MostFrequent",
    }
    presets = {
        "las": {"attention": True},
        # It scores each sound on many frames, which the language model must outweigh.
        "framewise": {"decoder": {"order": 2, "weights": [3, 2, 5, 8], "bonuses": [-4, 0, -8, 4]}},
    }
    baselines = ("most_frequent",)
    illustrator = "mmflow.tasks.speech.figures:SpeechFigures"
    presenter = "mmflow.tasks.speech.presenter:SpeechPresenter"

    class Options(Task.Options):
        test_noise: NoisyTests | None = None

    def target(self, data: Dataset) -> str:
        return "text"

    def check_features(self, features: Features) -> None:
        if noise := self.options.test_noise:
            require_features({"audio": ("waveform",)}, features, "`test_noise`")
            if noise.folder and noise.folder.exists():
                recordings_in(noise.folder)

    def has_inputs(self, data: Dataset) -> np.ndarray:
        """Those with sound. In a dataset without any, those with all of its other inputs."""
        names = ["audio"] if "audio" in data.features else data.features
        return ~np.any([data.lacks(name) for name in names], axis=0)

    def test_in_conditions(
        self, model: Any, data: Dataset, rows: Rows, predict: Any
    ) -> dict[str, list[Prediction]]:
        noise, tests = self.options.test_noise, {}
        for snr in noise.snr if noise else ():
            tests[f"snr_{snr:g}"] = [
                prediction
                for noisy in noisy_datasets(data, rows, noise, snr)
                for prediction in self.test(
                    model, noisy, np.arange(len(noisy)), functools.partial(predict, noisy)
                )
            ]
        return tests

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        further = {name: measured(name, lower_is_better=True) for name in measure_names(records)}
        return error_rates(data.language, lacks_spaces(data)) | further

    def export(self, model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
        _export(model, features, file)


class Phones(Task):
    """Naming each frame's phone. A record's `truth` is each phone's start and name."""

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
        return "events"

    def records(self, data: Dataset, rows: Rows, predictions: list[Prediction]) -> list[Record]:
        pairs = zip(rows, predictions, strict=True)
        return [{"truth": given_boundaries(data, row)} | prediction for row, prediction in pairs]

    def metrics(self, data: Dataset, records: Records) -> Mapping[str, Metric]:
        def right_frames(record: Record) -> tuple[int, int]:
            names, counts = zip(*record["frames"], strict=True)
            named = np.repeat(names, counts)
            true = at_frames(record["truth"], len(named), frame_period(data))
            return (true == named).sum(), len(named)

        def phone_errors(record: Record) -> tuple[int, int]:
            said = [name for _, name in record["truth"] if name]
            return Levenshtein.distance(said, record["phones"].split()), len(said)

        return {
            "frame_accuracy": Ratio(right_frames),
            "phone_error_rate": Ratio(phone_errors, lower_is_better=True),
        }

    def export(self, model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
        _export(model, features, file)


def _export(model: Estimator, features: Mapping[str, Feature], file: Path) -> None:
    from mmflow.tasks.speech.export import export_onnx

    export_onnx(model, features, file)


def error_rates(language: str | None, unspaced: bool) -> dict[str, Metric]:
    """Return the metrics `wer` and `cer`. If `unspaced`, `cer` comes first and ignores spaces."""
    normalized = functools.cache(functools.partial(comparable, language=language))

    def error_rate(tokens: Callable[[str], Sequence[Any]]) -> Metric:
        def terms(record: Record) -> tuple[int, int]:
            said, heard = tokens(normalized(record["truth"])), tokens(normalized(record["text"]))
            return Levenshtein.distance(said, heard), len(said)

        return Ratio(terms, lower_is_better=True)

    if unspaced:
        return {
            "cer": error_rate(lambda text: text.replace(SPACE, "")),
            "wer": error_rate(str.split),
        }
    return {"wer": error_rate(str.split), "cer": error_rate(str)}


@functools.lru_cache(1)
def lacks_spaces(data: Dataset) -> bool:
    """Of the whole dataset, so that every fold has the same main metric."""
    texts = data.values("text", evenly_spaced(len(data), 1_000))
    return is_unspaced("".join(filter(None, texts)))
