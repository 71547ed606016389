"""The MODEL_DIR format: all that turns a raw file into a prediction.

model.json             format version, task, model, settings, facts, features, fit, libraries
weights.safetensors    the state dict, and under `facts/` those facts that are arrays
seen.npy               a hash of each example and group that the fit learned from
MLmodel                lets MLflow load the folder as a pyfunc model
code/                  a user's own model files, if any; and in features/INPUT/, their features'
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from mmflow.core.code import load_class, read_sources, user_file, write_sources
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_versioned, replacing, write_json
from mmflow.core.machine import user_cache
from mmflow.data.features import Feature, is_users_kind, parse_features
from mmflow.data.shards import with_simple_word_breaks
from mmflow.training.checkpoint import save_tensors
from mmflow.training.model import Facts, Model

FORMAT = 2
_FACTS = "facts/"
_FEATURE_CODE = "code/features"
_MLMODEL = "flavors:\n  python_function:\n    loader_module: mmflow.pyfunc\n"


def save_model(
    folder: Path,
    model: Model,
    reference: str,
    about: Mapping[str, Any],
    seen: np.ndarray,
    feature_code: Mapping[str, Mapping[str, str]],
) -> None:
    """Write a MODEL_DIR.

    Args:
        folder: Where to write it.
        model: The trained model.
        reference: To the model's class.
        about: The card's `task`, `model`, `features`, `fit` and `libraries`.
        seen: Hashes of what it has learned from.
        feature_code: For each input with a feature of the user's, the text of each file.
    """
    settings = model.config.model_dump(mode="json", exclude={"init_from"})
    arrays = {name: fact for name, fact in model.facts.items() if isinstance(fact, np.ndarray)}
    plain = {name: fact for name, fact in model.facts.items() if name not in arrays}
    card = {"format": FORMAT, **about, "settings": settings, "facts": plain}
    tensors = model.state_dict() | {_FACTS + name: torch.tensor(a) for name, a in arrays.items()}
    with replacing(folder) as scratch:
        scratch.mkdir()
        save_tensors(scratch / "weights.safetensors", tensors)
        np.save(scratch / "seen.npy", np.unique(seen))
        if file := user_file(reference):
            card["model"] = f"code/{file.name}:{reference.rpartition(':')[2]}"
            write_sources(read_sources(file), scratch / "code")
        for name, sources in feature_code.items():
            write_sources(sources, scratch / _FEATURE_CODE / name)
        write_json(scratch / "model.json", card)
        (scratch / "MLmodel").write_text(_MLMODEL)


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / "model.json").is_file():
        raise MmflowError(
            f"{folder} has no model.json. A model's folder is results/EXPERIMENT/LABEL."
        )
    card = read_versioned(folder / "model.json", FORMAT, "task", "model", "features", "settings")
    if card["format"] == 1:  # its vocabulary was made before text was cut by Unicode's rules
        card["features"] = with_simple_word_breaks(card["features"])
        if card["task"] == "vqa":
            card["facts"]["word_breaks"] = "simple"
    return card


def _read_tensors(folder: Path, facts: bool) -> dict[str, torch.Tensor]:
    try:
        with safetensors.safe_open(path := folder / "weights.safetensors", "pt") as file:
            names = [name for name in file.keys() if name.startswith(_FACTS) == facts]  # noqa: SIM118
            return {name.removeprefix(_FACTS): file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise MmflowError(f"Cannot read {path} ({error}). Copy the model again.") from None


def load_facts(folder: Path) -> Facts:
    arrays = {name: tensor.numpy() for name, tensor in _read_tensors(folder, facts=True).items()}
    return read_card(folder)["facts"] | arrays


def load_weights(model: torch.nn.Module, folder: Path) -> None:
    try:
        model.load_state_dict(_read_tensors(folder, facts=False))
    except RuntimeError as error:
        raise MmflowError(
            f"The weights in {folder} do not fit this model. Use the sizes in its model.json.\n"
            + "\n".join(str(error).splitlines()[1:3])
        ) from None


def load_model(folder: Path, built_in: Mapping[str, str], trust_code: bool) -> Model:
    card = read_card(folder)
    if not (reference := built_in.get(card["model"])):
        reference = f"{folder.absolute()}/{card['model']}"
        if not (Path(card["model"]).parent == Path("code") and user_file(reference)):
            raise MmflowError(f"{folder} holds an unknown model {card['model']!r}. Upgrade mmflow.")
        _require_trust(folder, trust_code)
    kind = load_class(reference, Model)
    model = kind(kind.Config.parse(card["settings"], f"{folder}/model.json:"), load_facts(folder))
    load_weights(model, folder)
    return model.eval()


def load_features(
    folder: Path, settings: Mapping[str, Mapping[str, Any]], trust_code: bool
) -> dict[str, Feature]:
    """The features behind the settings in a model's card. A user's come from its own folder."""
    blocks = {name: dict(block) for name, block in settings.items()}
    for name, block in blocks.items():
        if block.get("precision") == "bf16":  # which some machines take many times as long for
            block["precision"] = "auto"
        if is_users_kind(kind := block["kind"]):
            _require_trust(folder, trust_code)
            file = folder.absolute() / _FEATURE_CODE / name / kind
            if not file.resolve().is_relative_to(folder.resolve() / _FEATURE_CODE):
                raise MmflowError(f"{folder} names code outside itself. Copy the model again.")
            block["kind"] = str(file)
    return parse_features(blocks, f"{folder}/model.json: features")


def _require_trust(folder: Path, trust_code: bool) -> None:
    if not (trust_code or _trust_mark(folder).exists()):
        raise MmflowError(
            f"{folder} was trained elsewhere, and loading it runs the Python in its code/ "
            "folder. Read that, then pass --trust-code (in Python, trust_code=True)."
        )


def trust_code_in(folder: Path) -> None:
    """Note that this user has run the model's code already, so that loading it need not ask."""
    if (folder / "code").is_dir():
        mark = _trust_mark(folder)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _trust_mark(folder: Path) -> Path:
    state = hashlib.sha256()
    for path in sorted((folder / "code").rglob("*")):
        content = hashlib.sha256(path.read_bytes() if path.is_file() else b"").hexdigest()
        state.update(f"{path.relative_to(folder)}\0{path.is_symlink()}{content}".encode())
    return user_cache() / "trusted-code" / state.hexdigest()
