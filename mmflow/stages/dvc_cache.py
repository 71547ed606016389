"""DVC's own cache, which holds hard links to the stages' outputs."""

import hashlib
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import ruamel.yaml

from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json
from mmflow.core.integrity import damaged_files
from mmflow.core.ledger import read_ledger
from mmflow.data.shards import shard_hashes


def run_dvc(*arguments: str) -> str:
    """Run a DVC command and return its standard output. A failure raises `MmflowError`."""
    result = subprocess.run(["dvc", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise MmflowError(f"`dvc {' '.join(arguments)}` failed:\n{result.stderr.strip()}")
    return result.stdout


def dvc_cache() -> Path:
    """Return the cache folder of the DVC project in the working folder."""
    return Path(run_dvc("cache", "dir").strip())


def drop_damaged_outputs(project: Project) -> None:
    """Keep DVC from restoring a damaged file, as it trusts the read-only files in its cache."""
    suspects = []
    for name in project.names("datasets"):
        damaged = damaged_shards(project, name)
        for file in filter(Path.exists, damaged):
            console.print(f"{file} is damaged, and will be made again.")
            file.unlink()
        if damaged:
            suspects.append(project.shards / name)
    folders = [project.generated / name for name in project.names("generate")]
    for folder in folders + [project.results / name for name in project.names("experiments")]:
        ledger = read_ledger(folder) or {}
        if not folder.exists() or damaged_files(folder, ledger, project.verified):
            suspects.append(folder)
    if listings := _locked_folders(project, suspects):
        _drop_damaged_objects(dvc_cache() / "files" / "md5", listings)


def damaged_shards(project: Project, name: str) -> list[Path]:
    """Return a dataset's absent or damaged files, or just its manifest if that is one."""
    folder = project.shards / name
    try:
        hashes = shard_hashes(read_json(folder / "manifest.json"))
    except (MmflowError, FileNotFoundError):
        return [folder / "manifest.json"]
    return damaged_files(folder, hashes, project.verified)


def locked_stages(project: Project) -> dict[str, Any]:
    """Return what dvc.lock says of each stage's last run."""
    if not (lock := project.root / "dvc.lock").exists():
        return {}
    return ruamel.yaml.YAML(typ="safe", pure=True).load(lock).get("stages", {})


def _locked_folders(project: Project, folders: list[Path]) -> list[str]:
    """Return the hashes, from dvc.lock, under which DVC caches these folders' file lists."""
    stages = locked_stages(project) if folders else {}
    outputs = (output for stage in stages.values() for output in stage.get("outs", []))
    return [output["md5"] for output in outputs if project.root / output["path"] in folders]


def _drop_damaged_objects(objects: Path, listings: list[str]) -> None:
    """Delete each cached file of these listings whose content no longer matches its MD5."""

    def place(md5: str) -> Path:
        return objects / md5[:2] / md5[2:]

    for listing in filter(Path.exists, map(place, listings)):
        for entry in read_json(listing):
            if (file := place(entry["md5"])).exists():
                with file.open("rb") as stream:
                    actual = hashlib.file_digest(
                        stream, partial(hashlib.md5, usedforsecurity=False)
                    )
                if actual.hexdigest() != entry["md5"]:
                    file.unlink()
