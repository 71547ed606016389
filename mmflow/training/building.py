"""Building a model that is ready to be fitted.

A fit's key covers this module, the model's, and all that they import. Neither imports a task or a
metric, so an edit to one of those trains nothing again.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmflow.data.shards import Dataset, Rows
from mmflow.training.model import Estimator, dependency_under
from mmflow.training.model_dir import load_facts, load_model, load_weights, read_card
from mmflow.training.same_features import check_features
from mmflow.training.stored_code import locate_code


def build_model(
    kind: type[Estimator],
    config: Any,
    data: Dataset,
    rows: Rows,
    seed: int,
    dependencies: Mapping[str, Path],
    task: Any,
) -> Any:
    """Return a new model, with the weights of its dependencies and of any `init_from`.

    Args:
        kind: The model's class.
        config: Its settings.
        data: The dataset.
        rows: The training rows, which it surveys.
        seed: Of its first weights.
        dependencies: The MODEL_DIR of each of the class's `dependencies` that is set.
        task: Its task.
    """
    torch.manual_seed(seed)
    uses = {key: dependency_under(kind, key).use for key in dependencies}
    model: Any
    if start := getattr(config, "init_from", None):
        check_features(start, read_card(start)["features"], data)
        facts = load_facts(start)
        changed = kind.extend_facts(config, facts, data, rows)
        model = kind(config, facts | changed)
        load_weights(model, start, may_grow=bool(changed))
    else:
        facts = kind.survey(config, data, rows)
        for key, folder in dependencies.items():
            if uses[key] == "submodule":
                card = locate_code(read_card(folder), folder, trust_code=True)
                facts[key] = {"settings": card["settings"], "facts": card["facts"]}
            elif uses[key] == "member":
                facts |= _member_facts(key, folder)
        model = kind(config, facts)
    for key, folder in dependencies.items():
        if uses[key] == "teacher":
            model.teachers[key] = load_model(folder, task, trust_code=True)
        elif uses[key] == "weights":
            load_weights(model, folder)
        elif not start:  # which has brought its own
            load_weights(model.get_submodule(key), folder)
    return model


def _member_facts(key: str, folder: Path) -> dict[str, Any]:
    """Only the facts at the top of a model's own can be arrays."""
    card = locate_code(read_card(folder), folder, trust_code=True)
    member = {"kind": card["model"], "settings": card["settings"], "facts": card["facts"]}
    facts = load_facts(folder, trust_code=True).items()
    arrays = {f"{key}/{name}": fact for name, fact in facts if isinstance(fact, np.ndarray)}
    return {key: member} | arrays
