import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile

from mmflow.data.shards import LISTED_COLUMNS, Dataset

CHECKOUT = Path(__file__).parents[1]
TINY_CTC = {
    "model": "conv_ctc",
    "units": "word",
    "width": 48,
    "blocks": 2,
    "channels": 8,
    "stride": 8,
    "kernel": 5,
    "train": {"epochs": 3, "batch_size": 8},
}


def with_train(model, **settings):
    return model | {"train": model.get("train", {}) | settings}


def make_project(folder, params):
    text = params if isinstance(params, str) else json.dumps(params, indent=2, ensure_ascii=False)
    (folder / "params.yaml").write_text(text)
    return folder


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | {name: str(value) for name, value in extra.items()}


def run(folder, *command, fails=False, **variables):
    """Runs a command as a user would. Returns its standard output and error together."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=folder,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def write_noise(path, seconds=0.3, rate=16_000, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, int(seconds * rate)), rate)
    return path


def folder_bytes(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def listed_dataset(size, **columns):
    """A dataset with no features."""
    names = [f"{row:032x}" for row in range(size)]
    columns = {"id": names, "content": names} | columns
    arrays = {c: pa.array(columns.get(c, [None] * size), pa.large_string()) for c in LISTED_COLUMNS}
    return Dataset([pa.record_batch(arrays)], {})


def mlflow_runs(folder, experiment):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
