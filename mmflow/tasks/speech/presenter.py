"""What `mmflow predict` makes of a recording of any length."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_text, write_json, write_text
from mmflow.core.machine import expanded
from mmflow.data.audio import channel_count, stream_audio
from mmflow.data.example import Example
from mmflow.data.features import dump_features
from mmflow.data.inputs import extract_input, finish_in_batches
from mmflow.data.shards import Dataset, shard_schema, to_batch
from mmflow.data.windows import cut_at_pauses
from mmflow.tasks.speech.collator import frames_needed
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.inputs import LONGEST_SECONDS
from mmflow.tasks.speech.recordings import dataset_of
from mmflow.tasks.speech.subtitles import as_ctm, as_srt, as_textgrid, as_vtt
from mmflow.tasks.speech.timing import spell_out, time_words
from mmflow.tasks.speech.whisper.model import Whisper
from mmflow.training.model import Prediction
from mmflow.training.presentation import Presenter

_WINDOWS_AT_ONCE = 16  # of Whisper's

Piece = tuple[float, Dataset]  # its start in seconds, and its features as one row


class SpeechPresenter(Presenter):
    """Transcribes a recording piece by piece or aligns its transcript, and times the words."""

    streams = True

    class Options(Presenter.Options):
        transcript: str | Path | None = pydantic.Field(
            None, description="A text to align with the speech, or a file that holds it."
        )
        channels: Literal["mixed", "separate"] = pydantic.Field(
            "mixed", description="With `separate`, each channel of a call is transcribed alone."
        )

    @classmethod
    def inputs_among(cls, names: Sequence[str], model: Any) -> Sequence[str]:
        """A baseline names no inputs, and gets the sound if its dataset has any."""
        return ["audio"] if "audio" in names and "modalities" not in model.facts else names

    def read(self, example: Example) -> Prediction:
        self._check_options()
        if self.options.channels == "separate":
            channels = range(channel_count(example.media["audio"]))
            found = _merged([self._transcribe(example, channel) for channel in channels])
        else:
            found = self._transcribe(example, None)
        return found | {"files": self._write(example, found)} if self.out else found

    @property
    def _period(self) -> float | None:
        """The seconds between a CTC model's outputs."""
        settings = {name: feature.model_dump() for name, feature in self.features.items()}
        return self.model.period(settings) if isinstance(self.model, Ctc) else None

    def _check_options(self) -> None:
        aligns = self.options.transcript is not None
        if not self._period and (aligns or (self.out and not isinstance(self.model, Whisper))):
            raise MmflowError(
                "This model cannot time a text. Use a CTC model for --transcript, and that or "
                "Whisper for --out."
            )
        if self.options.channels == "separate" and (aligns or "audio" not in self.features):
            raise MmflowError(
                "--channels separate needs a model of sound, and no --transcript. Leave it out."
            )

    def _transcribe(self, example: Example, channel: int | None) -> Prediction:
        model, period, self.seconds = self.model, self._period, 0.0
        if isinstance(model, Whisper):
            return _joined(list(self._by_whisper(example, channel)))
        pieces = self._pieces(example, channel)
        if not period:
            return _joined([model.predict(data, np.arange(1))[0] for _, data in pieces])
        heard = ((start, model.emissions_of(data, 0)) for start, data in pieces)
        if self.options.transcript is None:
            return _joined([self._recognise(*piece, period) for piece in heard])
        text = " ".join(_text_of(self.options.transcript).split())
        return {"text": text, "words": self._within(time_words(model, heard, period, text))}

    def _by_whisper(self, example: Example, channel: int | None) -> Iterator[Prediction]:
        for pieces in itertools.batched(self._samples(example, channel), _WINDOWS_AT_ONCE):
            starts, recordings = zip(*pieces, strict=True)
            data = dataset_of(recordings, self.features["audio"])
            found = self.model.transcribe(data, np.arange(len(data)), timed=True)
            for start, prediction in zip(starts, found, strict=True):
                for word in prediction["words"]:
                    word |= {key: round(start + word[key], 3) for key in ("start", "end")}
                yield prediction

    def _write(self, example: Example, found: Prediction) -> dict[str, str]:
        write_json(file := self.file_for(example, ".words.json"), found)
        words, files = found["words"], {"json": str(file)}
        texts = {
            "ctm": as_ctm(words, example.id),
            "TextGrid": as_textgrid(words, round(self.seconds, 3)),
            "srt": as_srt(words),
            "vtt": as_vtt(words),
        }
        for kind, text in texts.items():
            write_text(file := self.file_for(example, f".{kind}"), text)
            files[kind.lower()] = str(file)
        return files

    def _recognise(self, start: float, log_probs: np.ndarray, period: float) -> Prediction:
        found = self.model.transcribe(log_probs)
        # The lexicon's nearest words can have more phones than there are outputs.
        needed = frames_needed(spell_out(self.model.units, found["text"], False)[1].tolist())
        times = max(1, -(-needed // len(log_probs)))
        heard = [(start, log_probs.repeat(times, axis=0))]
        words = time_words(self.model, heard, period / times, found["text"], strict=False)
        return found | {"words": self._within(words)}

    def _within(self, spans: list[Prediction]) -> list[Prediction]:
        """So that none outlasts the sound that has been read."""
        for span in spans:
            span |= {key: min(span[key], round(self.seconds, 3)) for key in ("start", "end")}
            self._within(span.get("phones", []))
        return spans

    def _pieces(self, example: Example, channel: int | None) -> Iterator[Piece]:
        """Sound alone is cut at its pauses. With any other input, a clip is taken whole."""
        audio = self.features.get("audio")
        if hasattr(audio, "arrays") and self._inputs() == {"audio"}:
            for start, samples in self._samples(example, channel):
                yield start, dataset_of([samples], audio)
        else:
            example.channel = channel
            yield 0, self._whole(example)

    def _inputs(self) -> set[str]:
        return set(self.inputs_among(list(self.features), self.model))

    def _samples(self, example: Example, channel: int | None) -> Iterator[tuple[float, np.ndarray]]:
        """Each piece's start, and its samples. `self.seconds` follows their end."""
        rate = self.features["audio"].sample_rate
        longest = getattr(self.model, "longest_seconds", LONGEST_SECONDS)
        blocks = stream_audio(example.media["audio"], rate, channel)
        for samples in cut_at_pauses(blocks, rate, longest):
            start, self.seconds = self.seconds, self.seconds + len(samples) / rate
            yield start, samples

    def _whole(self, example: Example) -> Dataset:
        features = {name: self.features[name] for name in sorted(self._inputs())}
        given = [name for name in features if name in example.media]
        record: dict[str, Any] = {"missing": sorted(features.keys() - given) or None}
        for name in given:
            record |= extract_input(name, features[name], example)
        (record,) = finish_in_batches(features, [(record, given)])
        manifest = {"features": dump_features(features)}
        data = Dataset([to_batch([record], shard_schema(features))], manifest)
        if self._period:
            step = self.model.speech_inputs.step_seconds(data.features)
            self.seconds = step * float(self.model.lengths(data, np.arange(1))[0])
        return data


def _joined(pieces: list[Prediction]) -> Prediction:
    """The whole has its pieces' commonest language, and none of their alternatives."""
    if len(pieces) == 1:
        return pieces[0]
    joined: dict[str, Any] = {}
    for key in (key for key in pieces[0] if key != "n_best"):
        parts = [piece[key] for piece in pieces if piece[key]]
        if key == "language":
            joined[key] = max(parts, key=parts.count)
        elif isinstance(pieces[0][key], str):
            joined[key] = " ".join(parts)
        else:
            joined[key] = [item for part in parts for item in part]
    return joined


def _merged(channels: list[Prediction]) -> Prediction:
    """Each channel's own text, and all words in order of time, each with its channel."""
    texts = [{"channel": n, "text": own["text"]} for n, own in enumerate(channels)]
    if "words" not in channels[0]:
        return {"text": " ".join(own["text"] for own in channels), "channels": texts}
    words = [word | {"channel": n} for n, own in enumerate(channels) for word in own["words"]]
    words.sort(key=lambda word: word["start"])
    return {"text": " ".join(word["word"] for word in words), "channels": texts, "words": words}


def _text_of(transcript: str | Path) -> str:
    named = str(transcript).lower().endswith((".txt", ".lab"))
    if isinstance(transcript, Path) or named or os.path.isfile(transcript):
        return read_text(expanded(transcript))
    return transcript
