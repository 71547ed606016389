"""What `mmflow predict` makes of a recording of any length."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_text, write_json, write_text
from mmflow.core.machine import expanded
from mmflow.data.audio import stream_audio
from mmflow.data.example import Example
from mmflow.data.shards import Dataset, shard_schema, to_batch
from mmflow.data.windows import cut_at_pauses
from mmflow.tasks.speech.ctc import Ctc
from mmflow.tasks.speech.inputs import LONGEST_SECONDS, frames_needed
from mmflow.tasks.speech.subtitles import as_ctm, as_srt, as_textgrid
from mmflow.tasks.speech.timing import spell_out, time_words
from mmflow.training.model import Prediction
from mmflow.training.presentation import Presenter


class SpeechPresenter(Presenter):
    """Transcribes a recording piece by piece or aligns its transcript, and times the words."""

    takes = ("audio",)
    streams = True

    class Options(Presenter.Options):
        transcript: str | Path | None = pydantic.Field(
            None, description="A text to align with the speech, or a file that holds it."
        )

    def read(self, example: Example) -> Prediction:
        model, self.seconds = self.model, 0.0
        if not isinstance(model, Ctc):
            if self.out or self.options.transcript is not None:
                raise MmflowError(
                    "This model gives no times. Use a CTC model for --transcript or --out."
                )
            return _joined(
                [model.predict(data, np.arange(1))[0] for _, data in self._pieces(example)]
            )
        period = model.period(self.features["audio"].model_dump())
        heard = ((start, model.emissions_of(data, 0)) for start, data in self._pieces(example))
        if self.options.transcript is None:
            found = _joined(
                [self._recognise(start, log_probs, period) for start, log_probs in heard]
            )
        else:
            text = " ".join(_text_of(self.options.transcript).split())
            found = {"text": text, "words": self._within(time_words(model, heard, period, text))}
        words, seconds = found["words"], round(self.seconds, 3)
        if not self.out:
            return found
        write_json(file := self.file_for(example, ".words.json"), found)
        files = {"json": str(file)}
        texts = as_ctm(words, example.id), as_textgrid(words, seconds), as_srt(words)
        for kind, text in zip(["ctm", "TextGrid", "srt"], texts, strict=True):
            write_text(file := self.file_for(example, f".{kind}"), text)
            files[kind.lower()] = str(file)
        return found | {"files": files}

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

    def _pieces(self, example: Example) -> Iterator[tuple[float, Dataset]]:
        """Each one's start, and its features. `self.seconds` follows their end."""
        feature, rate = self.features["audio"], self.features["audio"].sample_rate
        longest = getattr(self.model, "longest_seconds", LONGEST_SECONDS)
        schema = shard_schema({"audio": feature})
        manifest = {"features": {"audio": feature.model_dump()}}
        for samples in cut_at_pauses(stream_audio(example.media["audio"], rate), rate, longest):
            record = feature.arrays(samples) | {"seconds": len(samples) / rate}
            self.seconds += record["seconds"]
            yield self.seconds - record["seconds"], Dataset([to_batch([record], schema)], manifest)


def _joined(pieces: list[Prediction]) -> Prediction:
    """Alternatives are of one piece, and say nothing of the whole."""
    if len(pieces) == 1:
        return pieces[0]
    joined: dict[str, Any] = {}
    for key in (key for key in pieces[0] if key != "n_best"):
        parts = [piece[key] for piece in pieces if piece[key]]
        is_text = isinstance(pieces[0][key], str)
        joined[key] = " ".join(parts) if is_text else [item for part in parts for item in part]
    return joined


def _text_of(transcript: str | Path) -> str:
    named = str(transcript).lower().endswith((".txt", ".lab"))
    if isinstance(transcript, Path) or named or os.path.isfile(transcript):
        return read_text(expanded(transcript))
    return transcript
