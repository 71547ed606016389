"""Code that params.yaml names: loading it, and hashing it with all that it imports.

A *reference* is `package.module:Name` for built-in code, or `/path/to/file.py:Name` for a user's.
References, not classes, travel to workers and into keys.
"""

import contextlib
import functools
import importlib
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError, suggest
from mmflow.core.files import replacing
from mmflow.core.hashing import digest
from mmflow.core.machine import expanded
from mmflow.core.syntax import outline

PACKAGE = Path(__file__).parents[1]


def resolve(name: str, built_in: Mapping[str, str], where: str) -> str:
    """The reference for a built-in name or for `my_file.py:Name`."""
    if name in built_in and not user_file(name := built_in[name]):
        return name
    if (file := user_file(name)) is None:
        raise MmflowError(
            f"{where}: {name!r} is unknown. {suggest(name, built_in)} "
            "Your own code is named as my_file.py:Name."
        )
    if not file.is_file():
        raise MmflowError(f"{where}: there is no file {file}. Correct the path.")
    return f"{file}:{name.rpartition(':')[2]}"


def user_file(reference: str) -> Path | None:
    """Return the absolute path of the file in a user's reference, or None for any other text."""
    source = reference.rpartition(":")[0]
    return expanded(source).absolute() if source.endswith(".py") else None


def load_class(reference: str | type, base: type) -> Any:
    """Return the class behind a reference. Raises `MmflowError` unless it derives from `base`.

    A class stands for itself.
    """
    if isinstance(reference, type):
        return reference
    source, _, name = reference.rpartition(":")
    file = user_file(reference)
    module = _run_file(file, digest_code(f"{file}:")) if file else importlib.import_module(source)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise MmflowError(f"{source} defines no {name!r}. {suggest(name, classes)}")
    found = getattr(module, name)
    if not (isinstance(found, type) and issubclass(found, base)):
        wanted = getattr(base, "public_bases", f"{base.__module__}.{base.__name__}")
        raise MmflowError(f"{reference} must be a subclass of {wanted}.")
    return found


@functools.cache
def _run_file(file: Path, content: str) -> types.ModuleType:
    module = types.ModuleType(f"mmflow_user_{content}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        with _importing_beside(file):
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except Exception as error:
        trace = "".join(traceback.format_exception(error, limit=-2))
        raise MmflowError(f"{file} fails when imported. Mend this:\n{trace}") from error
    return module


@contextlib.contextmanager
def _importing_beside(file: Path) -> Iterator[None]:
    """Let a user's file import its neighbours, though another's may have the same names."""
    neighbours = {str(path) for path in own_files(file).values()}
    loaded_before = set(sys.modules)
    sys.path.append(str(file.parent))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(file.parent))
        for name in sys.modules.keys() - loaded_before:
            if getattr(sys.modules[name], "__file__", None) in neighbours:
                del sys.modules[name]


def own_files(file: Path) -> dict[str, Path]:
    """A user's file, and those of theirs that it imports."""
    files = source_files(f"{file}:")
    return {name: path for name, path in files.items() if not path.is_relative_to(PACKAGE)}


def snapshot(reference: str, folder: Path) -> str:
    """Copy a user's code as it is now, so that later edits cannot reach the work that uses it.

    Args:
        reference: Any reference. One to built-in code is returned unchanged.
        folder: Holds the copies, each under a hash of its content.

    Returns:
        The reference to the same class in the copy.
    """
    if (file := user_file(reference)) is None:
        return reference
    sources = read_sources(file)
    write_sources(sources, copy := folder / digest(sources))
    return f"{copy / file.name}:{reference.rpartition(':')[2]}"


def read_sources(file: Path) -> dict[str, str]:
    """The text of a user's file and of those that it imports, by their relative paths."""
    files = own_files(file).items()
    return {name: path.read_bytes().decode(errors="surrogateescape") for name, path in files}


def write_sources(sources: Mapping[str, str], folder: Path) -> None:
    """Write what `read_sources` gave into a folder, unless it is there already."""
    for name, text in sources.items():
        if ".." in Path(name).parts or Path(name).is_absolute():
            raise MmflowError(f"{name} lies outside its code's folder. Prepare the data again.")
        file, source = folder / name, text.encode(errors="surrogateescape")
        if not file.is_file() or file.read_bytes() != source:
            with replacing(file) as scratch:
                scratch.write_bytes(source)


def source_files(*references: str) -> dict[str, Path]:
    """The files behind references or module names, and all of ours or the user's that they import.

    Keys are relative to the folder that is imported from, so they are the same on every machine.
    """
    pending: list[tuple[Path, Path]] = []
    for reference in references:
        if file := user_file(reference):
            pending.append((file.parent, file))
        else:
            pending += _module_files(reference.partition(":")[0], PACKAGE.parent)
    found: dict[Path, str] = {}
    followed: set[tuple[Path, str]] = set()
    while pending:
        root, file = pending.pop()
        if file not in found:
            found[file] = file.relative_to(root).as_posix()
            package = file.relative_to(root).parts[:-1]
            is_ours = file.is_relative_to(PACKAGE)
            for level, name in outline(file.read_bytes(), file).imports:
                parent = package[: len(package) - level + 1] if level else ()
                module = ".".join([*parent, name])
                # Once mmflow is installed, its neighbours are every other library.
                if is_ours and module.partition(".")[0] != PACKAGE.name:
                    continue
                if (root, module) not in followed:
                    followed.add((root, module))
                    pending += _module_files(module, root)
    return {name: file for file, name in found.items()}


def digest_code(*references: str) -> str:
    """Return a hash of the code behind references or module names, with all that it imports.

    Comments, docstrings and layout do not count.
    """
    parts = []
    for reference in references:
        files = source_files(reference)
        hashes = {name: outline(file.read_bytes(), file).digest for name, file in files.items()}
        parts.append((reference.rpartition(":")[2], hashes))
    return digest(parts)


def digest_sources(sources: Mapping[str, str]) -> str:
    """Return a hash of what `read_sources` gave, in which only the code counts."""
    hashes = {
        name: outline(text.encode(errors="surrogateescape"), Path(name)).digest
        for name, text in sources.items()
    }
    return digest(hashes)


def kinds_in(settings: Any) -> Iterator[str]:
    """Yield each reference to a user's class that stands under a key `kind` in nested blocks."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from kinds_in(value)
        elif key == "kind" and isinstance(value, str) and user_file(value):
            yield value


def with_kinds(settings: Any, replacements: Mapping[str, str]) -> Any:
    """Return a copy of nested blocks in which some of what `kinds_in` yields is replaced."""
    if not (replacements and isinstance(settings, dict)):
        return settings
    copy = {key: with_kinds(value, replacements) for key, value in settings.items()}
    if isinstance(kind := copy.get("kind"), str):
        copy["kind"] = replacements.get(kind, kind)
    return copy


def _module_files(module: str, root: Path) -> Iterator[tuple[Path, Path]]:
    """What importing `module` runs: each package on the way, then the module itself."""
    parts = module.split(".")
    first = 1
    if parts[0] == PACKAGE.name:
        # mmflow/__init__.py only forwards to `load`, and would drag every layer into every hash.
        root, first = PACKAGE.parent, 2
    for depth in range(first, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        files = (stem / "__init__.py", stem.with_name(stem.name + ".py"))
        yield from ((root, file) for file in files if file.is_file())
        if not stem.is_dir():
            return
