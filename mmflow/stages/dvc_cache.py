"""DVC's own cache, which holds hard links to the shards."""

import subprocess
from pathlib import Path

from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import has_size, read_json


def run_dvc(*arguments: str) -> str:
    done = subprocess.run(["dvc", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise MmflowError(f"`dvc {' '.join(arguments)}` failed:\n{done.stderr.strip()}")
    return done.stdout


def dvc_cache() -> Path:
    return Path(run_dvc("cache", "dir").strip())


def drop_cut_off_shards(project: Project) -> None:
    """DVC trusts its read-only link to such a shard, and would put it back over a rebuilt one."""
    for manifest in project.shards.glob("*/manifest.json"):
        try:
            shards = read_json(manifest)["shards"]
        except MmflowError:
            sizes = {manifest: -1}
        else:
            sizes = {manifest.parent / shard["file"]: shard["bytes"] for shard in shards}
        for file, size in sizes.items():
            if file.exists() and not has_size(file, size):
                console.print(f"{file} is cut off, and will be made again.")
                for cached in filter(file.samefile, dvc_cache().glob("files/*/*/*")):
                    cached.unlink()
                file.unlink()
