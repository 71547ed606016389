"""Finding recordings that a corpus names without their extension."""

from pathlib import Path

from mmflow.data.example import SUFFIXES


class AudioFinder:
    """Lists each folder once, however many recordings are looked up in it."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, str]] = {}

    def find(self, folder: Path, stem: str) -> Path:
        """The recording called `stem`, or a path that does not exist if there is none."""
        if folder not in self._folders:
            names = sorted(file.name for file in folder.iterdir()) if folder.is_dir() else []
            self._folders[folder] = {name.lower(): name for name in names}
        for suffix in (*SUFFIXES["audio"], ""):
            if name := self._folders[folder].get(stem.lower() + suffix):
                return folder / name
        return folder / stem
