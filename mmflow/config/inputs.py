"""The user's files that params.yaml leads to."""

from pathlib import Path

from mmflow.config.datasets import parse_dataset, require
from mmflow.config.experiments import parse_experiment
from mmflow.config.generators import parse_generator
from mmflow.config.project import Project
from mmflow.core.code import own_files, user_file
from mmflow.core.files import find_files
from mmflow.data.events import events_file


def code_files(project: Project) -> list[Path]:
    references = [parse_generator(project, name)[0] for name in project.names("generate")]
    references += [parse_dataset(project, n).reader_reference for n in project.names("datasets")]
    for name in project.names("experiments"):
        references += [model.reference for model in parse_experiment(project, name).models]
    files = filter(None, map(user_file, references))
    return [path for file in files for path in own_files(file).values()]


def data_files(project: Project) -> list[Path]:
    """Corpora and files named in settings, where they lie in the project and are not generated."""

    def own(path: Path) -> bool:
        return path.is_relative_to(project.root) and not project.generator_of(path)

    generators = (parse_generator(project, name)[1] for name in project.names("generate"))
    paths = [path for generator in generators for path in generator.files()]
    for name in project.names("datasets"):
        plan = parse_dataset(project, name)
        paths += [path for part in (plan.reader, *plan.features.values()) for path in part.files()]
        if own(corpus := plan.settings.path):
            require(corpus, f"params.yaml: datasets.{name}.path")
            # A table's media can lie anywhere.
            media = [file for example in plan.reader.examples(corpus) for file in example.files()]
            media += map(events_file, media.copy()) if "video" in plan.features else []
            paths += [corpus, *(file for file in media if own(file) and file.exists())]
    for name in project.names("experiments"):
        paths += [p for model in parse_experiment(project, name).models for p in model.files()]
    if project.root in paths:  # beside such a corpus lie the pipeline's own outputs
        outputs = [project.generated, project.shards, project.digests, project.results]
        outputs += [project.plots, project.metrics, project.root / "mlruns"]
        paths = [path for path in paths if path != project.root] + [
            file
            for file in find_files(project.root)
            if not any(map(file.is_relative_to, outputs))
            and file.name not in ("dvc.lock", "mlflow.db")
        ]
    return [
        file
        for path in filter(own, paths)
        for file in (find_files(path) if path.is_dir() else [path])
    ]
