"""What the published question corpora share: JSON lists, and images found by their names."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader
from mmflow.data.example import SUFFIXES, Example
from mmflow.data.json_lists import read_json_list


class NamedImages(Reader):
    """The base of readers whose questions refer to images by file name.

    An image, or the file of its regions, can be anywhere below `path`.
    """

    often_partial = True
    default_features = {"image": {"kind": "picture"}}

    def examples(self, path: Path) -> Iterator[Example]:
        media_by_id: dict[str, dict[str, Path]] = {}
        for file in find_files(path):
            for modality in self.modalities:
                if file.suffix.lower() in SUFFIXES[modality]:
                    media = media_by_id.setdefault(image_id(file.name), {})
                    if media.setdefault(modality, file) != file:
                        raise MmflowError(
                            f"{media[modality]} and {file} have one name, and questions find "
                            "their image by it. Move one out of the corpus."
                        )
        for name, media in media_by_id.items():
            if len(media) == len(self.modalities):
                yield Example(name, media)


def image_id(file_name: str) -> str:
    """Return a file's name without any suffixes.

    Images can then be converted to another format, and NAME.jpg.npz goes with NAME.jpg.
    """
    return file_name.partition(".")[0]


def json_files(path: Path, ending: str) -> list[Path]:
    """Return the JSON files below `path` whose names have this ending before `.json`."""
    return list(find_files(path, f"{ending}.json"))


def read_items[Item](file: Path, key: str, convert: Callable[[int, Any], Item]) -> Iterator[Item]:
    """Yield `convert(index, item)` for each item of the list under `key` in a JSON file.

    If `convert` fails on a malformed item, the error names the file and the item.
    """
    for number, item in enumerate(read_json_list(file, key)):
        try:
            yield convert(number, item)
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            cause = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
            place = f'item {number} of "{key}"' if key else f"item {number}"
            raise MmflowError(f"{file}: {place} {cause}. Mend it.") from None
