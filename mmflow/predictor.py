"""A trained model with its features: raw files in, predictions out."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmflow.core.code import load_class
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines
from mmflow.data.example import SUFFIXES, BadMedia, Example
from mmflow.data.features import Record, finish_in_batches, parse_features
from mmflow.data.shards import Dataset, by_bytes, shard_schema, to_batch
from mmflow.tasks import TASKS
from mmflow.training.model import Prediction, Task
from mmflow.training.model_dir import load_model, read_card

File = str | os.PathLike[str]
# A file; or by modality, a file or an array, and under "text" the text itself.
Input = File | Mapping[str, Any]

_HELD_BYTES = 16 << 20  # of features, before they are predicted and let go


class Predictor:
    def __init__(self, model_dir: File, trust_code: bool = False) -> None:
        self.folder = Path(model_dir).expanduser()
        self.card = read_card(self.folder)
        if self.card["task"] not in TASKS:
            raise MmflowError(
                f"{self.folder} is for the task {self.card['task']!r}. Upgrade mmflow."
            )
        self.task: Task = load_class(TASKS[self.card["task"]], Task)()
        self.model = load_model(self.folder, self.task.models, trust_code).to(pick_device())
        used = self.model.facts.get("modalities", self.card["features"])
        self.settings = {
            name: block for name, block in self.card["features"].items() if name in used
        }
        self.features = parse_features(self.settings, f"{self.folder}/model.json: features")

    def predict(self, inputs: Input | Iterable[Input]) -> Any:
        """One prediction for one input, or a list for several. Raises if a file cannot be used."""
        single = isinstance(inputs, str | os.PathLike | Mapping)
        predictions = list(self.stream([inputs] if single else inputs))  # type: ignore[list-item, arg-type]
        if failed := next((p for p in predictions if "error" in p), None):
            raise MmflowError(failed["error"])
        return predictions[0] if single else predictions

    def pair_up(self, files: Sequence[Path], texts: Sequence[str]) -> list[Input]:
        """Inputs from a command line: the first file of each modality, then the second of each."""
        if texts and "text" not in self.features:
            raise MmflowError(f"{self.folder} reads no text. Leave --text out.")
        if len(self.features) == 1 and (files or texts):
            return [*files, *({"text": text} for text in texts)]
        sources: dict[str, list[Any]] = {
            name: [file for file in files if file.suffix.lower() in SUFFIXES[name]]
            for name in self.features
        }
        if "audio" in sources and "video" in sources:  # a video's own sound, if there is no other
            sources["audio"] = [
                f for f in sources["audio"] if f not in sources["video"]
            ] or sources["video"]
        if texts:
            sources["text"] = list(texts)
        counts = {name: len(found) for name, found in sources.items()}
        used = {source for found in sources.values() for source in found}
        if len(set(counts.values())) > 1 or not used or not used.issuperset(files):
            raise MmflowError(
                f"{self.folder} needs {' and '.join(counts)} for each input, and got {counts} "
                f"in {len(files)} files. Give as many of each; text can come with --text."
            )
        return [dict(zip(sources, own, strict=True)) for own in zip(*sources.values(), strict=True)]

    def stream(self, inputs: Iterable[Input]) -> Iterator[Prediction]:
        """A prediction for each input in turn. One that cannot be used gives `error` instead."""
        extracted = ((record := self._extract(one), "error" not in record) for one in inputs)
        for records in by_bytes(finish_in_batches(self.features, extracted), _HELD_BYTES):
            predictions: Iterator[Prediction] = iter(())
            if usable := [record for record in records if "error" not in record]:
                batch = to_batch(usable, shard_schema(self.features))
                data = Dataset([batch], {"features": self.settings})
                predictions = iter(self.model.predict(data, np.arange(len(data))))
            for record in records:
                outcome = {"error": record["error"]} if "error" in record else next(predictions)
                yield record["named"] | outcome

    def _extract(self, given: Input) -> Record:
        if isinstance(given, Mapping):
            named = {
                "input": {k: str(v) for k, v in given.items() if isinstance(v, str | os.PathLike)}
            }
        else:
            named, given = {"file": os.fspath(given)}, dict.fromkeys(self.features, Path(given))  # type: ignore[dict-item]
        if absent := self.features.keys() - given.keys():
            raise MmflowError(f"{self.folder} needs {absent.pop()!r} in each input. Add it.")
        record: Record = {"named": named}
        for modality, feature in self.features.items():
            try:
                record |= feature.extract(_example(modality, given[modality]))
            except BadMedia as reason:
                source = (
                    given[modality] if isinstance(given[modality], str | os.PathLike) else modality
                )
                return {"named": named, "error": f"{source} {reason}."}
        return record


def _example(modality: str, source: Any) -> Example:
    if modality == "text" and isinstance(source, str):
        return Example("", text=source)
    if not isinstance(source, str | os.PathLike):
        if modality not in ("image", "series"):
            raise BadMedia("must be a file's path")
        return Example("", {modality: np.asarray(source)})
    if not (path := Path(source).expanduser()).is_file():
        raise BadMedia(
            "is not a file. Check the path" + ", or pass text as text" * (modality == "text")
        )
    return Example("", {modality: path}, "".join(read_lines(path)) if modality == "text" else None)
