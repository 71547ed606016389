"""Lines of `text<TAB>label`, in one file or a folder of them. Quotes mean nothing.

A file's name gives its split, if it holds one. For other tables, see the `manifest` reader.
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines
from mmflow.data.corpora import Reader, split_named_in, text_files
from mmflow.data.example import Example

_HEADERS = {"label", "labels", "class", "sentiment", "score", "category", "target"}


class LabelledText(Reader):
    """Reads lines of a text, a tab and a label. With `label_first`, the label comes first."""

    label_first: bool = False

    default_features = {"text": {}}

    def examples(self, path: Path) -> Iterator[Example]:
        for name, file in text_files(path, (".txt", ".tsv")):
            split, count = split_named_in(name), 0
            for number, line in enumerate(read_lines(file), start=1):
                if not (line := line.strip()):
                    continue
                if self.label_first:
                    label, tab, text = line.partition("\t")
                else:
                    text, tab, label = line.rpartition("\t")
                if not tab:
                    raise MmflowError(
                        f"{file}, line {number} has no tab between a text and a label. Add one or "
                        "delete the line. For CSV files, use `corpus: manifest`."
                    )
                if count or label.strip().lower() not in _HEADERS:
                    count += 1
                    yield Example(
                        f"{name}:{count:07}",
                        {},
                        text.strip(),
                        label.strip(),
                        split=split,
                        subset=file.stem,
                    )
