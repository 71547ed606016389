"""Pretrained audio features and the tuning of a text encoder, as whole commands beside their peers.

python study.py [audio] [folds] [autogluon]

AutoGluon cannot share an environment with mmflow. Name its interpreter in AUTOGLUON_PYTHON.
"""

import csv
import json
import os
import sys
from pathlib import Path

from measure import corpora, make_project, measure, record, scratch_folder

from mmflow.commands.study.params import TUNED_LAYERS, TUNING
from mmflow.core.files import read_json

HERE = Path(__file__).parent.absolute()
WHISPER = "openai/whisper-base"
TEXT_ENCODER = os.environ.get("TEXT_ENCODER", "sentence-transformers/all-MiniLM-L12-v2")
CLIPS = 300
TOP_LAYERS = 2  # of the five folds


def audio(folder: Path) -> None:
    with (corpora() / "ravdess/manifest.csv").open() as table:
        files = [corpora() / "ravdess" / row["audio"] for row in csv.DictReader(table)][:CLIPS]
    (folder / "list.csv").write_text("\n".join(["audio", *map(str, files)]))
    features = {"audio": {"kind": "pretrained", "name": WHISPER}}
    dataset = {"corpus": "manifest", "path": "list.csv", "features": features}
    ours = measure(make_project(folder, datasets={"d": dataset}), "mmflow", "prepare", "d")
    peer = measure(folder, sys.executable, HERE / "transformers_peer.py", "list.csv", WHISPER)
    peers = {"a transformers loop": peer.seconds}
    record("Whisper's features", "CLI", f"{CLIPS} RAVDESS clips", ours, peers)


def tune(folder: Path, layers: int, split: dict) -> tuple:
    """mmflow's two commands as one measurement, and the test's mean absolute error."""
    dataset = {"corpus": "manifest", "path": corpora() / "mosi/label.csv", "features": {"text": {}}}
    dataset["columns"] = {"target": "label", "group": "video_id"}
    encoder = {"kind": "huggingface", "name": TEXT_ENCODER, "tune": layers}
    models = {"mlp": {"encoders": {"text": encoder}, "loss": "absolute", "train": TUNING}}
    experiment = {"dataset": "d", "task": "regress", "split": split, "models": models}
    make_project(folder, datasets={"d": dataset}, experiments={"e": experiment})
    ours = measure(folder, "sh", "-c", "mmflow prepare d && mmflow train e")
    return ours, read_json(folder / "metrics/e.json")["mlp"]["mae"]


def folds(folder: Path) -> None:
    ours, error = tune(folder, TOP_LAYERS, {"method": "kfold", "folds": 5})
    arguments = [corpora() / "mosi/label.csv", "results/e/splits.jsonl", TEXT_ENCODER, TOP_LAYERS]
    peer = measure(folder, sys.executable, HERE / "trainer_peer.py", *arguments, json.dumps(TUNING))
    note = f"MAE {error:.3f} against {float(peer.output.split()[-1]):.3f}"
    peers = {"the Hugging Face Trainer": peer.seconds}
    record("Five folds of top-layer tuning", "CLI", "MOSI", ours, peers, note)


def autogluon(folder: Path) -> None:
    if not (python := os.environ.get("AUTOGLUON_PYTHON")):
        return print("AUTOGLUON_PYTHON is not set, so AutoGluon is left out.", file=sys.stderr)
    ours, error = tune(folder, TUNED_LAYERS, {"method": "given"})
    table = corpora() / "mosi/label.csv"
    peer = measure(folder, python, HERE / "autogluon_peer.py", table, TEXT_ENCODER)
    note = f"MAE {error:.3f} against {float(peer.output.split()[-1]):.3f}"
    record("A text regressor", "CLI", "MOSI", ours, {"AutoGluon": peer.seconds}, note)


if __name__ == "__main__":
    for part in audio, folds, autogluon:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            with scratch_folder() as scratch:
                part(scratch)
