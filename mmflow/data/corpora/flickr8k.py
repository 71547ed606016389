"""Flickr8k (Hodosh, Young and Hockenmaier, 2013). Each caption is an example.

Flickr8k.token.txt           IMAGE.jpg#0<TAB>A caption
Flickr_8k.SPLITImages.txt    an image's name on each line
IMAGE.jpg                    anywhere below `path`
"""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files, numbered_lines
from mmflow.data.corpora import Reader, split_named_in
from mmflow.data.example import SUFFIXES, Example


class Flickr8k(Reader):
    """Reads Flickr8k. Each caption is an example, grouped by its image."""

    often_partial = True
    default_features = {"image": {}, "text": {}}

    def examples(self, path: Path) -> Iterator[Example]:
        lists = [file for file in find_files(path, "token.txt") if "lemma" not in file.name]
        if not lists:
            raise MmflowError(
                f"{path} holds no Flickr8k.token.txt. Point `path` at the folder with the images "
                "and the text. For a table of captions, use `corpus: manifest`."
            )
        images = {file.name: file for file in find_files(path, SUFFIXES["image"])}
        splits = {
            name: split_named_in(file.stem)
            for file in find_files(lists[0].parent, "images.txt")
            for _, name in numbered_lines(file)
        }
        captioned = set()
        for number, line in numbered_lines(lists[0]):
            name, *caption = line.split(maxsplit=1)
            if "#" not in name:
                raise MmflowError(
                    f"{lists[0]}, line {number}: write it as in `a.jpg#0 A dog runs.`"
                )
            image = name.rpartition("#")[0]
            captioned.add(image)
            media = {"image": images.get(image, path / image)}
            yield Example(name, media, "".join(caption), group=image, split=splits.get(image))
        for image in sorted(images.keys() - captioned):
            yield Example(image, split=splits.get(image), skipped="has no caption")
