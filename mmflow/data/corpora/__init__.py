"""Corpus readers, one a file. A reader only lists examples; it decodes nothing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import find_files
from mmflow.core.settings import Settings
from mmflow.data.example import SPLIT_NAMES, SUFFIXES, Example, Split
from mmflow.data.example_table import ExampleTable
from mmflow.data.layouts import Layout
from mmflow.data.question_shards import QuestionLayout
from mmflow.data.questions import Question
from mmflow.data.sources import InputSource

READERS = {
    "arctic": "mmflow.data.corpora.arctic:Arctic",
    "cifar10": "mmflow.data.corpora.cifar10:Cifar10",
    "clevr": "mmflow.data.corpora.clevr:Clevr",
    "conll": "mmflow.data.corpora.conll:Conll",
    "conllu": "mmflow.data.corpora.conll:ConllU",
    "flickr8k": "mmflow.data.corpora.flickr8k:Flickr8k",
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
    "subtitles": "mmflow.data.corpora.subtitles:Subtitles",
    "timit": "mmflow.data.corpora.timit:Timit",
    "ucr": "mmflow.data.corpora.ucr:Ucr",
    "videos": "mmflow.data.corpora.videos:Videos",
    "voxceleb": "mmflow.data.corpora.voxceleb:VoxCeleb",
    "vqa2": "mmflow.data.corpora.vqa2:Vqa2",
    "vqa_rad": "mmflow.data.corpora.vqa_rad:VqaRad",
}


class Reader(Settings):
    """Lists the examples of one kind of corpus. A subclass implements `examples`.

    Its fields are further keys of the dataset's block in params.yaml.
    """

    # Published corpora are often fetched in part, so their absent media is skipped, not rejected.
    often_partial: ClassVar[bool] = False
    # The features of a dataset that names none, and the defaults of one that names the same kind.
    default_features: ClassVar[dict[str, dict[str, Any]]] = {"audio": {}}

    # Whether an input can say where it comes from, with keys such as `column`.
    has_columns: ClassVar[bool] = False

    _inputs: dict[str, InputSource] | None = None

    @property
    def inputs(self) -> dict[str, InputSource]:
        """The inputs that the dataset's features ask for, by name."""
        if self._inputs is None:
            return {name: InputSource(modality=name) for name in self.default_features}
        return self._inputs

    @property
    def modalities(self) -> tuple[str, ...]:
        """The distinct modalities of the reader's inputs."""
        return tuple(dict.fromkeys(source.modality for source in self.inputs.values()))

    def asked_for(self, inputs: Mapping[str, InputSource] | Iterable[str]) -> Self:
        """Set the reader's inputs, and return the reader. A plain name stands for that modality."""
        if not isinstance(inputs, Mapping):
            inputs = {name: InputSource(modality=name) for name in inputs}
        self._inputs = dict(inputs)
        return self

    def examples(self, path: Path) -> Iterator[Example]:
        """Yield every example listed at `path`, in any order, whether or not its media exists.

        Whatever the corpus holds that cannot be used is yielded too, with the reason in `skipped`.
        """
        raise NotImplementedError

    def table(self, path: Path) -> ExampleTable:
        """Return the examples as columns. A reader of large tables can override this for speed."""
        modalities = {name: source.modality for name, source in self.inputs.items()}
        return ExampleTable.of(self.examples(path), modalities, path)

    def layout(self, path: Path) -> Layout:
        """Return the layout that turns the examples into the dataset's tables."""
        files = self.annotations(path)
        return QuestionLayout(self, path, files) if files else Layout()

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        """Return the annotation files of a corpus of questions by role, or {} for other corpora.

        The files under "questions" are passed to `questions`, and those under "scenes" to `scenes`.
        `examples` then lists the images that the questions ask about.
        """
        return {}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        """Yield the questions in one "questions" file of the corpus at `path`."""
        raise NotImplementedError

    def scenes(self, file: Path) -> Iterator[dict[str, Any]]:
        """Yield the scene graphs in one "scenes" file, as dicts keyed like `scene_columns`."""
        raise NotImplementedError


def split_named_in(name: str) -> Split | None:
    """Return the split in a name such as `train-clean-100`, `an4_test` or `trainSet`.

    The result is None if the name holds no split, or several.
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    words = [re.sub("(set|list|data)$", "", word) for word in words]
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    if len(splits) > 1 and "eval" in words:  # as in dev_eval, where it only says what dev is for
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES and word != "eval"}
    return splits.pop() if len(splits) == 1 else None


def passed_over(
    path: Path, files: Iterable[Path], used: Iterable[Path], modalities: Iterable[str]
) -> Iterator[Example]:
    """Yield a skipped example for each file that a reader did not use, with the reason.

    Event tables are not reported, and neither are files directly in `path` that are not media.

    Args:
        path: The corpus.
        files: All files below `path`.
        used: The files, or folders of frames, that became examples.
        modalities: The modalities that the reader looked for.
    """
    taken, modality_names = set(used), " and ".join(modalities)
    suffixes = tuple(suffix for modality in modalities for suffix in SUFFIXES[modality])
    for file in files:
        name = file.name.lower()
        if file in taken or file.parent in taken or name.endswith(".events.csv"):
            continue
        reason = f"has a suffix that is not known for {modality_names}"
        if name.endswith(suffixes):
            reason = "lies outside the corpus's layout"
        elif file.parent == path:  # such as a licence, or the project's own files
            continue
        yield Example("/".join(file.parts[len(path.parts) :]), skipped=reason)


def require_subsets(path: Path, wanted: Iterable[str] | None, present: Iterable[str]) -> None:
    """Refuse a name under `subsets` that the corpus does not have."""
    names = set(present)
    for subset in wanted or ():
        if subset not in names:
            raise MmflowError(f"{path} has no subset {subset!r}. {suggest(subset, names)}")


def text_files(path: Path, suffixes: tuple[str, ...]) -> list[tuple[str, Path]]:
    """Return a (name, file) pair for `path` itself, or for each data file below it.

    The name is the file's path within the corpus. Readme and licence files are left out.
    """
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
