"""Any folder of videos with sound. The subfolder that holds a video, if any, is its label."""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader, passed_over
from mmflow.data.example import SPLIT_NAMES, SUFFIXES, Example


class Videos(Reader):
    default_features = {"audio": {"kind": "waveform"}, "video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        for example, folders in videos_below(path):
            example.label = folders[-1] if folders else None
            yield example
        used = find_files(path, SUFFIXES["video"])
        yield from passed_over(path, find_files(path), used, ["video"])


def videos_below(path: Path, modality: str = "video") -> list[tuple[Example, list[str]]]:
    """Each video with the folders that lead to it, but for the one that names its split.

    With the modality audio, a file of sound alone will do.
    """
    found = []
    for file in find_files(path, SUFFIXES[modality]):
        *folders, _ = parts = file.parts[len(path.parts) :]
        splits = [SPLIT_NAMES[name.lower()] for name in folders if name.lower() in SPLIT_NAMES]
        others = [name for name in folders if name.lower() not in SPLIT_NAMES]
        media = {"audio": file, "video": file}
        found.append((Example("/".join(parts), media, split=splits[0] if splits else None), others))
    if not found:
        raise MmflowError(f"{path} holds no {modality} file. Point `path` at the folder with them.")
    return found
