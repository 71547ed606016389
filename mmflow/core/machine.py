"""What this machine offers."""

import functools
import gc
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def core_count() -> int:
    """The cores that this process may use, which a container or `taskset` may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(0)), _cpu_quota()))
    return os.cpu_count() or 1


@functools.cache
def _cpu_quota() -> float:
    """How many cores' worth of time the container allows, by either version of cgroups."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError):
            quota, period = " ".join((_CGROUP / file).read_text() for file in files).split()
            if quota.isdecimal():  # without a limit it is "max" or -1
                return int(quota) / int(period)
    return math.inf


def library_versions(names: Iterable[str]) -> dict[str, str]:
    """The version of each of these libraries that is installed."""
    import importlib.metadata

    versions = {}
    for name in sorted(names):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mmflow"


def expanded(path: str | os.PathLike[str]) -> Path:
    """With ~ as the home folder. Unlike `Path.expanduser`, it leaves a slip like ~data alone."""
    return Path(os.path.expanduser(path))


def thread_count() -> int:
    """For a fit's arithmetic: the cores, or fewer if OMP_NUM_THREADS says so."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(core_count(), (limit.isdecimal() and int(limit)) or core_count())


def collect_garbage_lazily() -> None:
    """Importing torch makes a million objects, and looking over them would take a third longer."""
    gc.set_threshold(2_000, 500, 10)
