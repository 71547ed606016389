"""Ledgers: which files in an output folder mmflow wrote, so that it removes no others."""

import itertools
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from mmflow.core.console import console
from mmflow.core.files import read_versioned, write_json
from mmflow.core.hashing import digest_file, has_digest

FORMAT = 1
LEDGER = ".written.json"

Ledger = dict[str, str]  # each file's hash, by its path within the folder


def names_in(folder: Path) -> set[str]:
    """Return the relative path of every file and link below `folder`, except the ledger."""
    names = set()
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        prefix = Path(parent).relative_to(folder).as_posix() + "/"
        names |= {(prefix + name).removeprefix("./") for name in files + links}
    return names - {LEDGER}


def list_files(folder: Path) -> Ledger:
    """Hash every file below `folder`, and return the result as a ledger."""
    return {name: digest_file(folder / name) for name in sorted(names_in(folder))}


def read_ledger(folder: Path) -> Ledger | None:
    """Return the folder's ledger, or None if it has none."""
    file = folder / LEDGER
    return read_versioned(file, FORMAT, "files")["files"] if file.exists() else None


def write_ledger(folder: Path, ledger: Mapping[str, str]) -> None:
    """Write the ledger into the folder that it describes."""
    write_json(folder / LEDGER, {"format": FORMAT, "files": dict(sorted(ledger.items()))})


def update_folder(folder: Path, fresh: Path, old: Ledger, keep: Collection[str] = ()) -> Ledger:
    """Replace mmflow's files in `folder` with those in `fresh`, and leave all others.

    Args:
        folder: The output folder, which need not exist.
        fresh: Holds the new files, which are moved out of it.
        old: The files in `folder` that mmflow wrote.
        keep: Subfolders whose old files stay.

    Returns:
        The folder's new ledger.
    """
    new = list_files(fresh)
    # A file that somebody has edited is theirs now.
    old = {name: content for name, content in old.items() if has_digest(folder / name, content)}
    kept = {name: content for name, content in old.items() if name.partition("/")[0] in keep}
    for name in new.keys() - old.keys():
        if os.path.lexists(folder / name):
            set_aside(folder / name)
    write_ledger(folder, old | new)  # so that an interruption leaves no file of ours unlisted
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (fresh / name).replace(folder / name)
    for name in old.keys() - new.keys() - kept.keys():
        (folder / name).unlink()
        with suppress(OSError):  # the folder holds other files
            os.removedirs((folder / name).parent)
    write_ledger(folder, kept | new)
    return kept | new


def set_aside(path: Path) -> None:
    """Rename somebody else's file, whose name mmflow needs."""
    names = (path.with_stem(f"{path.stem}.yours-{number}") for number in itertools.count(1))
    free = next(name for name in names if not os.path.lexists(name))
    path.rename(free)
    console.print(f"mmflow needs the name {path}, so your file is now {free.name}.")
