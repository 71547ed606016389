"""Fits, from shards to a folder each in the cache. They run the same in any process.

progress.json, curve.jsonl, checkpoint*.safetensors   while it trains
predictions.json, and perhaps model/, unlabelled.jsonl   at the end
fit.json                                              last, to mark it finished
"""

import functools
import json
import platform
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import torch

from mmflow.core.code import digest_code, load_class, user_file
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, remove, write_json, write_jsonl, write_text
from mmflow.core.hashing import digest, digest_path
from mmflow.core.machine import library_versions
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.measurement import Measurement
from mmflow.evaluation.splits import Fold
from mmflow.training import building
from mmflow.training.checkpoint import SLOTS
from mmflow.training.model import Answer, Batched, Estimator, Predict, Prediction, Request, Run
from mmflow.training.model_dir import load_facts, load_weights, save_model
from mmflow.training.seen import content_hashes, load_seen, seen_hashes
from mmflow.training.sharing import predict_shared
from mmflow.training.task import Task
from mmflow.version import __version__

Role = Literal["trial", "first", "other", "refit"]

_PROGRESS_SECONDS = 0.5
_LIBRARIES = ("numba", "numpy", "scikit-learn", "scipy", "timm", "torch", "transformers")


@dataclass(frozen=True)
class Fit:
    """One model, trained on one fold with one seed and then tested.

    Attributes:
        folder: In the cache. Its name is a hash of all that training depends on, a hyphen, and a
            hash of all that the test depends on besides.
        shards: The dataset's folder.
        task: A reference to the task.
        metric: The experiment's `metric`.
        model: A reference to the model.
        settings: The model's settings.
        about: The start of its model.json.
        fold: Its rows.
        seed: Of every random draw.
        role: A `trial` of a search; the `first` final fit or an `other`; or the `refit` on all the
            data that follows cross-validation, which has no test.
        saves_model: Whether its folder gets a MODEL_DIR.
        is_stored: Whether that is the label's MODEL_DIR.
        dependencies: The MODEL_DIRs that it needs, by the key that names them in its settings.
        trained: The folder of a fit that differs only in its test. Its model is tested again.
        code: What `code_of_fit` gave when the folder was named.
        scorer: What `code_of_scores` gave then.
        files: The hash that each file in its settings had then.
        continues: The `training_key` of the fit that its `train.continue_from` names.
        states, earlier, continued: As for `Run`.
        task_options: The experiment's keys that belong to its task.
    """

    folder: Path
    shards: Path
    task: str
    metric: str | None
    model: str
    settings: Mapping[str, Any]
    about: Mapping[str, Any]
    fold: Fold
    seed: int
    role: Role
    saves_model: bool
    is_stored: bool = False
    dependencies: Mapping[str, Path] = field(default_factory=dict)
    trained: Path | None = None
    code: str | None = None
    scorer: str | None = None
    files: tuple[str, ...] = ()
    states: Path | None = None
    earlier: Sequence[Mapping[str, Any]] = ()
    continues: str | None = None
    continued: Path | None = None
    task_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        """Whether its folder is complete."""
        return (self.folder / "fit.json").exists()

    @property
    def training_key(self) -> str:
        """The first half of its folder's name."""
        return self.folder.name.partition("-")[0]

    @property
    def workers(self) -> int | None:
        """How many Ray Train workers it asks for, if any."""
        return None if self.trained else self.settings.get("train", {}).get("workers")

    @property
    def device(self) -> str:
        """Its setting `train.device`."""
        return self.settings.get("train", {}).get("device", "cpu")

    @property
    def gpu_share(self) -> float:
        """Its setting `train.gpu_share`."""
        return self.settings.get("train", {}).get("gpu_share", 1)

    def predictions(self) -> list[Prediction]:
        """What the task's test gave for each test row, once the fit has finished."""
        return read_json(self.folder / "predictions.json")


def code_of_fit(model: str, encoders: Sequence[str]) -> str:
    """Return a hash of the code that trains a model, given references to it and its encoders."""
    return digest_code(building.__name__, model, *encoders)


def code_of_scores(task: str, metric: str | None) -> str:
    """Return a hash of the code that gives an experiment's main score."""
    if metric and user_file(metric):
        return digest_code(task, metric)
    return digest(digest_code(task), metric)


