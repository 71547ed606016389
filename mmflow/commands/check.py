"""Find mistakes in params.yaml before any work is done."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mmflow.cluster.capacity import ResourceRequest, living_nodes
from mmflow.cluster.fits import this_machine
from mmflow.cluster.reach import check_reach
from mmflow.cluster.session import cluster_address, ray_session
from mmflow.commands.describe import (
    describe_columns,
    describe_faults,
    describe_gaps,
    describe_targets,
)
from mmflow.commands.reruns import describe_reruns, why_prepare
from mmflow.config.datasets import DatasetPlan, parse_dataset, require
from mmflow.config.experiments import parse_experiment
from mmflow.config.generators import parse_generator
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project, Section
from mmflow.core.errors import MmflowError, printable
from mmflow.core.storage import Storage
from mmflow.data.chunks import libraries_of
from mmflow.data.example_table import ExampleTable
from mmflow.data.shards import Dataset
from mmflow.data.tables.table import TEXT
from mmflow.experiment.splitting import split_dataset
from mmflow.stages.further_datasets import require_same_features
from mmflow.training.model import Features


def check(project: Project) -> None:
    """Reports every entry's first mistake, not just the first entry's."""
    listed: dict[str, Dataset] = {}  # the datasets whose examples are known, without features
    outdated: dict[str, str | None] = {}  # why each will be prepared again
    checks: dict[Section, Callable[[Project, str], str]] = {
        "generate": _generator,
        "datasets": partial(_dataset, listed=listed, outdated=outdated),
        "experiments": partial(_experiment, listed=listed, outdated=outdated),
    }
    mistakes = []
    with ray_session() if cluster_address() else nullcontext():
        for section, describe in checks.items():
            for name in project.names(section):
                try:
                    print(printable(f"{section}.{name}: {describe(project, name)}"))
                except MmflowError as error:
                    mistakes.append(str(error))
        if mistakes:
            raise MmflowError("\n".join(dict.fromkeys(mistakes)))
        protect_other_files(project)
        _reach(project)


def _reach(project: Project) -> None:
    storage = Storage.configured()
    plans = [parse_dataset(project, name) for name in project.names("datasets")]
    # With a storage, what lies in the project is sent to the nodes.
    paths = [
        path
        for path in (plan.settings.path for plan in plans)
        if not (project.generator_of(path) or (storage and path.is_relative_to(project.home)))
    ]
    libraries = {library for plan in plans for library in libraries_of(plan.features)}
    check_reach(storage, project.cache, paths, libraries)
    if cluster_address():
        nodes = [node for node in living_nodes() if node.cores]
        cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
        print(f"cluster: {len(nodes)} nodes with {cores:g} cores and {gpus:g} GPUs reach all of it")


def _generator(project: Project, name: str) -> str:
    parse_generator(project, name)
    return "ok"


def _dataset(
    project: Project, name: str, listed: dict[str, Dataset], outdated: dict[str, str | None]
) -> str:
    plan = parse_dataset(project, name)
    path: Path = plan.settings.path
    if project.generator_of(path) and not path.exists():
        return "ok, once it is generated"
    require(path, f"params.yaml: datasets.{name}.path")
    for file in (file for part in (plan.reader, *plan.features.values()) for file in part.files()):
        require(file, f"params.yaml: datasets.{name}")
    examples, layout = plan.read(), plan.reader.layout(path)
    lines = [layout.describe(examples), *describe_columns(examples.roles)]
    if not layout.examples_table:
        listed[name] = data = _without_features(plan.with_column_names(examples), examples)
        lines += [*describe_targets(data), *describe_gaps(data)]
    lines += describe_faults(examples.faults)
    outdated[name] = why_prepare(project, plan)
    if outdated[name]:
        lines.append(f"It will be prepared again, because {outdated[name]}.")
    return "\n  ".join(lines)


def _without_features(plan: DatasetPlan, examples: ExampleTable) -> Dataset:
    """Enough to try a split on. A file's name stands for its content, which is not read here."""
    table = examples.table
    is_segment = pc.or_(table["start"].is_valid(), table["frames"].is_valid()).combine_chunks()
    files = ("".join(examples.files(row)) for row in pc.indices_nonzero(is_segment).to_pylist())
    recordings = pc.replace_with_mask(pa.nulls(len(table), TEXT), is_segment, pa.array(files, TEXT))
    for column, names in ("content", table["id"].combine_chunks()), ("recording", recordings):
        numbers = names.dictionary_encode().indices.cast(TEXT)
        examples = examples.with_column(column, pc.utf8_lpad(numbers, 32, column[0]))
    manifest = {"corpus": plan.settings.corpus, "language": plan.settings.language}
    details = {"columns": examples.roles, "targets": examples.names.get("targets")}
    return Dataset(
        examples.table.to_batches(), manifest | details | {"features": plan.feature_settings}
    )


def _experiment(
    project: Project, name: str, listed: dict[str, Dataset], outdated: dict[str, str | None]
) -> str:
    def features_of(dataset: str) -> Features:
        data = listed.get(dataset)
        return data.features if data else parse_dataset(project, dataset).feature_settings

    plan = parse_experiment(project, name)
    plan.check_features(features := features_of(plan.settings.dataset))
    for further in plan.settings.further_datasets:
        require_same_features(plan, features, further, features_of(further))
    notes = []
    if (data := listed.get(plan.settings.dataset)) is not None:
        notes = (splitter := split_dataset(plan, data)).notes
    nodes = living_nodes() if cluster_address() else this_machine()
    for model in plan.models:
        for train in (getattr(candidate.config, "train", None) for candidate in model.candidates):
            try:
                if train:
                    need = ResourceRequest.of(nodes, train.workers, train.device, train.gpu_share)
                    need.refuse_if_impossible(nodes)
            except MmflowError as error:
                where = f"params.yaml: experiments.{name}.models.{model.label}"
                raise MmflowError(f"{where}: {error}") from None
    split, each = plan.settings.split, ""
    folds = split.folds if split.method == "kfold" else 1
    if split.column:
        folds, each = (len(splitter.folds), "") if data else (1, f" for each {split.column}")
    if split.method in ("leave_one_out", "leave_group_out"):
        each = " for each " + ("example" if split.method == "leave_one_out" else "group")
    fits = folds * sum(len(model.seeds) for model in plan.models)
    searched = sum(len(model.candidates) for model in plan.models if len(model.candidates) > 1)
    trials = (
        f" after {folds * searched * (split.inner_folds or 1)} search trials" if searched else ""
    )
    labels = ", ".join(model.label for model in plan.models)
    reruns = describe_reruns(project, plan, outdated)
    return "\n  ".join([f"{fits} fits{trials}{each} ({labels})", *notes, *reruns])
