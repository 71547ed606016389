"""Hashes of the inputs that a stage uses, of which its fingerprint is made.

DVC notes a stage's inputs in dvc.lock after it has run, and they may have been edited by then. So
a stage writes its own fingerprint again, from the inputs that it really used. If those are not the
ones in the project, the next `dvc repro` finds another fingerprint and runs the stage again.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from mmflow.config.datasets import require
from mmflow.config.generators import parse_generator
from mmflow.config.project import Project, Section
from mmflow.core.code import digest_code
from mmflow.core.files import write_text
from mmflow.core.hashing import digest, digest_path


def under_dvc() -> bool:
    """Return whether DVC started this process as a stage.

    A stage that is run by hand has no use for a fingerprint, as DVC records nothing of it.
    """
    return "DVC_STAGE" in os.environ


def write_fingerprint(project: Project, stage: str, value: str) -> None:
    """Write a stage's fingerprint to the file that DVC tracks as its dependency."""
    write_text(project.fingerprints / stage, value + "\n")


def digest_block(project: Project, section: Section, name: str) -> str:
    """Return a hash of an entry of params.yaml, and of the mark of the latest `mmflow redo`."""
    return digest(repr(project.block(section, name)), project.redo_mark)


def digest_contents(project: Project, paths: Iterable[Path]) -> str:
    """Return a hash of the contents of these files and folders.

    A generated file may not exist yet, so its generator's fingerprint is hashed in its place.
    """
    hashes = []
    for path in paths:
        if source := project.generator_of(path):
            hashes.append(generate_fingerprint(project, source))
        else:
            require(path, "params.yaml")
            hashes.append(digest_path(path))
    return digest(hashes)


def generate_fingerprint(project: Project, name: str) -> str:
    """Return a hash of the settings, code and files that an entry under `generate` uses."""
    reference, generator = parse_generator(project, name)
    return digest(
        digest_block(project, "generate", name),
        digest_code("mmflow.stages.generate", reference),
        digest_contents(project, generator.files()),
    )
