"""Fits, from shards to a folder each in the cache. They run the same in any process.

progress.json, curve.jsonl, checkpoint*.safetensors   while it trains
model/, *.jsonl of predictions, counts.npy            at the end, where they are kept
fit.json                                              last, to mark it finished
"""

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

from mmflow.core.code import load_class
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import remove, save_array, write_json, write_jsonl
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.training.checkpoint import SLOTS
from mmflow.training.model import Batched, Model, Prediction, Request, Run, Task
from mmflow.training.model_dir import (
    content_hashes,
    load_facts,
    load_weights,
    read_card,
    save_model,
)
from mmflow.training.sharing import predict_shared

_PROGRESS_SECONDS = 0.5


@dataclass(frozen=True)
class Fit:
    folder: Path  # named by a hash of the data, code, settings, fold and seed
    shards: Path
    task: str  # a reference
    model: str  # a reference
    settings: Mapping[str, Any]
    about: Mapping[str, Any]  # for model.json
    fold: Fold
    seed: int
    keep: Literal["scores", "predictions", "model"]  # each includes those before it
    uses: Mapping[str, Path] = field(default_factory=dict)  # other fits' models, by settings key

    @property
    def finished(self) -> bool:
        return (self.folder / "fit.json").exists()

    @property
    def workers(self) -> int | None:
        return self.settings.get("train", {}).get("workers")

    @property
    def device(self) -> str:
        return self.settings.get("train", {}).get("device", "cpu")

    @property
    def gpu_share(self) -> float:
        return self.settings.get("train", {}).get("gpu_share", 1)


def run_job(fits: Sequence[Fit], threads: int, rank: int = 0, workers: int = 1) -> None:
    """Fits of one model. With several workers, each calls this once torch.distributed is set up."""
    torch.set_num_threads(threads)
    data, task = Dataset.open(fits[0].shards), load_class(fits[0].task, Task)()
    kind = load_class(fits[0].model, Model)
    if issubclass(kind, Batched):
        configs = (kind.Config.model_validate(fit.settings) for fit in fits)
        requests = [
            Request(c, f.fold, f.keep == "model") for c, f in zip(configs, fits, strict=True)
        ]
        for answer in kind.fit_together(data, requests):
            _keep(
                fits[answer.request], task, data, answer.model, answer.predictions, answer.summary
            )
        return
    for fit in fits:
        # The workers of a killed run can outlive it by a moment. Only the first touches the folder.
        with filelock.FileLock(fit.folder / "lock") if rank == 0 else nullcontext():
            if workers == 1 and fit.finished:
                continue
            run = Run(task, fit.folder, fit.seed, pick_device(fit.device), rank, workers)
            run = replace(run, progress=_reporter(fit.folder)) if rank == 0 else run
            if (
                run.device.type == "cuda"
            ):  # so that the fit that outgrows its share is the one to fail
                torch.cuda.set_per_process_memory_fraction(float(fit.gpu_share), run.device)
            _fit_alone(fit, kind, data, run)


def new_model(fit: Fit, kind: type[Model], data: Dataset) -> Model:
    config = kind.Config.model_validate(fit.settings)
    torch.manual_seed(fit.seed)
    if start := getattr(config, "init_from", None):
        check_features(start, read_card(start)["features"], data)
        model = kind(config, load_facts(start))
        load_weights(model, start)
    else:
        used = {
            key: {"settings": read_card(folder)["settings"], "facts": read_card(folder)["facts"]}
            for key, folder in fit.uses.items()
        }
        model = kind(config, kind.survey(config, data, fit.fold.train) | used)
    for key, folder in fit.uses.items():
        model.take(key, folder)
    return model


def _fit_alone(fit: Fit, kind: type[Model], data: Dataset, run: Run) -> None:
    model, fold = new_model(fit, kind, data), fit.fold
    summary = model.to(run.device).fit(data, replace(fold, test=fold.test[:0]), run)
    predictions = predict_shared(partial(model.predict, data), fold.test, run)
    if fit.keep == "model" and not model.is_part and len(rows := np.flatnonzero(data.withheld())):
        answers = predict_shared(partial(model.predict, data), rows, run)
        lines = ({"id": n} | own for n, own in zip(data.values("id", rows), answers, strict=True))
        if run.rank == 0:
            write_jsonl(fit.folder / "unlabelled.jsonl", lines)
    if run.rank == 0:
        _keep(fit, run.task, data, model, predictions, summary)
        for name in SLOTS:
            remove(fit.folder / name)


def _keep(
    fit: Fit,
    task: Task,
    data: Dataset,
    model: Model,
    predictions: list[Prediction],
    summary: dict[str, Any],
) -> None:
    fold, counts = fit.fold, task.score(model, data, fit.fold.test, predictions)
    summary = summary | {
        "sums": {name: pairs.sum(axis=0).tolist() for name, pairs in counts.items()}
    }
    earlier = np.zeros(0, np.uint64)
    if start := getattr(model.config, "init_from", None):
        earlier = np.load(start / "seen.npy")
        summary["test_seen_before"] = int(np.isin(content_hashes(data, fold.test), earlier).sum())
    earlier = np.concatenate([earlier, *(np.load(used / "seen.npy") for used in fit.uses.values())])
    if fit.keep != "scores":
        write_jsonl(fit.folder / "predictions.jsonl", predictions)
        save_array(fit.folder / "counts.npy", np.stack(list(counts.values())))
    if fit.keep == "model":
        seen = content_hashes(data, model.learned_from(fold))
        save_model(
            fit.folder / "model", model, fit.model, fit.about, np.concatenate([seen, earlier])
        )
    write_json(fit.folder / "fit.json", summary)


def check_features(model: Path, expected: Mapping[str, Any], data: Dataset) -> None:
    """Refuse a dataset whose features are not those that the model was trained on."""
    for modality, settings in expected.items():
        found = data.manifest["features"].get(modality, {})
        for key, value in settings.items():
            if key != "max_seconds" and found.get(key) != value:
                raise MmflowError(
                    f"{model} was trained with features.{modality}.{key} = {value!r}, and the "
                    f"dataset has {found.get(key)!r}. Give the dataset the model's features."
                )


def _reporter(folder: Path) -> Callable[[int, int], None]:
    last = 0.0

    def report(step: int, steps: int) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            write_json(folder / "progress.json", {"step": step, "steps": steps})
            last = time.monotonic()

    return report
