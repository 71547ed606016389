"""A trained model with its features: raw files in, predictions out."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import numpy as np

from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError
from mmflow.data.example import BadMedia, Example
from mmflow.data.features import parse_features
from mmflow.data.shards import Dataset, shard_schema, to_batch
from mmflow.tasks import TASKS
from mmflow.training.hardware import pick_device
from mmflow.training.model import Prediction, Task
from mmflow.training.model_dir import load_model, read_card

File = str | os.PathLike[str]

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
        self.features = parse_features(self.card["features"], f"{self.folder}/model.json: features")
        self.model = load_model(self.folder, self.task.models, trust_code).to(pick_device())

    @overload
    def predict(self, files: File) -> Prediction: ...
    @overload
    def predict(self, files: Iterable[Path] | list[str]) -> list[Prediction]: ...
    def predict(self, files: Any) -> Any:
        """One prediction for one file, or a list for several. Raises if a file cannot be used."""
        single = isinstance(files, str | os.PathLike)
        predictions = []
        for prediction in self.stream([files] if single else files):
            if "error" in prediction:
                raise MmflowError(f"{prediction['file']} {prediction['error']}.")
            predictions.append(prediction)
        return predictions[0] if single else predictions

    def stream(self, files: Iterable[File]) -> Iterator[Prediction]:
        """A prediction for each file in turn. One that cannot be used gives `error` instead."""
        records: list[dict[str, Any]] = []
        held = 0
        for file in files:
            records.append(record := self._extract(file))
            held += sum(value.nbytes for value in record.values() if isinstance(value, np.ndarray))
            if held > _HELD_BYTES:
                yield from self._predict(records)
                records, held = [], 0
        yield from self._predict(records)

    def _extract(self, file: File) -> dict[str, Any]:
        record: dict[str, Any] = {"file": os.fspath(file)}
        if not (path := Path(file).expanduser()).is_file():
            return record | {"error": "is not a file. Check the path"}
        try:
            for modality, feature in self.features.items():
                record |= feature.extract(Example(str(path), {modality: path}))
        except BadMedia as reason:
            record["error"] = str(reason)
        return record

    def _predict(self, records: list[dict[str, Any]]) -> Iterator[Prediction]:
        predictions: Iterator[Prediction] = iter(())
        if usable := [record for record in records if "error" not in record]:
            batch = to_batch(usable, shard_schema(self.features))
            data = Dataset([batch], {"features": self.card["features"]})
            predictions = iter(self.model.predict(data, np.arange(len(data))))
        for record in records:
            outcome = {"error": record["error"]} if "error" in record else next(predictions)
            yield {"file": record["file"]} | outcome
