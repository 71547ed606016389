"""An entry under `datasets`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pyarrow.compute as pc
import pydantic
from pydantic import PositiveFloat, PositiveInt

from mmflow.config.project import Project, check_names
from mmflow.core.buckets import BucketPath, locate
from mmflow.core.code import load_class, resolve
from mmflow.core.errors import MmflowError
from mmflow.core.hashing import digest
from mmflow.core.settings import Settings
from mmflow.core.storage import Storage
from mmflow.data.contents import Listing, hash_examples
from mmflow.data.corpora import READERS, Reader
from mmflow.data.corpora.named_images import NamedImages
from mmflow.data.example_table import ExampleTable
from mmflow.data.features import FEATURES, Feature, dump_features, modality_of, parse_features
from mmflow.data.file_hashes import MISSING
from mmflow.data.inputs import require_own_columns
from mmflow.data.listing import read_examples
from mmflow.data.sources import InputSource

_OUTPUT_FOLDERS = (
    "data/shards",
    "data/digests",
    "dvc_plots",
    "metrics",
    "mlruns",
    "plots",
    "results",
)
_SOURCE_KEYS = ("column", "columns", "pattern", "file", "required")


def _corpus_path(value: Any) -> Path:
    if not isinstance(value, str):
        raise ValueError("give a folder, a file or s3://BUCKET/PREFIX.")
    return locate(value)


class DatasetSettings(Settings):
    """The keys that every dataset has. Any others are its reader's."""

    corpus: str
    path: Annotated[Path, pydantic.PlainValidator(_corpus_path)]
    features: dict[str, dict[str, Any]] = {}  # by default, as the reader suggests
    language: str | None = pydantic.Field(None, pattern=r"^[a-z]{2,3}(-\w+)*$")  # as in tr or pt-BR
    max_rejected: float = pydantic.Field(0.05, ge=0, le=1)
    missing: Literal["skip", "reject"] | None = None  # by default, as the reader suggests
    max_file_mb: PositiveFloat = 2_000
    workers: PositiveInt | None = None  # when set, extraction always runs on Ray Data


@dataclass(frozen=True)
class DatasetPlan:
    """A validated entry under `datasets`, with its reader and its features."""

    name: str
    settings: DatasetSettings
    reader_reference: str
    reader: Reader
    features: dict[str, Feature]
    cache: Path
    redo_mark: str
    outputs: tuple[str, ...]  # the folders that the pipeline writes pictures and sounds in
    root: Path  # the project's folder

    @property
    def feature_settings(self) -> dict[str, dict[str, Any]]:
        """The features' settings, in the form that a manifest holds them in."""
        return dump_features(self.features)

    @property
    def skips_missing(self) -> bool:
        """Whether an example whose file is missing counts as skipped, not as rejected."""
        missing = self.settings.missing
        return missing == "skip" if missing else self.reader.often_partial

    def read(self) -> ExampleTable:
        """Read the corpus's list of examples, without opening any media."""
        path = self.settings.path
        require(path, f"params.yaml: datasets.{self.name}.path")
        examples = read_examples(self.reader, path)
        if self.root.is_relative_to(path):  # so each run would pass over more of its own files
            folders = tuple(f"{(self.root / name).relative_to(path)}/" for name in _OUTPUT_FOLDERS)
            examples.faults = [
                fault for fault in examples.faults if not fault["id"].startswith(folders)
            ]
        return examples

    def list(self) -> Listing:
        """Read the corpus's examples, and hash the content of each."""
        settings, examples = self.settings, self.read()
        key = f"hashes/{digest(self.name, str(settings.path), self.redo_mark)}/files.arrow"
        memo = self.cache / key
        # Hashing a bucket means downloading it, which one machine can do for all.
        storage = Storage.configured() if isinstance(settings.path, BucketPath) else None
        fetched = storage and storage.get(key, memo) and memo.stat().st_mtime_ns
        listing = hash_examples(examples, settings.max_file_mb * 1e6, memo)
        self._refuse_own_outputs(listing)
        if storage and memo.exists() and memo.stat().st_mtime_ns != fetched:
            storage.put(memo, key)
        for fault in listing.examples.faults if self.skips_missing else ():
            if fault["reason"] == MISSING:
                fault["skipped"] = True
        return listing

    def _refuse_own_outputs(self, listing: Listing) -> None:
        """Raise if the corpus lists the pipeline's own figures or sounds as examples."""
        files = listing.files.files
        for folder in self.outputs:
            outputs = files.filter(pc.starts_with(files, folder))
            if len(outputs):
                raise MmflowError(
                    f"params.yaml: datasets.{self.name}.path: the corpus takes in {outputs[0]}, "
                    "which is an output of this pipeline. Move the corpus to a folder of its own."
                )

    def with_column_names(self, examples: ExampleTable) -> Self:
        """Return a copy whose number and category features know the columns that they read.

        A pattern's matches are known only once the `examples` have been read.
        """
        features = dict(self.features)
        for name, feature in self.features.items():
            if name in examples.names and "names" in type(feature).model_fields:
                features[name] = feature.model_copy(update={"names": examples.names[name]})
        return replace(self, features=features)


