"""What this machine offers."""

import gc
import os
from pathlib import Path


def core_count() -> int:
    """The cores that this process may use, which a scheduler or `taskset` may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
