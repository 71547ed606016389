"""Write a demo corpus."""

from mmflow.config.generators import parse_generator
from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.files import replacing, write_text


def generate(project: Project, name: str) -> None:
    _, generator = parse_generator(project, name)
    with replacing(project.generated / name) as scratch, console.status(f"Generating {name}"):
        scratch.mkdir()
        generator.write(scratch)
    write_text(project.generated_marks / name, f"{name}\n")
    console.print(f"Generated data/generated/{name}")
