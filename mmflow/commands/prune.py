"""Free the disk that cached work takes once params.yaml no longer leads to it."""

from pathlib import Path

from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.code import user_file
from mmflow.core.console import console
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, remove
from mmflow.data.shards import Dataset
from mmflow.experiment.reuse import with_trained_models
from mmflow.experiment.schedule import Schedule


def prune(project: Project) -> None:
    """Refuses while a dataset is unprepared, since what it needs is not yet known."""
    manifests = [Dataset.open(project.shards / name).manifest for name in project.names("datasets")]
    used = {shard["hash"] for manifest in manifests for shard in manifest["shards"]}
    kept: set[Path] = set()
    for record in project.cache.glob("shards/*/*.json"):
        shards = read_json(record)["shards"]
        if all(shard["hash"] in used for shard in shards):
            kept |= {record, *(record.with_name(shard["file"]) for shard in shards)}
    for name in project.names("experiments"):
        plan = parse_experiment(project, name)
        if absent := [start for start in plan.starts if not start.folder.exists()]:
            raise MmflowError(
                f"{name} starts from {absent[0].experiment}, so its fits cannot be told until it "
                f"has run here. Run `mmflow train {name}` first."
            )
        schedule = Schedule(plan)
        kept |= {
            project.further / dataset_name
            for dataset_name in schedule.plan.settings.further_datasets
        }
        kept |= {schedule.plan.shards, schedule.states}
        kept |= {file.parent for copy in schedule.snapshots.values() if (file := user_file(copy))}
        for model in schedule.plan.models:
            fits = schedule.trials(model) + schedule.finals(model) + schedule.refits(model)
            kept |= {fit.folder for fit in fits}
            unfinished = with_trained_models([fit for fit in fits if not fit.finished])
            kept |= {folder for fit in unfinished if (folder := fit.trained or fit.continued)}
    kept |= {project.cache / "rows" / f"{shard}.npy" for shard in used}
    unused = {
        *project.cache.glob("rows/*"),
        *project.cache.glob("code/*"),
        *project.cache.glob("shards/*/*"),
        *project.cache.glob("fits/*"),
        *project.cache.glob("states/*"),
        *project.further.glob("*"),
        *project.combined.glob("*"),
    } - kept
    size = sum(f.stat().st_size for path in unused for f in (path, *path.rglob("*")) if f.is_file())
    for path in unused:
        remove(path)
    console.print(f"Removed {size / 1e6:.1f} MB from the cache. `dvc gc -w` prunes DVC's own.")
