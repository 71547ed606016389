"""`init_from: EXPERIMENT/LABEL`: a model that starts from another experiment's."""

from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError, suggest

# These say how the other label came by its weights.
_NOT_INHERITED = ("init_from", "reuse")


class Start(NamedTuple):
    """A label of another experiment, and the folder into which its MODEL_DIR is put."""

    experiment: str
    label: str
    folder: Path


def start_of(project: Project, block: dict[str, Any], where: str) -> Start | None:
    """Return the label that a model's `init_from` names, or None if it names a folder or is unset.

    `results/EXPERIMENT/LABEL` means the same as `EXPERIMENT/LABEL`.
    """
    parts = PurePosixPath(str(block.get("init_from"))).parts
    if parts[:1] == (project.results.name,) and len(parts) == 3:
        parts = parts[1:]
    if len(parts) != 2 or parts[0] not in project.names("experiments"):
        return None
    experiment, label = parts
    labels = _models_of(project, experiment)
    if label not in labels:
        if (project.root / block["init_from"]).exists():
            return None
        raise MmflowError(
            f"{where}.init_from: {experiment} has no label {label!r}. {suggest(label, labels)}"
        )
    return Start(experiment, label, project.cache / "starts" / experiment / label)


def with_inherited(
    project: Project, block: dict[str, Any], where: str, visited: tuple[str, ...]
) -> dict[str, Any]:
    """Return a model's block, filled up with the settings of the label that it starts from.

    Args:
        project: The project.
        block: The model's keys in params.yaml.
        where: Its place there.
        visited: The experiments that led here, beginning with the model's own.
    """
    if not (start := start_of(project, block, where)):
        return block
    if start.experiment in visited:
        raise MmflowError(
            f"{where}.init_from leads back to the experiment {start.experiment}, which cannot "
            "start from itself. Put the first model into an experiment of its own."
        )
    labels = _models_of(project, start.experiment)
    source = {"model": start.label} | labels[start.label]
    if (reused := source.get("reuse")) in labels:
        source = {"model": reused} | labels[reused] | labels[start.label]
    if "search" in source:
        raise MmflowError(
            f"{where}.init_from: {start.label} has a `search`. Run that first, and keep its choice."
        )
    source = with_inherited(project, source, where, (*visited, start.experiment))
    inherited = {key: value for key, value in source.items() if key not in _NOT_INHERITED}
    whole = inherited | block | {"init_from": str(start.folder)}
    if isinstance(train := source.get("train"), dict) and isinstance(block.get("train", {}), dict):
        whole["train"] = train | {"continue_from": []} | block.get("train", {})
    return whole


def _models_of(project: Project, experiment: str) -> dict[str, dict[str, Any]]:
    """Mistakes in them are reported when that experiment is parsed."""
    models = project.block("experiments", experiment).get("models")
    pairs = models.items() if isinstance(models, dict) else ()
    return {str(label): block if isinstance(block, dict) else {} for label, block in pairs}
