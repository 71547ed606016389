"""Fits, from shards to a folder each in the cache. They run the same in any process.

progress.json, curve.jsonl, checkpoint*.safetensors   while it trains
model/, *.jsonl of predictions, counts.npy            at the end, where they are kept
fit.json                                              last, to mark it finished
"""

import functools
import platform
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

from mmflow.core.code import digest_code, load_class
from mmflow.core.devices import pick_device
from mmflow.core.errors import MmflowError
from mmflow.core.files import remove, save_array, write_json, write_jsonl
from mmflow.core.hashing import digest_path
from mmflow.core.machine import library_versions
from mmflow.data.features.text import tokenize
from mmflow.data.shards import Dataset
from mmflow.evaluation.splits import Fold
from mmflow.training.checkpoint import SLOTS
from mmflow.training.model import Batched, Features, Model, Prediction, Request, Run, Task
from mmflow.training.model_dir import load_facts, load_weights, read_card, save_model
from mmflow.training.seen import content_hashes, load_seen, seen_hashes
from mmflow.training.sharing import predict_shared
from mmflow.version import __version__

_PROGRESS_SECONDS = 0.5
_LIBRARIES = ("numba", "numpy", "scikit-learn", "scipy", "timm", "torch", "transformers")
# Feature settings that can differ between a model and the data that it is given.
_FREE_FEATURE_KEYS = ("max_seconds", "precision")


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
    # What the folder's name stands for: a hash of the code, and of each file in the settings.
    code: str | None = None
    files: tuple[str, ...] = ()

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
    if fits[0].code not in (None, code_of_fit(fits[0].task, fits[0].model)):
        raise MmflowError("mmflow's own code has changed since this stage began. Run it again.")
    data, task = Dataset.open(fits[0].shards), load_class(fits[0].task, Task)()
    kind = load_class(fits[0].model, Model)
    if issubclass(kind, Batched):
        configs = (kind.Config.model_validate(fit.settings) for fit in fits)
        requests = [
            Request(c, f.fold, f.keep == "model") for c, f in zip(configs, fits, strict=True)
        ]
        for answer in kind.fit_together(data, requests):
            fit = fits[answer.request]
            _predict_unlabelled(fit, data, answer.model, Run(task, fit.folder, fit.seed))
            _keep(fit, task, data, answer.model, answer.predictions, answer.summary)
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


def code_of_fit(task: str, model: str) -> str:
    """A hash of all the code that a fit of this task and model runs, given their references."""
    return digest_code(__name__, task, model)


def _require_same_files(fit: Fit, config: Any) -> None:
    """Or a result would be cached under the name of other inputs."""
    for path, expected in zip(config.files(), fit.files, strict=False):
        if not path.exists() or digest_path(path) != expected:
            raise MmflowError(f"{path} has changed since this stage began. Run it again.")


def new_model(fit: Fit, kind: type[Model], data: Dataset) -> Model:
    config = kind.Config.model_validate(fit.settings)
    _require_same_files(fit, config)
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
    _predict_unlabelled(fit, data, model, run)
    if run.rank == 0:
        _keep(fit, run.task, data, model, predictions, summary)
        for name in SLOTS:
            remove(fit.folder / name)


def _predict_unlabelled(fit: Fit, data: Dataset, model: Model, run: Run) -> None:
    """The examples without a target are in no score, and a model that is kept predicts them."""
    is_unlabelled = ~data.has(run.task.target(data)) & run.task.has_inputs(data)
    rows = np.flatnonzero(is_unlabelled[: data.own_size])
    if fit.keep != "model" or model.is_part or not len(rows):
        return
    answers = predict_shared(partial(model.predict, data), rows, run)
    lines = ({"id": n} | own for n, own in zip(data.values("id", rows), answers, strict=True))
    if run.rank == 0:
        write_jsonl(fit.folder / "unlabelled.jsonl", lines)


def _keep(
    fit: Fit,
    task: Task,
    data: Dataset,
    model: Model,
    predictions: list[Prediction],
    summary: dict[str, Any],
) -> None:
    _require_same_files(fit, model.config)
    fold, counts = fit.fold, task.score(model, data, fit.fold.test, predictions)
    summary = summary | {
        "sums": {name: pairs.sum(axis=0).tolist() for name, pairs in counts.items()}
    }
    earlier = np.zeros(0, np.uint64)
    if start := getattr(model.config, "init_from", None):
        earlier = load_seen(start)
        summary["test_seen_before"] = int(np.isin(content_hashes(data, fold.test), earlier).sum())
    earlier = np.concatenate([earlier, *map(load_seen, fit.uses.values())])
    if fit.keep != "scores":
        summary["libraries"] = _libraries()
        write_jsonl(fit.folder / "predictions.jsonl", predictions)
        save_array(fit.folder / "counts.npy", np.stack(list(counts.values())))
    if fit.keep == "model":
        seen = np.concatenate([seen_hashes(data, model.learned_from(fold), fold.test), earlier])
        about = {**fit.about, "libraries": _libraries()}
        feature_code = data.manifest.get("feature_code", {})
        save_model(fit.folder / "model", model, fit.model, about, seen, feature_code)
    write_json(fit.folder / "fit.json", summary)


@functools.cache
def _libraries() -> dict[str, str]:
    return {"mmflow": __version__, "python": platform.python_version()} | library_versions(
        _LIBRARIES
    )


def check_features(model: Path, expected: Features, data: Dataset) -> None:
    """Refuse a dataset whose features are not those that the model was trained on."""
    found = dict(data.features)
    if "word_breaks" in expected.get("text", ()) and "text" in found and _word_breaks_agree(data):
        found["text"] = {**found["text"], "word_breaks": expected["text"]["word_breaks"]}
    if place := differing_feature(expected, found):
        name, key = place
        raise MmflowError(
            f"{model} was trained with features.{name}.{key} = {expected[name][key]!r}, and the "
            f"dataset has {found.get(name, {}).get(key)!r}. Give the dataset the model's features."
        )


def differing_feature(expected: Features, found: Features) -> tuple[str, str] | None:
    """An input's name and a key in which `found` is not as expected, if there is one."""
    for name, settings in expected.items():
        own = found.get(name, {})
        for key, value in settings.items():
            # Shards from before format 3 do not say which revision made them.
            if key in _FREE_FEATURE_KEYS or (own and key == "revision" and key not in own):
                continue
            if own.get(key) != value:
                return name, key
    return None


def _word_breaks_agree(data: Dataset) -> bool:
    """Whether both rules find the same words in all of its texts, as they do in English."""
    texts = (text for text in data.values("text") if text and not text.isascii())
    return all(tokenize(text, "simple") == tokenize(text, "unicode") for text in texts)


def _reporter(folder: Path) -> Callable[[int, int], None]:
    last = 0.0

    def report(step: int, steps: int) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            write_json(folder / "progress.json", {"step": step, "steps": steps})
            last = time.monotonic()

    return report
