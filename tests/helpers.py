import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile

from mmflow.data.example import Example
from mmflow.data.features import parse_features
from mmflow.data.shards import LISTED_COLUMNS, Dataset, shard_schema, to_batch
from mmflow.evaluation.measurement import scores_of
from mmflow.evaluation.splits import SplitSettings, Splitter

CHECKOUT = Path(__file__).parents[1]
USERS_CACHE = os.environ.get(
    "XDG_CACHE_HOME", Path.home() / ".cache"
)  # before the tests replace it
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
        timeout=1500,  # the traced demo takes half of this on two slow cores
    )
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def wait_until(condition, seconds=480):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def write_noise(path, seconds=0.3, rate=16_000, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, int(seconds * rate)), rate)
    return path


def write_table(path, rows, **options):
    """From a dict for each row."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def folder_bytes(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def listed_dataset(size, **columns):
    """A dataset with no features."""
    names = [f"{row:032x}" for row in range(size)]
    columns = {"id": names, "content": names} | columns
    arrays = {
        c: pa.array(columns.get(c, [None] * size), kind) for c, kind in LISTED_COLUMNS.items()
    }
    return Dataset([pa.record_batch(arrays)], {})


def memory_dataset(blocks, **columns):
    """A dataset with the given features, from columns such as `series`, `text` and `label`."""
    features, records = parse_features(blocks, "test"), []
    for row in zip(*columns.values(), strict=True):
        record = dict(zip(columns, row, strict=True))
        example = Example(
            "", {"series": record.get("series")}, record.get("text"), tags=record.get("tags")
        )
        for feature in features.values():
            record |= feature.extract(example)
        records.append(record)
    settings = {modality: feature.model_dump() for modality, feature in features.items()}
    return Dataset([to_batch(records, shard_schema(features))], {"features": settings})


def reviews_project(folder, models, rows=40, **experiment):
    """A project that classifies short texts, and trains in a moment."""
    lines = (f"{('dull', 'fine')[n % 2]} film {n},{'ab'[n % 2]}\n" for n in range(rows))
    (folder / "reviews.csv").write_text("text,label\n" + "".join(lines))
    dataset = {"corpus": "manifest", "path": "reviews.csv", "features": {"text": {}}}
    experiment |= {"dataset": "d", "task": "classify", "models": models}
    return make_project(folder, {"datasets": {"d": dataset}, "experiments": {"e": experiment}})


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def first_fold(data):
    splitter = Splitter(data, SplitSettings())
    return splitter.with_validation(splitter.folds[0])


def scores_for(task, data, predictions, rows=None):
    """Every score of these predictions, which are for all rows unless some are given."""
    records = task.records(data, np.arange(len(data)) if rows is None else rows, predictions)
    return scores_of(task.measure(data, records))


def mlflow_runs(folder, experiment):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def fit_labels(opened, name="e"):
    """Trains and scores an experiment here, without Ray or MLflow. Returns its summary."""
    from mmflow.config.experiments import parse_experiment
    from mmflow.experiment.results import write_results
    from mmflow.experiment.reuse import with_trained_models
    from mmflow.experiment.schedule import Schedule
    from mmflow.experiment.scoring import describe_models
    from mmflow.stages.prepare import prepare
    from mmflow.training.fit import run_fits

    plan = parse_experiment(opened, name)
    prepare(opened, plan.settings.dataset)
    schedule = Schedule(plan)
    for model in plan.models:
        if fits := [fit for fit in schedule.finals(model) if not fit.finished]:
            run_fits(with_trained_models(fits), 1)
    return write_results(opened, schedule, describe_models(schedule))


def onnx_session(predictor, file):
    """Exports a model. Returns the file's session, and its metadata."""
    import onnxruntime

    predictor.export(file)
    session = onnxruntime.InferenceSession(file)
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(value) for key, value in metadata.items()}
