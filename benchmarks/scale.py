"""Throughput with one and two workers, and the driver's cost at 100,000 and 1,000,000 examples.

Each worker has a core, and Ray's own processes share those cores. A steady rate comes from the
times at which results were written, from the second to the last, which leaves out start-up.
"""

import json
import os
import sys
import wave
from pathlib import Path

from measure import Measured, make_project, measure, record, scratch_folder
from speech_data import repeat_corpus

HOURS = 40
FITS = 12
SIZES = (100_000, 1_000_000)
PLAN = (
    "from mmflow.config import experiments, project; from mmflow.experiment import schedule;"
    "s = schedule.Schedule(experiments.parse_experiment(project.Project(), 'e'));"
    "[s.finals(model) for model in s.plan.models]"
)


def on_cores(count: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))]


def steady(work: dict[Path, float]) -> float:
    """Work a second, from each result's file and the work that it stands for."""
    done = sorted((file.stat().st_mtime, amount) for file, amount in work.items())
    return sum(amount for _, amount in done[2:]) / (done[-1][0] - done[1][0])


def extraction(scratch: Path) -> list[tuple[float, Measured]]:
    seconds, rows = repeat_corpus(corpus := scratch / "corpus", HOURS), []
    for workers in 1, 2:
        dataset = {"corpus": "librispeech", "path": str(corpus), "workers": workers}
        folder = make_project(scratch / f"extract{workers}", datasets={"d": dataset})
        whole = measure(folder, *on_cores(workers), "mmflow", "prepare", "d")
        records = folder.glob(".mmflow/cache/shards/*/*.json")
        sizes = {f: sum(s["bytes"] for s in json.loads(f.read_text())["shards"]) for f in records}
        rows.append((steady(sizes) / sum(sizes.values()) * seconds, whole))
    return rows


def folds(scratch: Path) -> list[tuple[float, Measured]]:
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
        folder = make_project(scratch / f"folds{workers}", **params)
        measure(folder, "mmflow", "generate")
        measure(folder, "mmflow", "prepare", "d")
        whole = measure(folder, *on_cores(workers), "mmflow", "train", "e")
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


def growth(scratch: Path, size: int) -> None:
    write_tiny_corpus(corpus := scratch / f"tiny{size}", size)
    experiment = {"dataset": "d", "task": "speech", "split": {"method": "kfold"}}
    params = {
        "datasets": {"d": {"corpus": "manifest", "path": str(corpus / "list.csv")}},
        "experiments": {"e": experiment | {"models": {"conv_ctc": {}}}},
    }
    folder = make_project(scratch / f"growth{size}", **params)
    steps = {
        "Listing and hashing (`fingerprint`)": ["mmflow", "fingerprint"],
        "Listing again": ["mmflow", "fingerprint"],
        "Listing, planning chunks and extracting (`prepare`)": ["mmflow", "prepare", "d"],
        "Opening the shards and planning five folds": [sys.executable, "-c", PLAN],
    }
    for name, command in steps.items():
        record(name, "CLI", f"{size:,} files", measure(folder, *command))


if __name__ == "__main__":
    for name, given, benchmark in [
        ("Audio to shards, two workers", f"{HOURS} h", extraction),
        ("Folds, two workers", f"{FITS} folds", folds),
    ]:
        with scratch_folder() as folder:
            (one, slow), (two, fast) = benchmark(folder)
        record(name, "CLI", given, fast, {"one worker": slow.seconds}, f"steady: {two / one:.1f}x")
    for size in SIZES:
        with scratch_folder() as folder:
            growth(folder, size)
