"""A trained model with its features: raw files in, predictions out."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmflow.core.code import load_class, user_file
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError, suggest
from mmflow.core.machine import core_count, expanded
from mmflow.data.example import IN_CELLS, BadMedia, Example, NoSoundTrack
from mmflow.data.features import Record
from mmflow.data.inputs import extract_input, finish_in_batches
from mmflow.data.raw_inputs import add_input, column_names, is_name, sources_in, takes_file
from mmflow.data.shards import Dataset, by_bytes, shard_schema, to_batch
from mmflow.data.tables import column_key
from mmflow.tasks import TASKS
from mmflow.training.model import Prediction
from mmflow.training.model_dir import load_features, load_model, read_card
from mmflow.training.presentation import Case, Presenter
from mmflow.training.stored_code import locate_code
from mmflow.training.task import Task

File = str | os.PathLike[str]
# A file; or by the name of each input, a file, a text, an array or the values of its columns.
Input = File | Mapping[str, Any]

_HELD_BYTES = 16 << 20  # of features, before they are predicted and let go


class Predictor:
    """What `mmflow.load` returns.

    Args:
        model_dir: A trained model's folder.
        trust_code: Whether a model that was trained elsewhere may run the Python that it carries.
    """

    def __init__(self, model_dir: File, trust_code: bool = False) -> None:
        self.folder = expanded(model_dir)
        self.card = read_card(self.folder)
        task: str = locate_code(self.card, self.folder, trust_code)["task"]
        if not (task in TASKS or user_file(task)):
            raise MmflowError(
                f"{self.folder} is for the task {self.card['task']!r}. Upgrade mmflow."
            )
        # PyTorch counts the host's cores, whatever a container's quota.
        torch.set_num_threads(min(torch.get_num_threads(), core_count()))
        self.task: Task = load_class(TASKS.get(task, task), Task)()
        self.model = load_model(self.folder, self.task, trust_code).to(pick_device())
        used = self.model.facts.get("modalities", self.card["features"])
        self.settings = {
            name: block for name, block in self.card["features"].items() if name in used
        }
        self._all = load_features(self.folder, self.settings, trust_code)
        self._presenter = self.task.presenter and load_class(self.task.presenter, Presenter)
        takes = (self._presenter or Presenter).inputs_among(list(self._all), self.model)
        self.features = {name: self._all[name] for name in takes}
        self._optional = set(self.model.facts.get("optional", ()))

    def predict(
        self,
        inputs: Input | Iterable[Input],
        reference: File | None = None,
        out: File | None = None,
        **options: Any,
    ) -> Any:
        """One prediction for one input, or a list for several. Raises if a file cannot be used."""
        single = isinstance(inputs, str | os.PathLike | Mapping)
        every: Any = [inputs] if single else inputs
        predictions = list(self.stream(every, reference, out, **options))
        if failed := next((p for p in predictions if "error" in p), None):
            raise MmflowError(failed["error"])
        return predictions[0] if single else predictions

    def export(self, file: File) -> None:
        """Write the model, with its features, as an ONNX file."""
        try:
            self.task.export(self.model, self._all, expanded(file))
        finally:
            self.model.to(pick_device())

    def options(self) -> dict[str, str]:
        """The further arguments that `predict` takes for this model's task, with their meanings."""
        prompts = self.task.prompts(self.model)
        fields = (self._presenter or Presenter).Options.model_fields
        meanings = {name: f"The {name} for each input. Repeatable." for name in prompts}
        return meanings | {name: field.description or "" for name, field in fields.items()}

    def require_options(self, names: Iterable[str]) -> None:
        """Raise `MmflowError` if any of these is not among `options`."""
        known = self.options()
        for name in names:
            if name not in known:
                others = f" It takes --{', --'.join(known)}." if known else ""
                raise MmflowError(f"{self.folder} takes no --{name}. Leave it out.{others}")

    def pair_up(
        self, files: Sequence[Path], texts: Sequence[str], named: Sequence[str] = ()
    ) -> list[Input]:
        """Inputs from a command line: the first value of each input, then the second of each.

        Args:
            files: Each goes to the inputs that take its suffix.
            texts: For the model's one text input.
            named: Values that say whose they are, each as NAME=VALUE.
        """
        sources = self._named_values(texts, named)
        if not (files or sources or self.features):  # it takes only prompts
            return [{}]
        whole = [len(self._inputs_of(file)) == len(self.features) for file in files]
        if files and not sources and self._presenter and self._presenter.streams and all(whole):
            return [*files]  # such as videos with their own sound
        taken = set(sources)
        for file in files:
            if not (names := [name for name in self._inputs_of(file) if name not in taken]):
                raise MmflowError(
                    f"{file} is not {' or '.join(self.features)}, going by its suffix."
                )
            self._require_distinct(names, file)
            for name in names:
                sources.setdefault(name, []).append(file)
        if files and len(sources) == 1 and (self.model.embeds or len(self.features) == 1):
            return [*files]
        counts = dict.fromkeys(self.features, 0) | {
            name: len(column) for name, column in sources.items()
        }
        if len(set(map(len, sources.values()))) != 1:
            raise MmflowError(
                f"{self.folder} needs {self._needs()} for each input, and got {counts}. Give as "
                "many of each: as files, with --text, or with --input NAME=VALUE."
            )
        return [dict(zip(sources, row, strict=True)) for row in zip(*sources.values(), strict=True)]

    def _named_values(self, texts: Sequence[str], named: Sequence[str]) -> dict[str, list[Any]]:
        sources: dict[str, list[Any]] = {self._text_input(): list(texts)} if texts else {}
        known = [
            *self.features,
            *(c for feature in self.features.values() for c in column_names(feature)),
        ]
        for argument in named:
            name, sign, value = argument.partition("=")
            if not sign or not (name in known or column_key(name) in known):
                raise MmflowError(f"Write --input {argument} as NAME=VALUE. {suggest(name, known)}")
            sources.setdefault(name, []).append(value)
        return sources

    def _text_input(self) -> str:
        names = [name for name, feature in self.features.items() if feature.modality == "text"]
        if not names:
            raise MmflowError(f"{self.folder} reads no text. Leave --text out.")
        self._require_distinct(names, "A text")
        return names[0]

    def _require_distinct(self, names: list[str], given: Any) -> None:
        """A video can give sound and pictures, but nothing tells one camera from another."""
        if len({self.features[name].modality for name in names}) < len(names):
            raise MmflowError(
                f"{given} could be {' or '.join(names)} of {self.folder}. Say which, as in "
                f"--input {names[0]}=VALUE, or in Python with a dict."
            )

    def retrieve(
        self, query: Input, candidates: Sequence[Input], **options: Any
    ) -> list[Prediction]:
        """The candidates' predictions with their `similarity` to the query, most similar first."""
        if self._presenter and self._presenter.compare is not Presenter.compare:
            found = self._compared(query, candidates, options)
        elif self.model.embeds:
            self.require_options(options)
            found = self._with_similarity(query, candidates)
        else:
            raise MmflowError(
                f"{self.folder} embeds nothing. Retrieval needs a `coordinated` model, or one of "
                "the task alignment."
            )
        return sorted(found, key=lambda prediction: -prediction["similarity"])

    def _compared(self, query: Any, candidates: Sequence[Input], options: Record) -> list[Record]:
        presenter, found = self._presenter_for(query, None, options), []
        for named, sources in (self._describe(candidate, {}) for candidate in candidates):
            found.append(named | presenter.compare(self._case(sources)))
        return found

    def _case(self, sources: dict[str, Any]) -> Case:
        record = self._extract({}, sources)
        if "error" in record:
            raise MmflowError(record["error"])
        return Case(record["example"], self._dataset([record], list(sources)), 0)

    def _with_similarity(self, query: Input, candidates: Sequence[Input]) -> list[Prediction]:
        asked, *found = self.predict([query, *candidates])
        point = np.mean(list(asked["embeddings"].values()), axis=0)
        for prediction in found:
            candidate = np.mean(list(prediction.pop("embeddings").values()), axis=0)
            prediction["similarity"] = round(float(candidate @ point), 4)
        return found

    def file_or_text(self, argument: str) -> Input:
        """A command-line argument: a file where its suffix is that of a modality, or else text."""
        return Path(argument) if self._inputs_of(Path(argument)) else {self._text_input(): argument}

    def stream(
        self,
        inputs: Iterable[Input],
        reference: File | None = None,
        out: File | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """A prediction for each input. One that cannot be used gives `error`.

        Where the task has a prompt, such as `question`, that option can be a list. Each input then
        has a prediction for each.
        """
        prompts = self._prompts_among(options)
        presenter = self._presenter_for(reference, out, options)
        described = (self._describe(given, prompt) for given in inputs for prompt in prompts)
        if presenter and presenter.streams:
            yield from (named | self._read(presenter, sources) for named, sources in described)
            return
        for names, run in itertools.groupby(described, lambda pair: list(pair[1])):
            extracted = (self._extract(*pair) for pair in run)
            fresh = ((record, [] if "error" in record else names) for record in extracted)
            for records in by_bytes(finish_in_batches(self._all, fresh), _HELD_BYTES):
                usable = [record for record in records if "error" not in record]
                predictions = iter(self._predict(usable, names, presenter) if usable else ())
                for record in records:
                    outcome = {"error": record["error"]} if "error" in record else next(predictions)
                    yield record["named"] | outcome

    def _predict(self, records: list[Record], names: list[str], presenter: Any) -> list[Prediction]:
        data = self._dataset(records, names)
        found = self.model.predict(data, np.arange(len(data)))
        for row, record in enumerate(records if presenter else []):
            found[row] |= presenter.present(Case(record["example"], data, row, found[row]))
        return found

    def _dataset(self, records: list[Record], given: Sequence[str]) -> Dataset:
        # A model that embeds works on whatever it is given. To others, the rest is missing.
        missing = [] if self.model.embeds else sorted(self._optional.difference(given))
        features = {
            name: feature for name, feature in self._all.items() if name in (*given, *missing)
        }
        for number, record in enumerate(records):
            record |= {"id": str(number), "missing": [*missing, *record["silent"]] or None}
        manifest = {"features": {name: self.settings[name] for name in features}}
        examples = Dataset([to_batch(records, shard_schema(features))], manifest)
        names = self.task.prompts(self.model)
        prompts = [{name: record["named"][name] for name in names} for record in records]
        return self.task.with_prompts(examples, prompts)

    def _prompts_among(self, options: Record) -> list[dict[str, str]]:
        """Take the task's prompts out of the options, and return every combination of them."""
        names, choices = self.task.prompts(self.model), []
        for name in names:
            given = options.pop(name, None) or ""
            choices.append([given] if isinstance(given, str) else given)
        return [
            dict(zip(names, combination, strict=True))
            for combination in itertools.product(*choices)
        ]

    def _presenter_for(self, reference: File | None, out: File | None, options: Record) -> Any:
        kind = self._presenter
        options = {name: value for name, value in options.items() if value is not None}
        self.require_options(options)
        if not kind:
            if reference or out:
                raise MmflowError(f"{self.folder} takes no --reference or --out. Leave them out.")
            return None
        case = None
        if reference:
            if not kind.refers_to:
                raise MmflowError(f"{self.folder} takes no --reference. Leave it out.")
            case = self._case(dict.fromkeys(kind.refers_to, Path(reference)))
        folder = out and expanded(out)
        return kind(self.model, self._all, case, folder, kind.Options.parse(options, "predict:"))

    def _inputs_of(self, file: Path) -> list[str]:
        """The inputs that a file could be. With only one, its suffix does not matter."""
        in_files = {n: f for n, f in self.features.items() if f.modality not in IN_CELLS[1:]}
        is_alone = len(self.features) == 1
        return [name for name, feature in in_files.items() if is_alone or takes_file(feature, file)]

    def _describe(self, given: Input, prompts: dict[str, str]) -> tuple[Record, dict[str, Any]]:
        """How the output names an input, and its source for each of the model's inputs."""
        named: Record
        if isinstance(given, Mapping):
            named = {"input": {key: str(value) for key, value in given.items() if is_name(value)}}
            sources = sources_in(given, self.features)
            prompts = {name: named["input"].pop(name, text) for name, text in prompts.items()}
        else:
            named = {"file": os.fspath(given)}
            sources = dict.fromkeys(self._inputs_of(Path(given)), Path(given))
            self._require_distinct(list(sources), given)
        required = () if self.model.embeds else self.features.keys() - self._optional
        if (lacking := sorted(set(required) - sources.keys())) or (self.features and not sources):
            raise MmflowError(
                f"{self.folder} needs {self._needs()}, and {named} lacks "
                f"{' and '.join(lacking) or 'all of them'}. Add that."
            )
        for name, text in prompts.items():
            if not text.strip():
                raise MmflowError(f"{self.folder} needs a {name}. Give one with --{name}.")
        return named | {name: text.strip() for name, text in prompts.items()}, sources

    def _needs(self) -> str:
        return (" or " if self.model.embeds else " and ").join(self.features)

    def _extract(self, named: Record, sources: dict[str, Any]) -> Record:
        example, record = Example(""), Record(silent=[])
        for name, source in sources.items():
            try:
                add_input(example, name, self._all[name], source)
                record |= extract_input(name, self._all[name], example)
            except BadMedia as reason:
                is_enough = name in self._optional and len(record["silent"]) + 1 < len(sources)
                if isinstance(reason, NoSoundTrack) and is_enough:
                    record["silent"].append(name)
                    continue
                return {"named": named, "error": f"{source if is_name(source) else name} {reason}."}
        listed = {"text": example.text, "events": example.events}
        return listed | record | {"named": named, "example": example}

    def _read(self, presenter: Presenter, sources: dict[str, Any]) -> Prediction:
        example, named = Example(""), list(dict.fromkeys(map(str, sources.values())))
        try:
            for name, source in sources.items():
                add_input(example, name, self._all[name], source)
            return presenter.read(example)
        except BadMedia as reason:
            return {"error": f"{' or '.join(named)} {reason}."}
