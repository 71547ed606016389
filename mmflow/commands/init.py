"""Make a ready DVC project."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from mmflow.config.datasets import require
from mmflow.config.outputs import refuse_to_replace
from mmflow.config.project import Project
from mmflow.core.buckets import BucketPath, locate
from mmflow.core.code import PACKAGE
from mmflow.core.console import console
from mmflow.core.errors import MmflowError, suggest
from mmflow.data.corpora.ucr import ucr_sets

# A wheel carries the checkout's own files, in the same layout.
_TEMPLATES = PACKAGE / "templates" if (PACKAGE / "templates").is_dir() else PACKAGE.parent
_COPIED = ("dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
_IGNORED = (
    "/.mmflow/",
    "/data/generated/",
    "/data/shards/",
    "/data/digests/",
    "/results/",
    "/plots/",
    "/dvc_plots/",
    "/mlflow.db*",
    "/mlruns/",
    "/.venv/",
    "__pycache__/",
)
# A dataset's path, or a lexicon within the corpus.
_CORPUS = re.compile(r"^([ #]+(?:path|lexicon): )(?:/data/\w+(/etc/\S+)|.*)$", re.MULTILINE)


def init(folder: Path, pipeline: str | None, data: str | None) -> None:
    """Make a DVC project in `folder`, with a first git commit unless it has a .git already.

    Args:
        folder: The project's folder. It may exist, but must hold no project or outputs.
        pipeline: The name of a bundled pipeline to use as params.yaml, or None for the default.
        data: The path or s3:// URL of the corpus, which is written into the pipeline's settings.
    """
    if not shutil.which("git"):
        raise MmflowError("DVC needs git, and there is none on PATH. Install it.")
    params = _params(pipeline, data, folder.resolve())
    for name in ("params.yaml", "dvc.lock", *_COPIED):
        if (folder / name).exists():
            raise MmflowError(f"{folder / name} is already there. Choose another folder.")
    outputs = Project(folder.absolute(), params).outputs()
    taken = (path for path in outputs if path.is_file() or (path.is_dir() and any(path.iterdir())))
    refuse_to_replace(folder.absolute(), taken)
    (folder / ".dvc").mkdir(parents=True, exist_ok=True)
    (folder / "params.yaml").write_text(params, encoding="utf-8")
    for name in _COPIED:
        shutil.copyfile(_TEMPLATES / name, folder / name)
    with (folder / ".gitignore").open("a") as ignored:
        separator = "\n" if ignored.tell() else ""
        ignored.write(separator + "\n".join(_IGNORED) + "\n")
    if not (folder / ".git").exists():
        _first_commit(folder)
    edit = " set `path` in params.yaml," if "\ngenerate:" not in params and not data else ""
    console.print(f"Made {folder}. Change to it,{edit} and run `dvc repro`.")


def _params(pipeline: str | None, data: str | None, folder: Path) -> str:
    """Return the text of the new params.yaml, with the corpus's path filled in."""
    if not pipeline:
        if data:
            raise MmflowError(
                "--data needs --pipeline. For your own files, use --pipeline manifest."
            )
        return (_TEMPLATES / "params.yaml").read_text(encoding="utf-8")
    files = {file.stem: file for file in (_TEMPLATES / "pipelines").glob("*.yaml")}
    if pipeline not in files:
        raise MmflowError(f"There is no pipeline {pipeline!r}. {suggest(pipeline, files)}")
    text = files[pipeline].read_text(encoding="utf-8")
    if not data:
        return text
    try:
        path = locate(data)
        require(path, "--data")
    except ValueError as error:
        raise MmflowError(f"--data: {error}") from None
    if pipeline == "ucr" and "GunPoint" not in ucr_sets(path):
        text = re.sub(r" +name: GunPoint.*\n", "", text)  # a single set needs no name
    if not isinstance(path, BucketPath):
        path = path.parent.resolve() / path.name if path.name != ".." else path.resolve()
        if path.is_relative_to(folder):  # so that the project can move, or go to a cluster
            path = path.relative_to(folder)
    return _CORPUS.sub(
        lambda match: match[1] + json.dumps(f"{path}{match[2] or ''}", ensure_ascii=False), text
    )


def _first_commit(folder: Path) -> None:
    """Start a git repository with one commit, which `dvc exp` needs to start from."""

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)

    git("init")
    git("add", "--force", "params.yaml", ".gitignore", *_COPIED)
    has_identity = git("var", "GIT_COMMITTER_IDENT").returncode == 0
    identity = (
        [] if has_identity else ["-c", "user.name=mmflow", "-c", "user.email=mmflow@localhost"]
    )
    commit = git(*identity, "commit", "-m", "Start an mmflow project")
    if commit.returncode:
        console.print(f"Commit the new files yourself, as git could not: {commit.stderr.strip()}")
