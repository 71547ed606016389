"""Timing commands and calls, with their peak memory, and recording that for run.py's table."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[1]
CORES = len(os.sched_getaffinity(0))


@dataclass
class Measured:
    seconds: float
    peak_mb: float
    output: object  # a command's text, or what a call returned
    own_seconds: float = 0  # of processor time, outside the kernel, which leaves out the disk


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
                process.wait(min(0.25, (time.perf_counter() - start) / 20))
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{command} failed:\n{output}")
    return Measured(seconds, peak / 1e6, output, os.times().children_user - used)


def timed(call: Callable[[], object], once: bool = False) -> Measured:
    """The quickest of at least two calls, after one that warms up. Memory is how far it rises."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, times = _peak_mb(), []
    while not times or (not once and (len(times) < 3 or sum(times[1:]) < 0.3)):
        start = time.perf_counter()
        output = call()
        times.append(time.perf_counter() - start)
    return Measured(min(times[not once :]), max(0, _peak_mb() - before), output)


def each(work: Callable, inputs: Sequence) -> Measured:
    """All inputs, after one that warms up. What takes over two seconds is timed only once."""
    work(inputs[0])
    first = timed(lambda: list(map(work, inputs)), once=True)
    return first if first.seconds > 2 else timed(lambda: list(map(work, inputs)))


def _peak_mb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def record(
    feature: str,
    interface: str,
    given: str,
    ours: Measured,
    peers: dict[str, float] | None = None,
    note: str = "",
    large: bool = True,
) -> None:
    """`peers` holds their seconds. Record a small input first; `large` places one that is alone."""
    case = {"feature": feature, "interface": interface, "input": given, "seconds": ours.seconds}
    case |= {"peak_mb": ours.peak_mb, "peers": peers or {}, "note": note, "large": large}
    print(json.dumps(case), flush=True)


def race(feature: str, given: str, ours: Callable, peers: dict[str, Callable]) -> None:
    """In Python, without imports on either side."""
    seconds = {name: timed(peer).seconds for name, peer in peers.items()}
    record(feature, "Python", given, timed(ours), seconds)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Also the working folder."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield Path(folder)


def make_project(folder: Path, **params: dict) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "params.yaml").write_text(json.dumps(params, default=str))
    return folder
