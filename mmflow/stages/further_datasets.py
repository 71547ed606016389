"""The datasets that an experiment names under `train_on` and `test_on`.

dvc.yaml can tie an experiment to only one dataset. So its stage takes the others from the cache of
chunks itself, whether or not their own stages have run yet, and its fingerprint covers them.
"""

from pathlib import Path
from typing import Any

from mmflow.config.datasets import parse_dataset
from mmflow.config.experiments import ExperimentPlan
from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.core.files import link, replacing, write_json
from mmflow.core.hashing import digest
from mmflow.data.shards import Dataset
from mmflow.stages.prepare import prepare_fingerprint, write_dataset
from mmflow.training.model import Features
from mmflow.training.same_features import differing_feature


def gather_dataset(project: Project, name: str) -> str:
    """Put one dataset's shards under `project.further`, and return its fingerprint."""
    dataset = parse_dataset(project, name)
    listing = dataset.list()
    fingerprint = prepare_fingerprint(project, dataset, listing)
    write_dataset(project, dataset, listing, project.further / name)
    return fingerprint


def gather_datasets(
    project: Project, plan: ExperimentPlan, own_shards: Path | None = None
) -> dict[str, str]:
    """Put the further datasets' shards in place. Returns the fingerprint of each, by its name.

    `own_shards` is the folder of the experiment's own dataset, if its stage has not written it.
    """
    settings, fingerprints = plan.settings, {}
    if not (settings.further_datasets or settings.train_on):
        return {}
    folders = {settings.dataset: own_shards or project.shards / settings.dataset}
    main = Dataset.open(folders[settings.dataset])
    for name in settings.further_datasets:
        fingerprints[name], folders[name] = gather_dataset(project, name), project.further / name
        data = Dataset.open(folders[name])
        require_same_features(plan, main.features, name, data.features)
        plan.task.require_targets(data, f"params.yaml: datasets.{name}")
        if plan.task.target(data) != plan.task.target(main):
            raise MmflowError(
                f"params.yaml: experiments.{plan.name}: {settings.dataset} has "
                f"{plan.task.target(main)}, and {name} has {plan.task.target(data)}. Give them "
                "the same kind of target."
            )
    if settings.train_on:
        weights = {settings.dataset: 1.0} | settings.train_on
        _combine({name: folders[name] for name in weights}, weights, plan.shards)
    return fingerprints


def require_same_features(
    plan: ExperimentPlan, features: Features, name: str, others: Features
) -> None:
    """Refuse the further dataset `name`, if its features are not those of the experiment's own."""
    if key := differing_feature(features, others):
        raise MmflowError(
            f"params.yaml: experiments.{plan.name}: the datasets {plan.settings.dataset} and "
            f"{name} differ in features.{'.'.join(key)}. Give them the same `features`."
        )


def _combine(folders: dict[str, Path], weights: dict[str, float], folder: Path) -> None:
    """Make one dataset of several. The first keeps its ids, and its manifest's other keys."""
    manifests = {
        name: Dataset.open(dataset_folder).manifest for name, dataset_folder in folders.items()
    }
    first = next(iter(manifests))
    shards: list[dict[str, Any]] = []
    with replacing(folder) as scratch:
        for name, manifest in manifests.items():
            for shard in manifest["shards"]:
                file = Path(shard["file"]).with_name(f"{len(shards):05}.arrow")
                (scratch / file).parent.mkdir(parents=True, exist_ok=True)
                link(folders[name] / shard["file"], scratch / file)
                source = {} if name == first else {"dataset": name}
                shards.append(shard | {"file": file.as_posix()} | source)
        datasets = [
            {"name": name, "examples": manifest["examples"], "weight": weights[name]}
            for name, manifest in manifests.items()
        ]
        content = digest([manifest["hash"] for manifest in manifests.values()], datasets)
        combined = {"datasets": datasets, "hash": content, "shards": shards}
        write_json(scratch / "manifest.json", {**manifests[first], **combined})
