"""Runs the benchmarks, each part in a process of its own, and prints one table.

python benchmarks/run.py [PART...]
"""

import json
import subprocess
import sys
from pathlib import Path

PARTS = [
    *("commands", "readers", "features", "steps", "metrics", "speech_data", "tables"),
    *("classify", "study", "warping", "questions", "decoding", "whisper"),
    *("time_to_wer", "scale"),
]
HEADER = [
    *("Feature", "Interface", "Small input", "Time", "Ratio", "Large input", "Time", "Ratio"),
    *("Fastest peer", "Peak MB", "Note"),
]


def duration(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.3g} s"


def cells(case: dict | None) -> list[str]:
    if not case:
        return ["", "", ""]
    ratio = min(case["peers"].values(), default=0) / case["seconds"]
    shown = f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.1f}x" if ratio >= 0.1 else f"{ratio:.2f}x"
    return [case["input"], duration(case["seconds"]), shown if ratio else ""]


def table(cases: list[dict]) -> str:
    """A feature's first case is its small one. A ratio above 1 is in mmflow's favour."""
    features: dict[tuple[str, str], list[dict]] = {}
    for case in cases:
        features.setdefault((case["feature"], case["interface"]), []).append(case)
    rows = [HEADER, ["---"] * len(HEADER)]
    for names, feature_cases in features.items():
        small, large = (
            feature_cases
            if len(feature_cases) == 2
            else (None, *feature_cases)
            if feature_cases[0]["large"]
            else (*feature_cases, None)
        )
        peers = (min(case["peers"], key=case["peers"].get, default="") for case in feature_cases)
        notes = (case["note"] for case in feature_cases)
        peer, note = ("; ".join(filter(None, dict.fromkeys(texts))) for texts in (peers, notes))
        memory = f"{max(case['peak_mb'] for case in feature_cases):,.0f}"
        rows.append([*names, *cells(small), *cells(large), peer, memory, note])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
    cases, failed = [], []
    for part in sys.argv[1:] or PARTS:
        print(f"Running {part}", file=sys.stderr)
        command = [sys.executable, Path(__file__).with_name(f"{part}.py")]
        done = subprocess.run(command, capture_output=True, text=True)
        print(done.stderr[-3_000:] * bool(done.returncode), end="", file=sys.stderr)
        cases += [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"f')]
        failed += [part] * bool(done.returncode)
    print(table(cases))
    sys.exit(f"These parts failed: {', '.join(failed)}." if failed else 0)
