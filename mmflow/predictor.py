"""A trained model with its features: raw files in, predictions out."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmflow.core.code import load_class
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_text
from mmflow.core.machine import core_count, expanded
from mmflow.data.events import look_beside_video
from mmflow.data.example import SUFFIXES, BadMedia, Example
from mmflow.data.features import Record, finish_in_batches, parse_features
from mmflow.data.shards import QUESTION_SCHEMA, Dataset, by_bytes, shard_schema, to_batch
from mmflow.tasks import TASKS
from mmflow.training.model import Case, Prediction, Presenter, Task
from mmflow.training.model_dir import load_model, read_card

File = str | os.PathLike[str]
# A file; or by modality, a file or an array, and under "text" or "question" the text itself.
Input = File | Mapping[str, Any]

_HELD_BYTES = 16 << 20  # of features, before they are predicted and let go


class Predictor:
    def __init__(self, model_dir: File, trust_code: bool = False) -> None:
        self.folder = expanded(model_dir)
        self.card = read_card(self.folder)
        if self.card["task"] not in TASKS:
            raise MmflowError(
                f"{self.folder} is for the task {self.card['task']!r}. Upgrade mmflow."
            )
        # PyTorch counts the host's cores, whatever a container's quota.
        torch.set_num_threads(min(torch.get_num_threads(), core_count()))
        self.task: Task = load_class(TASKS[self.card["task"]], Task)()
        self.model = load_model(self.folder, self.task.models, trust_code).to(pick_device())
        used = self.model.facts.get("modalities", self.card["features"])
        self.settings = {
            name: block for name, block in self.card["features"].items() if name in used
        }
        # A machine without bfloat16 would take many times as long to emulate it.
        blocks = {
            name: block | {"precision": "auto"} if block.get("precision") == "bf16" else block
            for name, block in self.settings.items()
        }
        self._all = parse_features(blocks, f"{self.folder}/model.json: features")
        self._presenter = self.task.presenter and load_class(self.task.presenter, Presenter)
        takes = (self._presenter and self._presenter.takes) or self._all
        self.features = {name: self._all[name] for name in takes}

    def predict(
        self,
        inputs: Input | Iterable[Input],
        reference: File | None = None,
        out: File | None = None,
        question: str | None = None,
        **options: Any,
    ) -> Any:
        """One prediction for one input, or a list for several. Raises if a file cannot be used."""
        single = isinstance(inputs, str | os.PathLike | Mapping)
        every: Any = [inputs] if single else inputs
        questions = [question] if question else []
        predictions = list(self.stream(every, reference, out, questions, **options))
        if failed := next((p for p in predictions if "error" in p), None):
            raise MmflowError(failed["error"])
        return predictions[0] if single else predictions

    def pair_up(self, files: Sequence[Path], texts: Sequence[str]) -> list[Input]:
        """Inputs from a command line: the first file of each modality, then the second of each."""
        if texts and "text" not in self.features:
            raise MmflowError(f"{self.folder} reads no text. Leave --text out.")
        if not (files or self.features):  # it was trained on questions alone
            return [{}]
        sources: dict[str, list[Any]] = {"text": list(texts)} if texts else {}
        whole = [len(self._modalities_of(file)) == len(self.features) for file in files]
        if files and not texts and self._presenter and self._presenter.streams and all(whole):
            return [*files]  # such as videos with their own sound
        for file in files:
            if not (names := self._modalities_of(file)):
                raise MmflowError(
                    f"{file} is not {' or '.join(self.features)}, going by its suffix."
                )
            for name in names:
                sources.setdefault(name, []).append(file)
        if len(sources) == 1 and (self.model.embeds or len(self.features) == 1):
            return [*files, *({"text": text} for text in texts)]
        counts = {name: len(sources.get(name, ())) for name in self.features}
        if len(set(counts.values())) > 1 or not sources:
            raise MmflowError(
                f"{self.folder} needs {self._needs()} for each input, and got {counts}. "
                "Give as many of each; text can come with --text."
            )
        return [dict(zip(sources, own, strict=True)) for own in zip(*sources.values(), strict=True)]

    def retrieve(self, query: Input, candidates: Sequence[Input]) -> list[Prediction]:
        """The candidates' predictions with their `similarity` to the query, most similar first."""
        if not self.model.embeds:
            raise MmflowError(
                f"{self.folder} embeds nothing. Retrieval needs a `coordinated` model."
            )
        asked, *found = self.predict([query, *candidates])
        point = np.mean(list(asked["embeddings"].values()), axis=0)
        for prediction in found:
            own = np.mean(list(prediction.pop("embeddings").values()), axis=0)
            prediction["similarity"] = round(float(own @ point), 4)
        return sorted(found, key=lambda prediction: -prediction["similarity"])

    def file_or_text(self, argument: str) -> Input:
        """A command-line argument: a file where its suffix is that of a modality, or else text."""
        return Path(argument) if self._modalities_of(Path(argument)) else {"text": argument}

    def stream(
        self,
        inputs: Iterable[Input],
        reference: File | None = None,
        out: File | None = None,
        questions: Sequence[str] = (),
        **options: Any,
    ) -> Iterator[Prediction]:
        """A prediction for each input and question. One that cannot be used gives `error`."""
        presenter = self._presenter_for(reference, out, options)
        described = (
            self._describe(given, asked) for given in inputs for asked in questions or [""]
        )
        if presenter and presenter.streams:
            yield from (named | _read(presenter, sources) for named, sources in described)
            return
        for modalities, run in itertools.groupby(described, lambda pair: list(pair[1])):
            features = {name: self.features[name] for name in modalities}
            extracted = ((record := self._extract(*pair), "error" not in record) for pair in run)
            for records in by_bytes(finish_in_batches(features, extracted), _HELD_BYTES):
                predictions: Iterator[Prediction] = iter(())
                if usable := [record for record in records if "error" not in record]:
                    data = self._dataset(usable, modalities)
                    found = self.model.predict(data, np.arange(len(data)))
                    for row, record in enumerate(usable if presenter else []):
                        found[row] |= presenter.present(
                            Case(record["example"], data, row, found[row])
                        )
                    predictions = iter(found)
                for record in records:
                    outcome = {"error": record["error"]} if "error" in record else next(predictions)
                    yield record["named"] | outcome

    def _dataset(self, records: list[Record], modalities: Iterable[str]) -> Dataset:
        features = {name: self._all[name] for name in modalities}
        settings = {name: self.settings[name] for name in features}
        for number, record in enumerate(records):
            record["id"] = str(number)
        data = Dataset([to_batch(records, shard_schema(features))], {"features": settings})
        if not self.task.asks:
            return data
        asked = [{"image_id": r["id"], "text": r["named"].get("question")} for r in records]
        batch = to_batch(asked, QUESTION_SCHEMA)
        return Dataset([batch], data.manifest, {"images": data})

    def _presenter_for(self, reference: File | None, out: File | None, options: Record) -> Any:
        kind = self._presenter
        options = {name: value for name, value in options.items() if value is not None}
        for name in options.keys() - (kind or Presenter).Options.model_fields.keys():
            raise MmflowError(f"{self.folder} takes no --{name}. Leave it out.")
        if not kind:
            if reference or out:
                raise MmflowError(f"{self.folder} takes no --reference or --out. Leave them out.")
            return None
        case = None
        if reference:
            if not kind.refers_to:
                raise MmflowError(f"{self.folder} takes no --reference. Leave it out.")
            record = self._extract({}, dict.fromkeys(kind.refers_to, Path(reference)))
            if "error" in record:
                raise MmflowError(record["error"])
            case = Case(record["example"], self._dataset([record], kind.refers_to), 0)
        folder = out and expanded(out)
        return kind(self.model, self._all, case, folder, kind.Options.parse(options, "predict:"))

    def _modalities_of(self, file: Path) -> list[str]:
        names = list(self.features)
        return [name for name in names if len(names) == 1 or file.suffix.lower() in SUFFIXES[name]]

    def _describe(self, given: Input, question: str) -> tuple[Record, dict[str, Any]]:
        """How the output names an input, and its source for each modality."""
        named: Record
        if isinstance(given, Mapping):
            named = {"input": {key: str(value) for key, value in given.items() if _is_name(value)}}
            sources = {name: given[name] for name in self.features if name in given}
            question = named["input"].pop("question", question) if self.task.asks else question
        else:
            named = {"file": os.fspath(given)}
            sources = dict.fromkeys(self._modalities_of(Path(given)), Path(given))
        if len(sources) < (1 if self.model.embeds else len(self.features)):
            raise MmflowError(f"{self.folder} needs {self._needs()}, which {named} lacks. Add it.")
        asks = self.task.asks and not self.model.is_part
        if bool(question := question.strip()) != asks:
            fix = "Ask one with --question" if asks else "Leave --question out"
            raise MmflowError(f"{self.folder} answers {'no ' * (not asks)}questions. {fix}.")
        return named | ({"question": question} if asks else {}), sources

    def _needs(self) -> str:
        return (" or " if self.model.embeds else " and ").join(self.features)

    def _extract(self, named: Record, sources: dict[str, Any]) -> Record:
        record: Record = {"named": named, "example": Example("")}
        for modality, source in sources.items():
            try:
                example = _example(modality, source)
                record |= self._all[modality].extract(example)
                record |= {"example": example, "events": example.events}
            except BadMedia as reason:
                return {
                    "named": named,
                    "error": f"{source if _is_name(source) else modality} {reason}.",
                }
        return record


def _read(presenter: Presenter, sources: dict[str, Any]) -> Prediction:
    example, named = Example(""), list(dict.fromkeys(map(str, sources.values())))
    try:
        for modality, source in sources.items():
            own = _example(modality, source)
            example = Example(own.id, example.media | own.media)
        return presenter.read(example)
    except BadMedia as reason:
        return {"error": f"{' or '.join(named)} {reason}."}


def _is_name(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _example(modality: str, source: Any) -> Example:
    if modality == "text" and isinstance(source, str):
        return Example("", text=source)
    if not _is_name(source):
        if modality not in ("image", "series"):
            raise BadMedia("must be a file's path")
        return Example("", {modality: np.asarray(source)})
    if modality == "video" and (path := expanded(source).absolute()).exists():
        look_beside_video(example := Example(path.stem, {modality: path}))
        return example
    if not (path := expanded(source)).is_file():
        raise BadMedia(
            "is not a file. Check the path" + ", or pass text as text" * (modality == "text")
        )
    text = read_text(path) if modality == "text" else None
    return Example(path.stem, {modality: path}, text)
