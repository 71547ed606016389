"""One fit, from shards to a folder in the cache. Runs the same in any process.

progress.json, curve.jsonl, checkpoint.safetensors    while it trains
model/, predictions.jsonl                             at the end
fit.json                                              last, to mark it finished
"""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch

from mmflow.core.code import load_class
from mmflow.core.errors import MmflowError
from mmflow.core.files import remove, write_json, write_jsonl
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.training.hardware import pick_device, predict_shared
from mmflow.training.model import Model, Run, Task
from mmflow.training.model_dir import content_hashes, load_weights, read_card, save_model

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

    @property
    def finished(self) -> bool:
        return (self.folder / "fit.json").exists()

    @property
    def workers(self) -> int | None:
        return self.settings.get("train", {}).get("workers")

    @property
    def device(self) -> str:
        return self.settings.get("train", {}).get("device", "cpu")


def run_fit(fit: Fit, threads: int, rank: int = 0, workers: int = 1) -> None:
    """With several workers, each calls this once torch.distributed is set up."""
    torch.set_num_threads(threads)
    fit.folder.mkdir(parents=True, exist_ok=True)
    # The workers of a killed run can outlive it by a moment.
    with filelock.FileLock(fit.folder / "lock") if rank == 0 else nullcontext():
        if workers > 1:
            torch.distributed.barrier()
        task = load_class(fit.task, Task)()
        run = Run(task, fit.folder, fit.seed, pick_device(fit.device), rank, workers)
        _fit_and_predict(fit, replace(run, progress=_reporter(fit.folder)) if rank == 0 else run)


def _fit_and_predict(fit: Fit, run: Run) -> None:
    data, fold = Dataset.open(fit.shards), fit.fold
    kind = load_class(fit.model, Model)
    config = kind.Config.model_validate(fit.settings)
    seen = content_hashes(data, np.concatenate([fold.train, fold.validation]))
    torch.manual_seed(fit.seed)
    if start := getattr(config, "init_from", None):
        card = read_card(start)
        check_features(start, card["features"], data)
        model = kind(config, card["facts"])
        load_weights(model, start)
        seen = np.concatenate([seen, earlier := np.load(start / "seen.npy")])
        leaked = int(np.isin(content_hashes(data, fold.test), earlier).sum())
    else:
        model, leaked = kind(config, kind.survey(config, data, fold.train)), 0
    summary = model.to(run.device).fit(data, replace(fold, test=fold.test[:0]), run)
    predictions = predict_shared(partial(model.predict, data), fold.test, run)
    if run.rank == 0:
        save_model(fit.folder / "model", model, fit.model, fit.about, seen)
        write_jsonl(fit.folder / "predictions.jsonl", predictions)
        write_json(fit.folder / "fit.json", summary | {"test_seen_before": leaked})
        remove(fit.folder / "checkpoint.safetensors")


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
