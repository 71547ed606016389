"""Corpus readers, one a file. A reader only lists examples; it decodes nothing."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from mmflow.core.settings import Settings
from mmflow.data.example import SPLIT_NAMES, Example, Split

READERS = {
    "librispeech": "mmflow.data.corpora.librispeech:LibriSpeech",
    "manifest": "mmflow.data.corpora.manifest:Manifest",
    "sphinx": "mmflow.data.corpora.sphinx:Sphinx",
}


class Reader(Settings):
    """A corpus layout. Its fields are further keys of the dataset's block in params.yaml."""

    # Published corpora are often fetched in part, so their absent media is skipped, not rejected.
    often_partial: ClassVar[bool] = False

    def examples(self, path: Path) -> Iterator[Example]:
        """Every example listed at `path`, in any order, whether or not its media exists."""
        raise NotImplementedError


def split_named_in(name: str) -> Split | None:
    """The split that a name such as `train-clean-100` or `an4_test` stands for."""
    words = re.findall("[a-z]+", name.lower())
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None
