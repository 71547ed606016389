"""An entry under `generate`."""

from mmflow.config.project import Project
from mmflow.core.code import load_class, resolve
from mmflow.demo import GENERATORS, Generator


def parse_generator(project: Project, name: str) -> tuple[str, Generator]:
    """Validate an entry under `generate`. Return its class's reference and the generator."""
    block, where = project.block("generate", name), f"params.yaml: generate.{name}"
    reference = resolve(str(block.pop("kind", name)), GENERATORS, f"{where}.kind")
    return reference, load_class(reference, Generator).parse(block, where, ["kind"])
