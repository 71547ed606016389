"""Finding recordings that a corpus names without their extension, or without their root."""

from pathlib import Path

from mmflow.core.buckets import SCHEME, locate
from mmflow.data.example import SUFFIXES


class AudioFinder:
    """Lists each folder once, however many recordings are looked up in it."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, str]] = {}

    def find(self, folder: Path, stem: str, suffixes: tuple[str, ...] = SUFFIXES["audio"]) -> Path:
        """The recording called `stem`, or a path that does not exist if there is none."""
        if folder not in self._folders:
            names = sorted(file.name for file in folder.iterdir()) if folder.is_dir() else []
            self._folders[folder] = {name.lower(): name for name in names}
        for suffix in (*suffixes, ""):
            if name := self._folders[folder].get(stem.lower() + suffix):
                return folder / name
        return folder / stem


class Roots:
    """Finds a file whose path starts wherever a recipe was run: the list's folder, or one above."""

    def __init__(self, folder: Path) -> None:
        self._roots = [folder, *folder.parents]
        self._latest = folder

    def find(self, name: str) -> Path:
        if name.startswith(("/", SCHEME)):
            return locate(name)
        if not (self._latest / name).exists():
            self._latest = next((r for r in self._roots if (r / name).exists()), self._latest)
        return self._latest / name
