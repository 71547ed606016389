"""Timing a command, with the peak memory of all its processes."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[1]
PEERS = CHECKOUT / ".venv-peers" / "bin" / "python"
CORES = len(os.sched_getaffinity(0))


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    output: str
    own_seconds: float  # of processor time, outside the kernel, which leaves out the disk


def corpora() -> Path:
    if not (folder := os.environ.get("MMFLOW_CORPORA")):
        sys.exit("Set MMFLOW_CORPORA to the folder that holds the corpora.")
    return Path(folder).absolute()


def measure(folder: Path, *command: object) -> Measured:
    """Memory is what is resident and not backed by a file, summed over the process tree."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    os.sync()  # or this command would pay for writing out the last one's files
    with tempfile.TemporaryFile("w+") as log:
        start, peak, used = time.perf_counter(), 0, os.times().children_user
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=log
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [p.memory_info() for p in (process, *process.children(recursive=True))]
                peak = max(peak, sum(memory.rss - memory.shared for memory in tree))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{command} failed:\n{output}")
    return Measured(seconds, peak / 1e6, output, os.times().children_user - used)
