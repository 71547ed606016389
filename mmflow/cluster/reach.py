"""Asking each node, before any work, whether it can reach what the work needs."""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from mmflow.cluster.capacity import living_nodes
from mmflow.cluster.session import cluster_address
from mmflow.core.buckets import BucketPath
from mmflow.core.errors import MmflowError
from mmflow.core.machine import library_versions
from mmflow.core.storage import Storage

_ANSWER_SECONDS = 180


def check_reach(
    storage: Storage | None, cache: Path, paths: Iterable[Path], libraries: Iterable[str] = ()
) -> None:
    """Raise `MmflowError` if a node lacks what the work needs. Call it in a `ray_session`.

    Args:
        storage: The shared storage, which every node must be able to read and write.
        cache: The project's cache, which the nodes must share if there is no `storage`.
        paths: Files and folders that every node must see.
        libraries: Packages that must have the driver's version on every node.
    """
    if not (storage or cluster_address()):
        return
    shared, folder = storage or Storage(cache), f"probes/{uuid.uuid4().hex}"
    probe_args = (shared, bool(storage), folder, sorted(set(paths), key=str), _versions(libraries))
    shared.put_json(True, f"{folder}/driver")
    try:
        if cluster_address() and (faults := _ask_each_node(*probe_args)):
            raise MmflowError("\n".join(sorted(faults)))
    finally:
        shared.delete(folder)


def _ask_each_node(*probe_args: object) -> list[str]:
    """Run `_probe` on every node that has cores, and return the problems that it finds."""
    import ray

    probe = ray.remote(num_cpus=0)(_probe)
    asked = {
        probe.options(label_selector={"ray.io/node-id": node.id}).remote(*probe_args): node
        for node in living_nodes()
        if node.cores
    }
    answered = asked and ray.wait([*asked], num_returns=len(asked), timeout=_ANSWER_SECONDS)[0]
    faults, living = [], living_nodes()  # one that has died meanwhile will get no work
    for answer, node in asked.items():
        try:
            node_faults = (
                ray.get(answer) if answer in answered else ["does not answer. Restart it."]
            )
        except ray.exceptions.RayError as error:
            node_faults = [f"cannot run mmflow. Install it there.\n{error}"]
        faults += [f"Node {node.name} {fault}" for fault in node_faults if node in living]
    return faults


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return each library's version without its build suffix, such as +cpu."""
    return {
        name: version.partition("+")[0] for name, version in library_versions(libraries).items()
    }


def _probe(
    shared: Storage, is_storage: bool, folder: str, paths: list[Path], versions: Mapping[str, str]
) -> list[str]:
    """Check the storage, the paths and the versions on this node, and return the problems."""
    faults = []
    try:
        if shared.get_json(f"{folder}/driver"):
            shared.put_json(True, f"{folder}/{uuid.uuid4().hex}")
        else:
            fix = "Mount it there, or set MMFLOW_STORAGE to a folder or bucket that all nodes reach"
            what = "the storage" if is_storage else "the project's cache"
            faults.append(f"does not see {what}, {shared.root}. {fix}.")
    except MmflowError as error:
        faults.append(f"fails: {error}")
    for path in paths:
        try:
            path.stat()
        except OSError as error:
            fix = "Check its AWS keys" if isinstance(path, BucketPath) else "Mount it there"
            faults.append(f"cannot reach {path} ({error.strerror or error}). {fix}.")
    installed = _versions(versions)
    faults += [
        f"has {name} {installed.get(name, 'missing')}, and the driver has {version}. "
        "Install the same on both."
        for name, version in versions.items()
        if installed.get(name) != version
    ]
    return faults
