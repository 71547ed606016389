"""What this machine offers."""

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
