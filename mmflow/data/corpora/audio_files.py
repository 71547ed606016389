"""Finding recordings that a corpus names without their extension, or without their root."""

from pathlib import Path

from mmflow.core.buckets import SCHEMES, locate
from mmflow.data.example import SUFFIXES


class AudioFinder:
    """Finds recordings by name, ignoring case and suffix. Each folder is listed only once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, str]] = {}
        self._asked: set[tuple[Path, str]] = set()

    def find(self, folder: Path, stem: str, suffixes: tuple[str, ...] = SUFFIXES["audio"]) -> Path:
        """Return the file called `stem`, or a path that does not exist if there is none.

        The `suffixes` are tried in their order, and then the name without a suffix.
        """
        self._asked.add((folder, stem.lower()))
        names = self._names_in(folder)
        for suffix in (*suffixes, ""):
            if name := names.get(stem.lower() + suffix):
                return folder / name
        return folder / stem

    def unfound(self, folder: Path) -> list[str]:
        """Return the stems of a folder's recordings that `find` was never asked for."""
        names = (
            name for key, name in self._names_in(folder).items() if key.endswith(SUFFIXES["audio"])
        )
        stems = (name.rpartition(".")[0] for name in names if not name.startswith("."))
        return [stem for stem in dict.fromkeys(stems) if (folder, stem.lower()) not in self._asked]

    def _names_in(self, folder: Path) -> dict[str, str]:
        if folder not in self._folders:
            names = sorted(file.name for file in folder.iterdir()) if folder.is_dir() else []
            self._folders[folder] = {name.lower(): name for name in names}
        return self._folders[folder]


class Roots:
    """Resolves paths that are relative to wherever a recipe ran: the list's folder or one above."""

    def __init__(self, folder: Path) -> None:
        self._roots = [folder, *folder.parents]
        self._latest = folder

    def find(self, name: str) -> Path:
        """Return a listed file's path, which may not exist. The latest root is tried first."""
        if name.startswith(("/", *SCHEMES)):
            return locate(name)
        if not (self._latest / name).exists():
            self._latest = next((r for r in self._roots if (r / name).exists()), self._latest)
        return self._latest / name
