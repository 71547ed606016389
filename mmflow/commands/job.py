"""A submitted job: running the pipeline on the cluster's head, and fetching what it made.

A job's outputs are dvc.lock, the metrics and DVC's cache. `dvc checkout` makes the rest of those,
so DVC alone judges whether they still fit params.yaml.
"""

import itertools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from mmflow.config.inputs import code_files
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import check_format, link, read_json, remove, replacing, write_text
from mmflow.core.hashing import digest_file, digest_path
from mmflow.core.machine import user_cache
from mmflow.core.storage import Storage, inside, side_by_side
from mmflow.stages.dvc_cache import dvc_cache, run_dvc
from mmflow.stages.report import report
from mmflow.training.stored_code import trust_code_in

FORMAT = 1
_DVC_CACHE = ".dvc/cache/"
_DVC_CONFIG = """[core]
    no_scm = true
    analytics = false
    check_update = false
[cache]
    type = "hardlink,copy"
"""


def require_storage() -> Storage:
    """Return the storage that MMFLOW_STORAGE names, or raise `MmflowError` if it is unset."""
    if not (storage := Storage.configured()):
        raise MmflowError(
            "A job hands back its results through shared storage. Set MMFLOW_STORAGE to a folder "
            "or an s3://BUCKET/PREFIX that this machine and every node can reach."
        )
    return storage


def job_key(name: str, part: str) -> str:
    """Return the storage key of a job's record. `part` is "inputs" or "outputs"."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise MmflowError(f"{name!r} cannot name a job. Use letters, digits, _ and -.")
    return f"jobs/{name}/{part}.json"


def run_job(name: str) -> None:
    """Run the pipeline on the cluster's head, and upload its outputs to shared storage.

    It runs in a copy of the working folder, since Ray shares that folder between jobs.
    """
    storage, outputs_key = require_storage(), job_key(name, "outputs")
    cache = user_cache() / "jobs" / "cache"
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache.parent, ignore_cleanup_errors=True) as scratch:
        root = Path(scratch, "project")
        local = shutil.ignore_patterns(".git", ".dvc", ".mmflow", "dvc.lock")
        shutil.copytree(Path.cwd(), root, ignore=local)
        if inputs := storage.get_json(job_key(name, "inputs")):
            data = storage.local_copy(inputs)
            for path in inputs:
                with replacing(root / path) as copy:
                    link(data / path, copy)
        write_text(root / ".dvc" / "config", _DVC_CONFIG)
        (root / ".mmflow").mkdir()
        (root / ".mmflow" / "cache").symlink_to(cache)  # so that the next job fetches less
        variables = {"MMFLOW_GIT_STATE": "{}"} | os.environ
        for command in ("mmflow", "check"), ("dvc", "repro"):
            if subprocess.run(command, cwd=root, env=variables).returncode:
                raise MmflowError(f"`{' '.join(command)}` failed. See above.")
        made = [root / "dvc.lock", *root.glob("metrics/*"), *root.glob(f"{_DVC_CACHE}files/*/*/*")]
        files = storage.put_bundle({file.relative_to(root).as_posix(): file for file in made})
        manifests = map(read_json, root.glob("data/shards/*/manifest.json"))
        shards = [shard["hash"] for manifest in manifests for shard in manifest["shards"]]
        storage.put_json({"format": FORMAT, "files": files, "shards": shards}, outputs_key)


def fetch(project: Project, name: str, shards: bool) -> None:
    """Download a finished job's outputs into the project, and rebuild the report.

    Earlier results that differ from the job's are kept as results/EXPERIMENT.before-JOB.

    Args:
        project: The project that the job was submitted from.
        name: The job's name.
        shards: Whether to download the datasets' shards too. If not, the local ones are removed.
    """
    storage, key = require_storage(), job_key(name, "outputs")
    if not (outputs := storage.get_json(key)):
        raise MmflowError(
            f"{storage.root} holds no results of a job {name}. Check the name and MMFLOW_STORAGE, "
            "and that the job has succeeded."
        )
    check_format(storage.root / key, outputs.get("format"), FORMAT)
    protect_other_files(project)
    cache, skipped_hashes = dvc_cache(), set(() if shards else outputs["shards"])
    files = {path: blob for path, blob in outputs["files"].items() if blob[0] not in skipped_hashes}
    cached = [path for path in files if path.startswith(_DVC_CACHE)]
    side_by_side(
        lambda path: storage.get_blob(files[path], inside(cache, path.removeprefix(_DVC_CACHE))),
        cached,
    )
    earlier = _copy_results(project, name)
    # dvc.lock comes last, so that it never vouches for files that have not arrived.
    metrics = [path for path in files if path.startswith("metrics/")]
    for path in *metrics, "dvc.lock":
        with replacing(inside(project.root, path)) as scratch:
            storage.get_blob(files[path], scratch)
    if not shards:
        for dataset in project.names("datasets"):
            remove(project.shards / dataset)
    prepare = ["prepare"] if shards else []
    stages = ["generate", *prepare, "train", "report"]
    run_dvc("checkout", "--force", "--allow-missing", *stages)
    for folder, copy in earlier.items():
        if folder.exists() and digest_path(folder) == digest_path(copy):
            remove(copy)
        else:
            console.print(f"The earlier {folder.name} results are kept in results/{copy.name}.")
    code_hashes = set(map(digest_file, code_files(project)))
    for folder in project.results.glob("[!.]*/*/code"):
        if code_hashes.issuperset(
            digest_file(file) for file in folder.rglob("*") if file.is_file()
        ):
            trust_code_in(folder.parent)
    console.print(f"Fetched the results of {name}.")
    report(project)


def _copy_results(project: Project, job: str) -> dict[Path, Path]:
    """Keep each experiment's results beside the folder that the job's will replace."""
    copies = {}
    for folder in (project.results / name for name in project.names("experiments")):
        if folder.is_dir():
            stem = f"{folder.name}.before-{job}"
            names = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
            copy = next(path for path in map(folder.with_name, names) if not path.exists())
            copies[folder] = shutil.copytree(folder, copy, symlinks=True)
    return copies
