"""Any folder of videos with sound. The subfolder that holds a video, if any, is its label."""

from collections.abc import Iterator
from pathlib import Path

from mmflow.core.errors import MmflowError
from mmflow.core.files import find_files
from mmflow.data.corpora import Reader, passed_over
from mmflow.data.example import SPLIT_NAMES, SUFFIXES, Example


class Videos(Reader):
    """Reads a folder of videos. Each is an example, which gives both audio and video."""

    default_features = {"audio": {"kind": "waveform"}, "video": {"kind": "frames"}}

    def examples(self, path: Path) -> Iterator[Example]:
        for example, folders in videos_below(path):
            example.label = folders[-1] if folders else None
            yield example
        used = find_files(path, SUFFIXES["video"])
        yield from passed_over(path, find_files(path), used, ["video"])


def videos_below(path: Path, modality: str = "video") -> list[tuple[Example, list[str]]]:
    """Find the videos below `path`. With the modality audio, audio files count too.

    Returns:
        An example for each file, with the names of the folders from `path` down to it. A folder
        named after a split is left out of these, and sets the example's split instead.
    """
    videos = []
    for file in find_files(path, SUFFIXES[modality]):
        *folders, _ = parts = file.parts[len(path.parts) :]
        splits = [SPLIT_NAMES[name.lower()] for name in folders if name.lower() in SPLIT_NAMES]
        others = [name for name in folders if name.lower() not in SPLIT_NAMES]
        media = {"audio": file, "video": file}
        example = Example("/".join(parts), media, split=splits[0] if splits else None)
        videos.append((example, others))
    if not videos:
        raise MmflowError(f"{path} holds no {modality} file. Point `path` at the folder with them.")
    return videos
