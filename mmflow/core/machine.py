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
    """Return how many cores this process may use, within a container's or `taskset`'s limit."""
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(0)), _cpu_quota()))
    return os.cpu_count() or 1


@functools.cache
def _cpu_quota() -> float:
    """Return how many cores' worth of time the container allows, under cgroups v1 or v2."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError):
            quota, period = " ".join((_CGROUP / file).read_text() for file in files).split()
            if quota.isdecimal():  # without a limit it is "max" or -1
                return int(quota) / int(period)
    return math.inf


def library_versions(names: Iterable[str]) -> dict[str, str]:
    """Return the version of each of these libraries, leaving out those not installed."""
    import importlib.metadata

    versions = {}
    for name in sorted(names):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def user_cache() -> Path:
    """Return the user's cache folder for mmflow, which is ~/.cache/mmflow by default."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mmflow"


def expanded(path: str | os.PathLike[str]) -> Path:
    """Expand ~ to the home folder. Unlike `Path.expanduser`, leave a typo like ~data alone."""
    return Path(os.path.expanduser(path))


def thread_count() -> int:
    """Return how many threads a fit may use: one for each core, at most OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit) > 0:
        return min(core_count(), int(limit))
    return core_count()


def collect_garbage_lazily() -> None:
    """Make the garbage collector run less often, which speeds up imports.

    Importing torch makes a million objects, and scanning them would make it take a third longer.
    """
    gc.set_threshold(2_000, 500, 10)
