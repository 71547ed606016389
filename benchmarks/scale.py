"""Throughput with one and two workers, and the driver's cost at 100,000 and 1,000,000 examples.

Each worker has a core, and Ray's own processes share those cores. A steady rate comes from the
times at which results were written, from the second to the last, which leaves out start-up.
"""

import json
import os
import sys
import tempfile
import wave
from pathlib import Path

from measure import measure
from speech_data import repeat_corpus

HOURS = 40
FITS = 12
SIZES = (100_000, 1_000_000)
PLAN = (
    "from mmflow.config import experiments, project, schedule;"
    "s = schedule.Schedule(experiments.parse_experiment(project.Project(), 'e'));"
    "[s.finals(model) for model in s.plan.models]"
)


def project(folder: Path, params: dict) -> Path:
    folder.mkdir()
    (folder / "params.yaml").write_text(json.dumps(params))
    return folder


def on_cores(count: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))]


def steady(work: dict[Path, float]) -> float:
    """Work a second, from each result's file and the work that it stands for."""
    done = sorted((file.stat().st_mtime, amount) for file, amount in work.items())
    return sum(amount for _, amount in done[2:]) / (done[-1][0] - done[1][0])


def extraction(scratch: Path) -> list[tuple[float, float]]:
    seconds, rows = repeat_corpus(corpus := scratch / "corpus", HOURS), []
    for workers in 1, 2:
        dataset = {"corpus": "librispeech", "path": str(corpus), "workers": workers}
        folder = project(scratch / f"extract{workers}", {"datasets": {"d": dataset}})
        whole = measure(folder, *on_cores(workers), "mmflow", "prepare", "d").seconds
        records = folder.glob(".mmflow/cache/shards/*/*.json")
        sizes = {f: sum(s["bytes"] for s in json.loads(f.read_text())["shards"]) for f in records}
        rows.append((steady(sizes) / sum(sizes.values()) * seconds, whole))
    return rows


def folds(scratch: Path) -> list[tuple[float, float]]:
    model = {"model": "conv_ctc", "width": 96, "blocks": 3, "stride": 4, "train": {"epochs": 6}}
    split = {"method": "kfold", "folds": FITS}
    params = {
        "generate": {"speech": {"speakers": FITS}},
        "datasets": {"d": {"corpus": "sphinx", "path": "data/generated/speech"}},
        "experiments": {
            "e": {"dataset": "d", "task": "speech", "split": split, "models": {"ctc": model}}
        },
    }
    rows = []
    for workers in 1, 2:
        folder = project(scratch / f"folds{workers}", params)
        measure(folder, "mmflow", "generate")
        measure(folder, "mmflow", "prepare", "d")
        whole = measure(folder, *on_cores(workers), "mmflow", "train", "e").seconds
        curves = folder.glob(".mmflow/cache/fits/*/curve.jsonl")
        rows.append((60 * steady({curve.with_name("fit.json"): 1 for curve in curves}), whole))
    return rows


def write_tiny_corpus(folder: Path, size: int) -> None:
    """A distinct 20 ms recording for each example, so that only their number counts."""
    folder.mkdir()
    with (folder / "list.csv").open("w") as table:
        table.write("audio,text,speaker\n")
        for number in range(size):
            (speaker := folder / str(number // 500)).mkdir(exist_ok=True)
            with wave.open(str(speaker / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes(number.to_bytes(4, "little") * 160)
            table.write(f"{speaker.name}/{number}.wav,word {number},{speaker.name}\n")


def growth(scratch: Path, size: int) -> dict[str, str]:
    write_tiny_corpus(corpus := scratch / f"tiny{size}", size)
    experiment = {"dataset": "d", "task": "speech", "split": {"method": "kfold"}}
    params = {
        "datasets": {"d": {"corpus": "manifest", "path": str(corpus / "list.csv")}},
        "experiments": {"e": experiment | {"models": {"conv_ctc": {}}}},
    }
    folder = project(scratch / f"growth{size}", params)
    steps = {
        "Listing and hashing (`fingerprint`)": ["mmflow", "fingerprint"],
        "Listing again": ["mmflow", "fingerprint"],
        "Listing, planning chunks and extracting (`prepare`)": ["mmflow", "prepare", "d"],
        "Opening the shards and planning five folds": [sys.executable, "-c", PLAN],
    }
    runs = {name: measure(folder, *command) for name, command in steps.items()}
    return {
        name: f"{run.seconds:.1f} s | {run.own_seconds:.1f} s | {run.peak_mb:,.0f} MB"
        for name, run in runs.items()
    }


def print_throughput(scratch: Path) -> None:
    print("| | Steady, 1 worker | 2 workers | Ratio | Whole command, 1 | 2 |\n" + "|---" * 6 + "|")
    for name, benchmark in ("Audio, times real time", extraction), ("Folds a minute", folds):
        (one, slow), (two, fast) = benchmark(scratch)
        rates = f"{one:,.1f} | {two:,.1f} | {two / one:.2f}x"
        print(f"| {name} | {rates} | {slow:.1f} s | {fast:.1f} s |", flush=True)


def print_growth(scratch: Path) -> None:
    small, large = (growth(scratch, size) for size in SIZES)
    print(f"\n| | {SIZES[0]:,} | Processor | Memory | {SIZES[1]:,} | Processor | Memory |")
    print("|---" * 7 + "|")
    for name in small:
        print(f"| {name} | {small[name]} | {large[name]} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or ["throughput", "growth"]:
            {"throughput": print_throughput, "growth": print_growth}[part](Path(folder))
