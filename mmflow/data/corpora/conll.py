"""Sentences with a tag on each word: a word a line, and a blank line between sentences.

`path` is a file or a folder of them, whose names give their splits. A document is a group.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

from mmflow.core.errors import MmflowError
from mmflow.core.files import read_lines
from mmflow.data.corpora import Reader, split_named_in, text_files
from mmflow.data.example import Example


class Conll(Reader):
    """Reads columns separated by tabs or spaces, as in CoNLL-2003. Each sentence is an example."""

    word_column: int = 0
    tag_column: int = -1

    default_features = {"text": {"kind": "one_hot"}}
    suffixes: ClassVar[tuple[str, ...]] = (
        *(".conll", ".txt", ".tsv", ".bio", ".iob", ".iob2", ".annotated"),
        *(".train", ".dev", ".test", ".testa", ".testb"),
    )

    def examples(self, path: Path) -> Iterator[Example]:
        for name, file in text_files(path, self.suffixes):
            split = split_named_in(name.replace("testa", "dev").replace("testb", "test"))
            for number, (document, pairs) in enumerate(self._sentences(file), start=1):
                yield Example(
                    id=f"{name}:{number:07}",
                    text=" ".join("_".join(word.split()) or "_" for word, _ in pairs),
                    tags=[tag for _, tag in pairs],
                    group=f"{name}:{document}" if document else None,
                    split=split,
                )

    def _sentences(self, file: Path) -> Iterator[tuple[int, list[tuple[str, str]]]]:
        document = 0
        pairs: list[tuple[str, str]] = []
        for number, line in enumerate(read_lines(file), start=1):
            opens = self.opens_document(line)
            if opens or not line.strip():
                if pairs:
                    yield document, pairs
                document, pairs = document + opens, []
                continue
            try:
                if pair := self.word_and_tag(line.rstrip("\n\t ")):
                    pairs.append(pair)
            except IndexError:
                raise MmflowError(
                    f"{file}, line {number} lacks a word or its tag: {line.strip()[:60]!r}. "
                    "Add it, with tabs between the columns, or delete the line."
                ) from None
        if pairs:
            yield document, pairs

    def opens_document(self, line: str) -> bool:
        """Return whether a line starts a new document, as `-DOCSTART-` does."""
        return line.startswith("-DOCSTART-")

    def word_and_tag(self, line: str) -> tuple[str, str] | None:
        """Return a line's word and tag, or None for a line without a word, such as a comment.

        Raises `IndexError` if the line has too few columns.
        """
        cells = line.split("\t") if "\t" in line else line.split()
        if line.startswith("# ") and (" = " in line or ": " in line):
            return None
        if len(cells) < 2:
            raise IndexError
        return cells[self.word_column], cells[self.tag_column].strip()


class ConllU(Conll):
    """Reads Universal Dependencies files. Multiword ranges and empty nodes are left out."""

    tag: Literal["upos", "xpos", "deprel"] = "upos"

    suffixes = (".conllu",)

    def opens_document(self, line: str) -> bool:
        """Return whether a line is a `# newdoc` comment, which starts a new document."""
        return line.startswith("# newdoc")

    def word_and_tag(self, line: str) -> tuple[str, str] | None:
        cells = line.split("\t")
        if line.startswith("#"):
            return None
        word, tag = cells[1], cells[{"upos": 3, "xpos": 4, "deprel": 7}[self.tag]]
        return (word, tag.strip()) if cells[0].strip().isdigit() else None
