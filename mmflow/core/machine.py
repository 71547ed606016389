"""What this machine offers."""

import os


def core_count() -> int:
    """The cores that this process may use, which a scheduler or `taskset` may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
