"""Run the pipeline on a Ray cluster. Code goes with the job, and data through shared storage."""

import json
import os
import secrets
import shutil
import tempfile
import time
from pathlib import Path

from mmflow.cluster.jobs import Jobs
from mmflow.commands.job import fetch, job_key, require_storage
from mmflow.config.inputs import code_files, data_files
from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.report.runs import git_state

_MOST_CODE_BYTES = 50 << 20


def submit(project: Project, address: str, detach: bool, shards: bool) -> None:
    """Submit the project's pipeline as a Ray job, and print the job's name.

    Args:
        project: The project to run.
        address: The address of the head node's dashboard.
        detach: Whether to return at once, instead of following the job and fetching its results.
        shards: Whether to fetch the datasets' shards with the results.
    """
    storage, jobs = require_storage(), Jobs(address)
    name = f"mmflow-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    pipeline = [project.root / file for file in ("params.yaml", "dvc.yaml")]
    if project.redo_file.exists():
        pipeline.append(project.redo_file)
    code = _within(project, pipeline + code_files(project))
    if _describe("Code", code, "with the job") > _MOST_CODE_BYTES:
        raise MmflowError(f"A job takes {_MOST_CODE_BYTES >> 20} MB of code. Move data out of it.")
    if data := _within(project, data_files(project)):
        _describe("Data in the project", data, f"through {storage.root}")
    storage.put_json(storage.put_bundle(data), job_key(name, "inputs"))
    variables = {"MMFLOW_STORAGE": str(storage.root), "MMFLOW_GIT_STATE": json.dumps(git_state())}
    if "MMFLOW_WAIT_MINUTES" in os.environ:
        variables["MMFLOW_WAIT_MINUTES"] = os.environ["MMFLOW_WAIT_MINUTES"]
    with tempfile.TemporaryDirectory() as folder:
        for path, file in code.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(folder, path))
        jobs.submit(name, f"mmflow job {name}", Path(folder), variables)
    print(name, flush=True)
    if detach:
        console.print(_how_to_go_on(jobs, name))
    else:
        attach(project, jobs, name, shards)


def attach(project: Project, jobs: Jobs, name: str, shards: bool) -> None:
    """Follow a job's log to its end, then fetch its results, with the shards if `shards`.

    Ctrl-C stops the following, and leaves the job running.
    """
    require_storage()
    try:
        status = jobs.follow(name)
    except KeyboardInterrupt:
        console.print(f"\n{_how_to_go_on(jobs, name)}")
        raise
    if status in ("PENDING", "RUNNING"):
        raise MmflowError(f"The log broke off. {_how_to_go_on(jobs, name)}")
    if status != "SUCCEEDED":
        raise MmflowError(
            f"Job {name} {status.lower()}. Finished work and checkpoints are kept, and the next "
            "`mmflow submit` goes on from them."
        )
    fetch(project, name, shards)


def _how_to_go_on(jobs: Jobs, name: str) -> str:
    command = f"mmflow submit --address {jobs.address}"
    return (
        f"The job goes on. To follow it and get its results: {command} --attach {name}\n"
        f"To end it: {command} --stop {name}"
    )


def _within(project: Project, files: list[Path]) -> dict[str, Path]:
    """Return the files that lie in the project, by their relative paths.

    The cluster must have any others at the paths that params.yaml gives.
    """
    in_project = (file for file in files if file.is_relative_to(project.root))
    names = {os.path.normpath(file.relative_to(project.root)): file for file in in_project}
    if outside := next((name for name in names if name.startswith(f"..{os.sep}")), None):
        raise MmflowError(
            f"{outside} lies outside the project, so the cluster cannot find it. Move it in, or "
            "put it where the nodes can reach it and give that absolute path or s3:// URL."
        )
    return names


def _describe(what: str, files: dict[str, Path], how: str) -> int:
    """Print what is about to be sent, and return its size in bytes."""
    sizes = {name: file.stat().st_size for name, file in files.items()}
    largest = ", ".join(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
    total = sum(sizes.values())
    console.print(
        f"{what}, sent {how}: {len(files)} files, {total / 1e6:.2f} MB. Largest: {largest}"
    )
    return total
