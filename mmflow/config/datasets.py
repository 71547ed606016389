"""An entry under `datasets`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import PositiveFloat, PositiveInt

from mmflow.config.project import Project
from mmflow.core.buckets import BucketPath, locate
from mmflow.core.code import load_class, resolve
from mmflow.core.errors import MmflowError
from mmflow.core.hashing import digest
from mmflow.core.settings import Settings
from mmflow.core.storage import Storage
from mmflow.data.corpora import READERS, Reader
from mmflow.data.corpora.named_images import NamedImages
from mmflow.data.features import Feature, parse_features
from mmflow.data.listing import Listing, list_corpus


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
    name: str
    settings: DatasetSettings
    reader_reference: str
    reader: Reader
    features: dict[str, Feature]
    cache: Path
    redo_mark: str
    outputs: tuple[str, ...]  # the folders that the pipeline writes pictures and sounds in

    @property
    def feature_settings(self) -> dict[str, dict[str, Any]]:
        """As a manifest holds them."""
        return {name: feature.model_dump(mode="json") for name, feature in self.features.items()}

    @property
    def skips_missing(self) -> bool:
        missing = self.settings.missing
        return missing == "skip" if missing else self.reader.often_partial

    def list(self) -> Listing:
        settings = self.settings
        require(settings.path, f"params.yaml: datasets.{self.name}.path")
        key = f"hashes/{digest(self.name, str(settings.path), self.redo_mark)}.json"
        memo, max_bytes = self.cache / key, settings.max_file_mb * 1e6
        # Hashing a bucket means downloading it, which one machine can do for all.
        storage = Storage.configured() if isinstance(settings.path, BucketPath) else None
        fetched = storage and storage.get(key, memo) and memo.stat().st_mtime_ns
        listing = list_corpus(self.reader, settings.path, self.features, max_bytes, memo)
        # A corpus at the project's own folder would take each run's figures for examples.
        if own := next((file for file in listing.stamps if file.startswith(self.outputs)), None):
            raise MmflowError(
                f"params.yaml: datasets.{self.name}.path: the corpus takes in {own}, which is an "
                "output of this pipeline. Move the corpus to a folder of its own."
            )
        if storage and memo.exists() and memo.stat().st_mtime_ns != fetched:
            storage.put(memo, key)
        return listing


def require(path: Path, where: str) -> None:
    try:
        exists = path.exists()
    except OSError as error:
        fix = "AWS_ENDPOINT_URL and the AWS keys" if isinstance(path, BucketPath) else "permissions"
        raise MmflowError(f"{where}: cannot reach {path} ({error}). Check {fix}.") from None
    if not exists:
        raise MmflowError(f"{where}: {path} does not exist. Correct the path.")


def parse_dataset(project: Project, name: str) -> DatasetPlan:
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
    if "text" in blocks:
        blocks["text"] = {"language": settings.language} | blocks["text"]
    features = parse_features(blocks, f"{where}.features")
    for path in (path for part in (reader, *features.values()) for path in part.files()):
        project.require_input(path, where)
    outputs = [project.root / "mlruns"]
    for experiment in project.names("experiments"):
        outputs += [project.results / experiment, project.plots / experiment / "figures"]
    return DatasetPlan(
        name,
        settings,
        reference,
        reader.asked_for(features),
        features,
        project.cache,
        project.redo_mark,
        tuple(f"{folder}{os.sep}" for folder in outputs),
    )
