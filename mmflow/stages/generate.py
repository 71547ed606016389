"""Write a demo corpus."""

from mmflow.config.generators import parse_generator
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.files import replacing, write_text
from mmflow.core.ledger import list_files, write_ledger
from mmflow.stages.used_inputs import generate_fingerprint, under_dvc, write_fingerprint


def generate(project: Project, name: str) -> None:
    """Write the corpus of an entry under `generate` to data/generated/NAME."""
    _, generator = parse_generator(project, name)
    protect_other_files(project)
    if under_dvc():
        write_fingerprint(project, f"generate-{name}", generate_fingerprint(project, name))
    with replacing(project.generated / name) as scratch, console.status(f"Generating {name}"):
        scratch.mkdir()
        generator.write(scratch)
        write_ledger(scratch, list_files(scratch))
    write_text(project.generated_marks / name, f"{name}\n")
    console.print(f"Generated data/generated/{name}")
