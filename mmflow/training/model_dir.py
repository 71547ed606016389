"""The MODEL_DIR format: all that turns a raw file into a prediction.

model.json             format version, task, model, settings, facts, features, fit, libraries
weights.safetensors    the state dict, and under `facts/` those facts that are arrays
seen.npy               a hash of each example and group that the fit learned from
MLmodel                lets MLflow load the folder as a pyfunc model
code/                  a user's own files, if any
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from mmflow.core.code import load_class, user_file, write_sources
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_versioned, replacing, write_json
from mmflow.data.features import Feature, is_users_kind, parse_features
from mmflow.data.shards import with_simple_word_breaks
from mmflow.training.checkpoint import current_names, save_tensors
from mmflow.training.model import Estimator, Facts
from mmflow.training.stored_code import (
    FEATURE_CODE,
    Card,
    locate_code,
    require_inside,
    require_trust,
    store_code,
)

FORMAT = 2
_FACTS = "facts/"
_MLMODEL = "flavors:\n  python_function:\n    loader_module: mmflow.pyfunc\n"


def save_model(
    folder: Path,
    model: Any,
    about: Mapping[str, Any],
    seen: np.ndarray,
    feature_code: Mapping[str, Mapping[str, str]],
) -> None:
    """Write a MODEL_DIR.

    Args:
        folder: Where to write it.
        model: The trained model.
        about: The card's `task`, `model`, `features`, `fit` and `libraries`. The first two are
            built-in names, or references to a user's classes.
        seen: Hashes of what it has learned from.
        feature_code: For each input with a feature of the user's, the text of each file.
    """
    settings = model.config.model_dump(mode="json", exclude={"init_from"})
    arrays = {name: fact for name, fact in model.facts.items() if isinstance(fact, np.ndarray)}
    plain = {name: fact for name, fact in model.facts.items() if name not in arrays}
    card = {"format": FORMAT, **about, "settings": settings, "facts": plain}
    tensors = model.state_dict()
    for name, array in arrays.items():  # without a copy, as a language model can take a gigabyte
        tensors[_FACTS + name] = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    with replacing(folder) as scratch:
        scratch.mkdir()
        save_tensors(scratch / "weights.safetensors", tensors)
        np.save(scratch / "seen.npy", np.unique(seen))
        for name, sources in feature_code.items():
            write_sources(sources, scratch / FEATURE_CODE / name)
        write_json(scratch / "model.json", store_code(card, scratch))
        (scratch / "MLmodel").write_text(_MLMODEL)


def read_card(folder: Path) -> Card:
    """Return a MODEL_DIR's model.json, as the present format has it. No code is run."""
    if not (folder / "model.json").is_file():
        raise MmflowError(
            f"{folder} has no model.json. A model's folder is results/EXPERIMENT/LABEL."
        )
    card = read_versioned(folder / "model.json", FORMAT, "task", "model", "features", "settings")
    if card["format"] == 1:  # its vocabulary was made before text was cut by Unicode's rules
        card["features"] = with_simple_word_breaks(card["features"])
        card.setdefault("facts", {}).setdefault("word_breaks", "simple")
    return card


def _read_tensors(folder: Path, facts: bool) -> dict[str, torch.Tensor]:
    try:
        with safetensors.safe_open(path := folder / "weights.safetensors", "pt") as file:
            names = [name for name in file.keys() if name.startswith(_FACTS) == facts]  # noqa: SIM118
            return {name.removeprefix(_FACTS): file.get_tensor(name) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise MmflowError(f"Cannot read {path} ({error}). Copy the model again.") from None


def load_facts(folder: Path, trust_code: bool = False) -> Facts:
    """Return a stored model's facts. `trust_code` matters if they name a user's encoder."""
    card = read_card(folder)
    card = locate_code({key: card[key] for key in ("format", "facts")}, folder, trust_code)
    arrays = {name: tensor.numpy() for name, tensor in _read_tensors(folder, facts=True).items()}
    return card["facts"] | arrays


def load_weights(model: Any, folder: Path, may_grow: bool = False) -> None:
    """Put a stored model's weights into a module with the same layers.

    If `may_grow`, the module's weights can have further rows, which stay as they are.
    """
    stored = current_names(_read_tensors(folder, facts=False), model)
    for name, own in model.state_dict().items() if may_grow else ():
        if name in stored and own.ndim and stored[name].shape[1:] == own.shape[1:]:
            stored[name] = torch.cat([stored[name], own[len(stored[name]) :]])
    try:
        model.load_state_dict(stored)
    except RuntimeError as error:
        raise MmflowError(
            f"The weights in {folder} do not fit this model. Use the sizes in its model.json.\n"
            + "\n".join(str(error).splitlines()[1:3])
        ) from None


def load_model(folder: Path, task: Any, trust_code: bool) -> Any:
    """Return a stored model, in evaluation mode and on the CPU.

    Args:
        folder: The MODEL_DIR.
        task: Its task, which knows the built-in models.
        trust_code: Whether to run code in it that this user has not trained.
    """
    card = locate_code(read_card(folder), folder, trust_code)
    name = card["model"]
    if not (user_file(name) or name in task.models):
        raise MmflowError(f"{folder} holds an unknown model {name!r}. Upgrade mmflow.")
    kind = load_class(task.models.get(name, name), Estimator)
    settings = task.presets.get(name, {}) | card["settings"]
    model = kind(kind.Config.parse(settings, f"{folder}/model.json:"), load_facts(folder, True))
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
            require_trust(folder, trust_code)
            file = folder.absolute() / FEATURE_CODE / name / kind
            require_inside(file, folder / FEATURE_CODE)
            block["kind"] = str(file)
    return parse_features(blocks, f"{folder}/model.json: features")
