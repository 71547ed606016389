"""Corpus readers, one a file. A reader only lists examples; it decodes nothing."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.core.settings import Settings
from mmflow.data.example import SPLIT_NAMES, Example, Split
from mmflow.data.questions import Question

READERS = {
    "arctic": "mmflow.data.corpora.arctic:Arctic",
    "cifar10": "mmflow.data.corpora.cifar10:Cifar10",
    "clevr": "mmflow.data.corpora.clevr:Clevr",
    "conll": "mmflow.data.corpora.conll:Conll",
    "conllu": "mmflow.data.corpora.conll:ConllU",
    "folders": "mmflow.data.corpora.folders:Folders",
    "fsdd": "mmflow.data.corpora.fsdd:Fsdd",
    "golfdb": "mmflow.data.corpora.golfdb:GolfDb",
    "greatest_hits": "mmflow.data.corpora.greatest_hits:GreatestHits",
    "grid": "mmflow.data.corpora.grid:Grid",
    "kaldi": "mmflow.data.corpora.kaldi:Kaldi",
    "labelled_text": "mmflow.data.corpora.labelled_text:LabelledText",
    "lhotse": "mmflow.data.corpora.lhotse:Lhotse",
    "librispeech": "mmflow.data.corpora.librispeech:LibriSpeech",
    "manifest": "mmflow.data.corpora.manifest:Manifest",
    "music": "mmflow.data.corpora.music:Music",
    "penn_action": "mmflow.data.corpora.penn_action:PennAction",
    "sphinx": "mmflow.data.corpora.sphinx:Sphinx",
    "timit": "mmflow.data.corpora.timit:Timit",
    "ucr": "mmflow.data.corpora.ucr:Ucr",
    "videos": "mmflow.data.corpora.videos:Videos",
    "voxceleb": "mmflow.data.corpora.voxceleb:VoxCeleb",
    "vqa2": "mmflow.data.corpora.vqa2:Vqa2",
}


class Reader(Settings):
    """A corpus layout. Its fields are further keys of the dataset's block in params.yaml."""

    # Published corpora are often fetched in part, so their absent media is skipped, not rejected.
    often_partial: ClassVar[bool] = False
    # The features of a dataset that names none, and the defaults of one that names the same kind.
    default_features: ClassVar[dict[str, dict[str, Any]]] = {"audio": {}}

    _modalities: tuple[str, ...] | None = None

    @property
    def modalities(self) -> tuple[str, ...]:
        """Those that the dataset's features ask for."""
        return tuple(self.default_features) if self._modalities is None else self._modalities

    def asked_for(self, modalities: Iterable[str]) -> Self:
        self._modalities = tuple(modalities)
        return self

    def examples(self, path: Path) -> Iterator[Example]:
        """Every example listed at `path`, in any order, whether or not its media exists."""
        raise NotImplementedError

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        """Files by role, if the corpus asks "questions". `examples` then lists their images."""
        return {}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        raise NotImplementedError

    def scenes(self, file: Path) -> Iterator[dict[str, Any]]:
        """Of a file among the "scenes"."""
        raise NotImplementedError


def split_named_in(name: str) -> Split | None:
    """The split that a name such as `train-clean-100` or `an4_test` stands for."""
    words = re.findall("[a-z]+", name.lower())
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def text_files(path: Path, suffixes: tuple[str, ...]) -> list[tuple[str, Path]]:
    """`path` itself, or the data files below it; each with its name within the corpus."""
    if path.is_file():
        return [(path.name, path)]
    files = [
        (file.relative_to(path).as_posix(), file)
        for file in find_files(path, suffixes)
        if not file.name.lower().startswith(("readme", "license", "licence", "copying"))
    ]
    if not files:
        raise MmflowError(f"{path} holds no {', '.join(suffixes)} file. Point `path` at the file.")
    return files
