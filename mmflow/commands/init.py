"""Make a ready DVC project."""

import json
import re
import shutil
import subprocess
from collections.abc import Sequence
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
# A dataset's path, or a lexicon or a table within the corpus.
_CORPUS = re.compile(
    r"^([ #]+(?:path|lexicon): )(?:/data/\w+(/etc/\S+|/\w+\.csv)|.*)$", re.MULTILINE
)


def init(
    folder: Path,
    pipeline: str | None,
    data: str | None,
    targets: Sequence[str] = (),
    group: str | None = None,
    task: str | None = None,
) -> None:
    """Make a DVC project in `folder`, with a first git commit unless it has a .git already.

    Args:
        folder: The project's folder. It may exist, but must hold no project or outputs.
        pipeline: The name of a bundled pipeline to use as params.yaml, or None for the default.
        data: The path or s3:// URL of the corpus, which is written into the pipeline's settings.
        targets: In place of a pipeline, the columns of a table that a study is to predict.
        group: The column of that table whose values no split divides.
        task: `classify` or `regress`, where it is not to be guessed from the targets.
    """
    if not shutil.which("git"):
        raise MmflowError("DVC needs git, and there is none on PATH. Install it.")
    if (group or task) and not targets:
        raise MmflowError("--group and --task go with --target. Name the column to predict too.")
    if targets and (pipeline or not data):
        raise MmflowError(
            "--target needs a table, and no pipeline. Give it only with --data TABLE."
        )
    for name in ("params.yaml", "dvc.lock", *_COPIED):
        if (folder / name).exists():
            raise MmflowError(f"{folder / name} is already there. Choose another folder.")
    if data and targets:
        params = _study_params(data, folder.resolve(), targets, group, task)
    else:
        params = _params(pipeline, data, folder.resolve())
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
                "--data needs --target COLUMN, to predict a column of your table, or --pipeline. "
                "For recordings with transcripts, use --pipeline manifest."
            )
        return (_TEMPLATES / "params.yaml").read_text(encoding="utf-8")
    files = {file.stem: file for file in (_TEMPLATES / "pipelines").glob("*.yaml")}
    if pipeline not in files:
        raise MmflowError(f"There is no pipeline {pipeline!r}. {suggest(pipeline, files)}")
    text = files[pipeline].read_text(encoding="utf-8")
    if not data:
        return text
    path = _located(data)
    if pipeline == "ucr" and "GunPoint" not in ucr_sets(path):
        text = re.sub(r" +name: GunPoint.*\n", "", text)  # a single set needs no name
    is_folder, path = path.is_dir(), _seen_from(folder, path)

    def filled_in(match: re.Match[str]) -> str:
        within = match[2] if match[2] and is_folder else ""
        return match[1] + json.dumps(f"{path}{within}", ensure_ascii=False)

    return _CORPUS.sub(filled_in, text)


def _study_params(
    data: str, folder: Path, targets: Sequence[str], group: str | None, task: str | None
) -> str:
    """Look at a table, print what is made of it, and return the text of params.yaml."""
    from mmflow.commands.study.design import design_study
    from mmflow.commands.study.params import describe, write_params
    from mmflow.commands.study.tables import open_source

    if task not in (None, "classify", "regress"):
        raise MmflowError(f"--task is {task!r}. Give classify or regress, or leave it out.")
    path = _located(data)
    source = open_source(path, [*targets, *filter(None, [group])])
    design = design_study(source, targets, group, task)
    for line in describe(design):
        console.print(line)
    return write_params(design, str(_seen_from(folder, path)))


def _located(data: str) -> Path:
    try:
        path = locate(data)
        require(path, "--data")
    except ValueError as error:
        raise MmflowError(f"--data: {error}") from None
    return path


def _seen_from(folder: Path, path: Path) -> Path:
    """A path within the project is relative, so that the project can move, or go to a cluster."""
    if isinstance(path, BucketPath):
        return path
    path = path.parent.resolve() / path.name if path.name != ".." else path.resolve()
    return path.relative_to(folder) if path.is_relative_to(folder) else path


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