def require(path: Path, where: str) -> None:
    """Raise `MmflowError` unless `path` exists. `where` names the setting that gave it."""
    try:
        exists = path.exists()
    except OSError as error:
        fix = "AWS_ENDPOINT_URL and the AWS keys" if isinstance(path, BucketPath) else "permissions"
        raise MmflowError(f"{where}: cannot reach {path} ({error}). Check {fix}.") from None
    if not exists:
        raise MmflowError(f"{where}: {path} does not exist. Correct the path.")


def parse_dataset(project: Project, name: str) -> DatasetPlan:
    """Validate an entry under `datasets`, and fill in its reader's default features."""
    block, where = project.block("datasets", name), f"params.yaml: datasets.{name}"
    common = {key: block.pop(key) for key in DatasetSettings.model_fields if key in block}
    if "corpus" not in common:
        DatasetSettings.parse(common | block, where)  # raises, and suggests it if it is misspelt
    reference = resolve(str(common["corpus"]), READERS, f"{where}.corpus")
    reader = load_class(reference, Reader).parse(block, where, DatasetSettings.model_fields)
    settings = DatasetSettings.parse(common, where)
    settings = settings.model_copy(update={"path": project.find(settings.path)})
    project.require_input(settings.path, f"{where}.path")
    defaults, blocks = reader.default_features, dict(settings.features)
    for modality in blocks.keys() & defaults:
        if blocks[modality].get("kind") == defaults[modality].get("kind"):
            blocks[modality] = defaults[modality] | blocks[modality]
    # Questions can do without their images, which `features: {}` asks for.
    bare = "features" in common and isinstance(reader, NamedImages)
    blocks = blocks or ({} if bare else dict(defaults))
    sources, features = _parse_inputs(blocks, settings.language, f"{where}.features")
    for input_name, source in sources.items():
        if source.places and not reader.has_columns:
            raise MmflowError(
                f"{where}.features.{input_name}.{source.places[0]} goes with a table, and "
                f"`corpus: {settings.corpus}` reads none. Take it out, or use `corpus: manifest`."
            )
    for path in (path for part in (reader, *features.values()) for path in part.files()):
        project.require_input(path, where)
    outputs = [project.root / "mlruns"]
    for experiment in project.names("experiments"):
        outputs += [project.results / experiment, project.plots / experiment / "figures"]
    return DatasetPlan(
        name,
        settings,
        reference,
        reader.asked_for(sources),
        features,
        project.cache,
        project.redo_mark,
        tuple(f"{folder}{os.sep}" for folder in outputs),
        project.root,
    )


def _parse_inputs(
    blocks: Mapping[str, dict[str, Any]], language: str | None, where: str
) -> tuple[dict[str, InputSource], dict[str, Feature]]:
    """Split each input's block into its source and the feature that is extracted from it."""
    check_names(dict(blocks), where)
    for_features = {}
    for name, block in blocks.items():
        if (name in FEATURES and modality_of(name, block) != name) or name == "targets":
            raise MmflowError(f"{where}: {name!r} has a meaning already. Use another name.")
        for_features[name] = {key: value for key, value in block.items() if key not in _SOURCE_KEYS}
    features, sources = parse_features(for_features, where), {}
    for name, feature in features.items():
        if "language" in type(feature).model_fields and "language" not in blocks[name]:
            features[name] = feature.model_copy(update={"language": language})
        source = {
            key: value for key, value in blocks[name].items() if key in (*_SOURCE_KEYS, "key")
        }
        if feature.modality != "array":
            source.pop("key", None)
        sources[name] = InputSource.parse(
            source | {"modality": feature.modality}, f"{where}.{name}"
        )
    require_own_columns(features, where)
    return sources, features