def run_fits(fits: Sequence[Fit], threads: int, rank: int = 0, workers: int = 1) -> None:
    """Run fits of one model. With several workers, each calls this once they are connected.

    Args:
        fits: All have the same dataset, task and class of model.
        threads: How many PyTorch may use.
        rank: This worker's number.
        workers: How many workers share each fit.
    """
    torch.set_num_threads(threads)
    first = fits[0]
    kind = load_class(first.model, Estimator)
    _require_same_code(first, kind)
    data, task = Dataset.open(first.shards), load_class(first.task, Task)(first.metric)
    task.options = task.Options.model_validate(first.task_options)
    if issubclass(kind, Batched):
        _fit_together([fit for fit in fits if not fit.trained], kind, task, data)
        fits = [fit for fit in fits if fit.trained]
    for fit in fits:
        # The workers of a killed run can outlive it by a moment. Only the first touches the folder.
        with filelock.FileLock(fit.folder / "lock") if rank == 0 else nullcontext():
            if workers == 1 and fit.finished:
                continue
            run = Run(task, fit.folder, fit.seed, pick_device(fit.device), rank, workers)
            run = replace(run, states=fit.states, earlier=fit.earlier, continued=fit.continued)
            if rank == 0:
                run = replace(
                    run, progress=_reporter(fit.folder), announce=partial(_announce, fit.folder)
                )
            if run.device.type == "cuda":  # so that a fit which takes too much is the one to fail
                torch.cuda.set_per_process_memory_fraction(float(fit.gpu_share), run.device)
            _fit_alone(fit, kind, task, data, run)


def new_model(fit: Fit, kind: type[Estimator], data: Dataset) -> Any:
    """Return a fit's model as it is before training."""
    config = kind.Config.model_validate(fit.settings)
    _require_same_files(fit, config)
    task = load_class(fit.task, Task)
    rows = fit.fold.train
    return building.build_model(kind, config, data, rows, fit.seed, fit.dependencies, task)


def main_sums(
    task: Task, kind: type[Estimator], data: Dataset, rows: Rows, predictions: list[Prediction]
) -> list[float]:
    """Return the numerator and denominator of the main metric, by which a trial is judged."""
    records = task.records(data, rows, predictions)
    metric = next(iter(task.ordered_metrics(data, records, kind).values()))
    return Measurement.of(metric, records).sums()


def _require_same_code(fit: Fit, kind: type[Estimator]) -> None:
    encoders = kind.Config.model_validate(fit.settings).references()
    same_training = fit.code in (None, code_of_fit(fit.model, encoders))
    if not (same_training and fit.scorer in (None, code_of_scores(fit.task, fit.metric))):
        raise MmflowError("mmflow's own code has changed since this stage began. Run it again.")


def _require_same_files(fit: Fit, config: Any) -> None:
    """Or a result would be cached under the name of other inputs."""
    for path, expected in zip(config.files(), fit.files, strict=False):
        if not path.exists() or digest_path(path) != expected:
            raise MmflowError(f"{path} has changed since this stage began. Run it again.")


def _fit_alone(fit: Fit, kind: type[Estimator], task: Task, data: Dataset, run: Run) -> None:
    model: Any
    if fit.trained:
        stored = fit.trained / "model"
        model = kind(kind.Config.model_validate(fit.settings), load_facts(stored, trust_code=True))
        load_weights(model, stored)
        model.to(run.device).eval()
        model.cache_frozen_work(data, run)
        summary = read_json(fit.trained / "fit.json")
        if (fit.trained / "curve.jsonl").exists():
            shutil.copyfile(fit.trained / "curve.jsonl", fit.folder / "curve.jsonl")
    else:
        model = new_model(fit, kind, data).to(run.device)
        summary = model.fit(data, replace(fit.fold, test=fit.fold.test[:0]), run)

    def predict(dataset: Dataset, rows: Rows) -> list[Prediction]:
        return predict_shared(partial(model.predict, dataset), rows, run)

    _finish(fit, task, data, model, predict, summary, run.rank)
    if run.rank == 0:
        for name in SLOTS:
            remove(fit.folder / name)


