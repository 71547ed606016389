"""Tell DVC what it cannot see for itself: installed code, raw media, and files named in settings.

Each later stage depends on one fingerprint, which changes when anything that the stage uses does.
"""

from collections.abc import Iterable
from pathlib import Path

from mmflow.config.datasets import DatasetPlan, parse_dataset, require
from mmflow.config.generators import parse_generator
from mmflow.config.project import Project
from mmflow.core.code import PACKAGE, digest_code
from mmflow.core.files import write_text
from mmflow.core.hashing import digest, digest_file, digest_path
from mmflow.data.chunks import digest_extraction
from mmflow.stages.dvc_cache import drop_cut_off_shards


def fingerprint(project: Project) -> None:
    from mmflow.config.experiments import parse_experiment

    drop_cut_off_shards(project)
    prints: dict[str, str] = {}

    def contents(paths: Iterable[Path]) -> list[str]:
        """A generated file may not exist yet, so it stands for how it will be made."""
        found = []
        for path in paths:
            if source := project.generator_of(path):
                found.append(
                    digest(prints[f"generate-{source}"], project.block("generate", source))
                )
            else:
                require(path, "params.yaml")
                found.append(digest_path(path))
        return found

    for name in project.names("generate"):
        reference, generator = parse_generator(project, name)
        made_by = digest_code("mmflow.stages.generate", reference)
        prints[f"generate-{name}"] = digest(made_by, contents(generator.files()))
    for name in project.names("datasets"):
        dataset = parse_dataset(project, name)
        path = dataset.settings.path
        prints[f"prepare-{name}"] = digest(
            digest_code("mmflow.stages.prepare", dataset.reader_reference),
            digest_extraction(dataset.features),
            contents([path]) if project.generator_of(path) else _corpus_digest(dataset),
            contents(dataset.reader.files()),
        )
    for name in project.names("experiments"):
        plan = parse_experiment(project, name)
        code = [plan.task_reference, plan.task.illustrator, *(m.reference for m in plan.models)]
        files = (path for model in plan.models for path in model.files())
        prints[f"train-{name}"] = digest(digest_code("mmflow.stages.train", *code), contents(files))
    prints["report"] = digest(
        digest_code("mmflow.stages.report"),
        digest_file(PACKAGE / "report" / "page.html"),
        project.names("experiments"),
    )
    for stage, value in prints.items():
        write_text(project.fingerprints / stage, value + "\n")
    # Stages depend on these folders even when nothing is written to them, and DVC warns if empty.
    for folder in project.generated, project.generated_marks:
        write_text(folder / ".keep", "")


def _corpus_digest(dataset: DatasetPlan) -> str:
    listed, path = dataset.list().digest(), dataset.settings.path
    files = (file for own in dataset.reader.annotations(path).values() for file in own)
    return digest(listed, [(file.name, digest_file(file)) for file in files])
