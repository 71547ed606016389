"""Score a trained model on a prepared dataset."""

from pathlib import Path
from typing import Any

from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset
from mmflow.evaluation.measurement import intervals_of, score_subsets, scores_of
from mmflow.evaluation.slices import named_sets_of
from mmflow.evaluation.units import units_of
from mmflow.predictor import Predictor
from mmflow.training.same_features import check_features
from mmflow.training.unseen import unseen_rows


def evaluate(
    predictor: Predictor, dataset: str, split: str | None, seen_groups: bool = False
) -> dict[str, Any]:
    """Score a model on examples that are new to it.

    Args:
        predictor: The model.
        dataset: A name in params.yaml, or a folder of shards.
        split: One of the corpus's splits, or all. By default the test split, if there is one.
        seen_groups: Whether to score new examples of the groups that the model learned from.
    """
    if (Path(dataset) / "manifest.json").is_file():
        data = Dataset.open(Path(dataset))
    else:
        project = Project()
        project.block("datasets", dataset)
        data = Dataset.open(project.shards / dataset)
    check_features(predictor.folder, predictor.settings, data)

    task, model = predictor.task, predictor.model
    unseen = unseen_rows(task, {predictor.folder: model}, data, dataset, split, seen_groups)
    if model.facts.get("column", task.target(data)) != task.target(data):
        raise MmflowError(f"{dataset} has {task.target(data)}, which the model does not predict.")
    data.manifest = {**data.manifest, "features": predictor.settings}  # it may have more

    rows, units = unseen.rows, units_of(data)[unseen.rows]
    measurements = task.measure(data, task.evaluate(model, data, rows))
    found: dict[str, Any] = scores_of(measurements)
    found |= {"intervals": intervals_of(measurements, units), "examples": len(rows)}
    if sets := named_sets_of(data, rows):
        found["test_sets"] = score_subsets(measurements, units, sets)
    return found | {key: value for key, value in vars(unseen).items() if key != "rows"}