def _fit_together(fits: Sequence[Fit], kind: type[Batched], task: Task, data: Dataset) -> None:
    def predict(answer: Answer, dataset: Dataset, rows: Rows) -> list[Prediction]:
        is_answered = dataset is data and rows is fits[answer.request].fold.test
        return answer.predictions if is_answered else answer.model.predict(dataset, rows)

    def request(fit: Fit) -> Request:
        fold = fit.fold
        if fit.role == "refit":  # every request is answered with predictions, which it ignores
            fold = replace(fold, test=fold.train[:1])
        return Request(kind.Config.model_validate(fit.settings), fold, fit.saves_model)

    requests = list(map(request, fits))
    for answer in kind.fit_together(data, requests) if requests else ():
        fit = fits[answer.request]
        _finish(fit, task, data, answer.model, partial(predict, answer), answer.summary)


def _finish(
    fit: Fit,
    task: Task,
    data: Dataset,
    model: Estimator,
    predict: Callable[[Dataset, Rows], list[Prediction]],
    summary: dict[str, Any],
    rank: int = 0,
) -> None:
    """Test a trained model on every worker, and write the fit's files on the first."""
    fold, predictions = fit.fold, []
    if fit.role != "refit":
        predictions = task.test(model, data, fold.test, partial(predict, data))
    if fit.role in ("first", "other") and len(removable := model.removable_inputs()) > 1:
        for name in removable:
            repeated = predict(data.without(name), fold.test)
            for prediction, without in zip(predictions, repeated, strict=True):
                prediction.setdefault("without", {})[name] = without
    if fit.role in ("first", "other"):
        for name, repeated in task.test_in_conditions(model, data, fold.test, predict).items():
            for prediction, in_condition in zip(predictions, repeated, strict=True):
                prediction.setdefault("conditions", {})[name] = in_condition
    if fit.is_stored and not task.is_component(type(model)):
        _predict_unlabelled(fit, data, task.unlabelled(data), partial(predict, data), rank)
    if rank > 0:
        return
    _require_same_files(fit, model.config)
    summary = {key: value for key, value in summary.items() if key not in ("sums", "scorer")}
    seen_earlier = np.zeros(0, np.uint64)
    if start := getattr(model.config, "init_from", None):
        seen_earlier = load_seen(start)
        is_seen = np.isin(content_hashes(data, fold.test), seen_earlier)
        summary["test_seen_before"] = int(is_seen.sum())
    if fit.role == "trial":
        summary["sums"] = main_sums(task, type(model), data, fold.test, predictions)
        summary["scorer"] = fit.scorer
    if fit.role != "trial" or fit.saves_model:
        summary.setdefault("libraries", _libraries())
        if "modalities" in model.facts:
            summary["inputs"] = model.facts["modalities"]
    if fit.saves_model:
        learned = seen_hashes(data, model.learned_from(fold), fold.test)
        seen = np.concatenate([learned, seen_earlier, *map(load_seen, fit.dependencies.values())])
        about = {**fit.about, "libraries": summary["libraries"]}
        about |= {
            key: getattr(fit, key) for key in ("task", "model") if user_file(getattr(fit, key))
        }
        save_model(fit.folder / "model", model, about, seen, data.manifest.get("feature_code", {}))
    write_text(fit.folder / "predictions.json", json.dumps(predictions))
    write_json(fit.folder / "fit.json", summary)


def _predict_unlabelled(fit: Fit, data: Dataset, rows: Rows, predict: Predict, rank: int) -> None:
    """Examples without a target are in no score, and the label's stored model predicts them."""
    if len(rows):
        pairs = zip(data.values("id", rows), predict(rows), strict=True)
        if rank == 0:
            lines = ({"id": name} | prediction for name, prediction in pairs)
            write_jsonl(fit.folder / "unlabelled.jsonl", lines)


@functools.cache
def _libraries() -> dict[str, str]:
    versions = {"mmflow": __version__, "python": platform.python_version()}
    return versions | library_versions(_LIBRARIES)


def _announce(folder: Path, status: str) -> None:
    write_json(folder / "progress.json", {"step": 0, "steps": 1, "status": status})


def _reporter(folder: Path) -> Callable[[int, int], None]:
    last = 0.0

    def report(step: int, steps: int) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            write_json(folder / "progress.json", {"step": step, "steps": steps})
            last = time.monotonic()

    return report
