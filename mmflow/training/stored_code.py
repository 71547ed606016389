"""A user's code inside a MODEL_DIR: storing it, and deciding whether it may be run.

code/                    the model's own file, and those that it imports
code/with/NUMBER/        the same for a task or an encoder from another file
code/features/INPUT/     the same for an input's feature
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmflow.core.code import kinds_in, read_sources, user_file, with_kinds, write_sources
from mmflow.core.errors import MmflowError
from mmflow.core.hashing import digest
from mmflow.core.machine import user_cache

CODE = "code"
FEATURE_CODE = f"{CODE}/features"
Card = dict[str, Any]  # the content of model.json

# What the code in a model of format 1 can have imported from mmflow, and its name today.
_RENAMED = {"Glance": "AttentionMap", "Reply": "Output", "Share": "Fraction"}
_MOVED = {
    "mmflow.tasks.classify.linear_solver": "mmflow.models.linear_solver",
    "mmflow.tasks.classify.losses": "mmflow.models.losses",
    "mmflow.tasks.classify.vectors": "mmflow.models.vectors",
    "mmflow.tasks.speech.augment": "mmflow.encoders.spec_augment",
    "mmflow.data.features.hub_detector": "mmflow.data.networks.hub_detector",
    "mmflow.data.features.timm_network": "mmflow.data.networks.timm_network",
}
_IMPORT = re.compile(r"from mmflow[\w.]* import (\([^)]*\)|.*)")
_OLD_NAME = re.compile(rf"\b({'|'.join(_RENAMED)})\b( as \w+)?")


def store_code(card: Card, folder: Path) -> Card:
    """Copy the user's files that a card names into a MODEL_DIR, and return a card of the copies."""
    places: dict[Path, str] = {}
    if model_file := user_file(card["model"]):
        places[model_file] = CODE
    stored = {}
    for reference in _references(card):
        file = user_file(reference)
        assert file
        place = places.setdefault(file, f"{CODE}/with/{len(places)}")
        write_sources(read_sources(file), folder / place)
        stored[reference] = f"{place}/{file.name}:{reference.rpartition(':')[2]}"
    return _with_references(card, stored)


def locate_code(card: Card, folder: Path, trust_code: bool) -> Card:
    """Return a card whose references can be loaded. Raises unless that code may be run.

    Args:
        card: As it is stored, or some of its keys.
        folder: The MODEL_DIR.
        trust_code: Whether to run code that was not trained by this user.
    """
    located = {}
    for reference in _references(card):
        source, _, name = reference.rpartition(":")
        file = folder.absolute() / source
        require_inside(file, folder / CODE)
        require_trust(folder, trust_code)
        located[reference] = f"{_upgraded(file) if card['format'] == 1 else file}:{name}"
    return _with_references(card, located)


def require_inside(file: Path, folder: Path) -> None:
    """Refuse a stored model that names a file outside one of its folders of code."""
    if not file.resolve().is_relative_to(folder.resolve()):
        raise MmflowError(f"{folder} does not hold {file}, which the model names. Copy it again.")


def _references(card: Card) -> list[str]:
    classes = [card[key] for key in ("model", "task") if user_file(card.get(key, ""))]
    encoders = [*kinds_in(card.get("settings", {})), *kinds_in(card.get("facts", {}))]
    return list(dict.fromkeys(classes + encoders))


def _with_references(card: Card, new: Mapping[str, str]) -> Card:
    classes = {key: new.get(card[key], card[key]) for key in ("model", "task") if key in card}
    blocks = {key: with_kinds(card[key], new) for key in ("settings", "facts") if key in card}
    return card | classes | blocks


def _upgraded(file: Path) -> Path:
    """The file, or a copy that imports under their present names what has been renamed."""

    def renamed(name: re.Match[str]) -> str:
        return _RENAMED[name[1]] + (name[2] or f" as {name[1]}")

    sources, upgraded = read_sources(file), {}
    for name, text in sources.items():
        text = _IMPORT.sub(lambda statement: _OLD_NAME.sub(renamed, statement[0]), text)
        for old, new in _MOVED.items():
            text = text.replace(old, new)
        if "mmflow.tasks.classify.labels" in text and "def chances" not in text:
            text = text.replace(".chances(", ".probabilities(")
        upgraded[name] = text
    if upgraded == sources:
        return file
    write_sources(upgraded, folder := user_cache() / "upgraded-code" / digest(upgraded))
    return folder / file.name


def require_trust(folder: Path, trust_code: bool) -> None:
    """Refuse a MODEL_DIR's code, unless this user has trained it or says `trust_code`."""
    if not (trust_code or _trust_mark(folder).exists()):
        raise MmflowError(
            f"{folder} was trained elsewhere, and loading it runs the Python in its code/ "
            "folder. Read that, then pass --trust-code (in Python, trust_code=True)."
        )


def trust_code_in(folder: Path) -> None:
    """Note that this user has run the model's code already, so that loading it need not ask."""
    if (folder / CODE).is_dir():
        mark = _trust_mark(folder)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _trust_mark(folder: Path) -> Path:
    state = hashlib.sha256()
    for path in sorted((folder / CODE).rglob("*")):
        content = hashlib.sha256(path.read_bytes() if path.is_file() else b"").hexdigest()
        state.update(f"{path.relative_to(folder)}\0{path.is_symlink()}{content}".encode())
    return user_cache() / "trusted-code" / state.hexdigest()
