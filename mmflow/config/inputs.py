"""The user's files that params.yaml leads to."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmflow.config.datasets import DatasetPlan, parse_dataset
from mmflow.config.experiments import parse_experiment
from mmflow.config.generators import parse_generator
from mmflow.config.project import Project
from mmflow.core.code import PACKAGE, own_files, user_file
from mmflow.core.files import find_files
from mmflow.data.example_table import as_path


def code_files(project: Project) -> list[Path]:
    """Return the user's code files: those that params.yaml names, and their local imports."""
    references = [parse_generator(project, name)[0] for name in project.names("generate")]
    references += [parse_dataset(project, n).reader_reference for n in project.names("datasets")]
    for name in project.names("datasets"):
        blocks = parse_dataset(project, name).settings.features.values()
        references += [str(block.get("kind")) for block in blocks]
    for name in project.names("experiments"):
        references += [model.reference for model in parse_experiment(project, name).models]
    files = filter(None, map(user_file, references))
    return [path for file in files for path in own_files(file).values()]


def data_files(project: Project) -> list[Path]:
    """Return the project's files that a corpus lists or a setting names, unless generated."""

    def is_local_input(path: Path) -> bool:
        return path.is_relative_to(project.root) and not project.generator_of(path)

    generators = (parse_generator(project, name)[1] for name in project.names("generate"))
    named = [path for generator in generators for path in generator.files()]
    listed = []
    for name in project.names("datasets"):
        plan = parse_dataset(project, name)
        named += [path for part in (plan.reader, *plan.features.values()) for path in part.files()]
        if is_local_input(plan.settings.path):
            listed += _corpus_files(plan)
    for name in project.names("experiments"):
        named += parse_experiment(project, name).files()
    for path in named:
        listed += find_files(path) if path.is_dir() else [path]
    return [file for file in dict.fromkeys(listed) if is_local_input(file) and file.is_file()]


def _corpus_files(plan: DatasetPlan) -> list[Path]:
    """Return the media that a corpus lists, and the tables and transcripts its reader opens.

    The corpus's folder can hold anything else, such as credentials, so it is never taken whole.
    """
    path = plan.settings.path
    with _noting_opened_files() as opened:
        examples = plan.read()
        files = [path, *plan.reader.layout(path).files()]
    files += [as_path(file) for row in range(len(examples)) for file in examples.files(row)]
    # Python opens files too, as it imports from an environment that can lie in the project.
    code = [PACKAGE, *map(Path, site.getsitepackages())]
    opened = [file for file in opened if not any(map(file.is_relative_to, code))]
    return files + [file for file in opened if file.suffix not in (".py", ".pyc")]


@contextmanager
def _noting_opened_files() -> Iterator[list[Path]]:
    """Yield a list that fills with every file that Python opens within the block."""
    opened: list[Path] = []
    listening = True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if listening and event == "open" and isinstance(arguments[0], str | os.PathLike):
            opened.append(Path(arguments[0]).absolute())

    sys.addaudithook(note)  # which cannot be taken off again
    try:
        yield opened
    finally:
        listening = False
