"""Make every stage start afresh, whatever any cache holds."""

import secrets
import subprocess
import time

from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import write_text


def redo(project: Project, run: bool) -> None:
    """Give all work new cache keys, and then run `dvc repro` if `run` is true.

    Nothing is deleted, as other projects may share the storage.
    """
    write_text(project.redo_file, f"{time.strftime('%Y-%m-%d')} {secrets.token_hex(8)}\n")
    console.print(
        f"Wrote {project.redo_file.name}, so no earlier work will be reused. Commit it with "
        "params.yaml. If the run is interrupted, `dvc repro` goes on with it."
    )
    if run and subprocess.run(["dvc", "repro"], cwd=project.root).returncode:
        raise MmflowError("`dvc repro` failed. See above.")
