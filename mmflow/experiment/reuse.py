"""Reusing the work of earlier runs, and saying why it will not do.

Each label's fits.json lists its fits under their names in the cache. With the predictions and the
model beside it, that fills the cache again, as in a clone after `dvc pull`.
"""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmflow.config.experiments import ModelPlan
from mmflow.core.files import (
    read_json,
    read_jsonl,
    read_versioned,
    replacing,
    write_json,
    write_jsonl,
    write_text,
)
from mmflow.core.hashing import has_digest
from mmflow.core.ledger import Ledger, read_ledger
from mmflow.experiment.schedule import Schedule
from mmflow.training.fit import Fit
from mmflow.training.model import Prediction

FORMAT = 1
FITS = "fits.json"
FIRST_FOLD = "first_fold"  # beside a refit, the MODEL_DIR of the first fit
_FIT_NAME = re.compile(r"[0-9a-f]+-[0-9a-f]+")
_MODEL_FILE = re.compile(r"model\.json|weights\.safetensors|seen\.npy|MLmodel|code/.+")
# For each of `Schedule.training_inputs`.
_REASONS = {
    "redo": "`mmflow redo` was run",
    "settings": "its settings, or the files or weights that they name, have changed",
    "code": "its code has changed",
    "features": "the dataset's features or its target have changed",
    "examples": "its training or validation examples have changed",
    "inner_folds": "the folds of its search have changed",
    "metric": "another metric picks its epochs or its settings",
    "seeds": "its seeds have changed",
    "dependencies": "a model that it depends on has changed",
}


def write_fits(
    folder: Path, schedule: Schedule, model: ModelPlan, predictions: list[list[Prediction]]
) -> None:
    """Write a label's fits.json, given the predictions of each of its final fits."""
    finals = [
        {
            "name": fit.folder.name,
            "place": {"fold": fit.fold.number, "seed": fit.seed},
            "summary": read_json(fit.folder / "fit.json"),
            "examples": len(tested),
            "keys": sorted(set().union(*tested)),  # those of a record that the model gave
        }
        for fit, tested in zip(schedule.finals(model), predictions, strict=True)
    ]
    trials = {fit.folder.name: read_json(fit.folder / "fit.json") for fit in schedule.trials(model)}
    inputs = schedule.training_inputs(model)
    listing = {"format": FORMAT, "inputs": inputs, "finals": finals, "trials": trials}
    for refit in schedule.refits(model):
        summary = read_json(refit.folder / "fit.json")
        listing["refit"] = {"name": refit.folder.name, "summary": summary}
    write_text(folder / FITS, json.dumps(listing) + "\n")


def restore_from_results(schedule: Schedule, results: Path) -> None:
    """Put into the cache the fits that an experiment's folder of results holds, if it is whole."""
    ledger, cache = read_ledger(results) or {}, schedule.plan.cache / "fits"
    for model in schedule.plan.models:
        if listing := _read_fits(results, ledger, model.label):
            for name, summary in listing["trials"].items():
                if _is_absent(cache, name):
                    write_json(cache / name / "fit.json", summary)
            fits = [*listing["finals"], *filter(None, [listing.get("refit")])]
            if any(_is_absent(cache, fit["name"]) for fit in fits):
                _restore_finals(listing, results, ledger, model.label, cache)
        # A restored trial has only its score, and no predictions for another metric to judge.
        for fit in schedule.trials(model):
            is_restored = fit.finished and not (fit.folder / "predictions.json").exists()
            if is_restored and read_json(fit.folder / "fit.json")["scorer"] != schedule.scorer:
                (fit.folder / "fit.json").unlink()


def with_trained_models(fits: list[Fit]) -> list[Fit]:
    """Return the same fits, each with any cached one that differs only in its test or epochs."""
    if not fits:
        return []
    cache = fits[0].folder.parent
    by_key: dict[str, list[Path]] = {}
    for folder in sorted(cache.iterdir()) if cache.exists() else ():
        by_key.setdefault(folder.name.partition("-")[0], []).append(folder)

    def with_trained_model(fit: Fit) -> Fit:
        if trained := next(filter(has_model, by_key.get(fit.training_key, ())), None):
            return replace(fit, trained=trained)
        if shorter := next(filter(has_model, by_key.get(fit.continues or "", ())), None):
            return replace(fit, continued=shorter)
        return fit

    return list(map(with_trained_model, fits))


def has_model(folder: Path) -> bool:
    """Return whether a fit's folder is finished, and holds its model."""
    return (folder / "fit.json").exists() and (folder / "model").exists()


def reasons_to_train(schedule: Schedule, model: ModelPlan, results: Path) -> list[str]:
    """Return what has changed since a label's results were written, as parts of a sentence."""
    listing = _read_fits(results, read_ledger(results) or {}, model.label)
    if not listing:
        return ["it has no results from this version of mmflow"]
    now = schedule.training_inputs(model)
    reasons = [text for key, text in _REASONS.items() if listing["inputs"].get(key) != now[key]]
    return reasons or ["neither the cache nor the results hold what it needs"]


def _read_fits(results: Path, ledger: Ledger, label: str) -> dict[str, Any] | None:
    if not has_digest(file := results / label / FITS, ledger.get(f"{label}/{FITS}", "")):
        return None
    return read_versioned(file, FORMAT, "inputs", "finals", "trials")


def _is_absent(cache: Path, name: str) -> bool:
    return bool(_FIT_NAME.fullmatch(name)) and not (cache / name / "fit.json").exists()


def _restore_finals(
    listing: dict[str, Any], results: Path, ledger: Ledger, label: str, cache: Path
) -> None:
    folder = results / label
    names = [name.removeprefix(f"{label}/") for name in ledger if name.startswith(f"{label}/")]
    needed = [name for name in names if not name.startswith("figures/") and ".." not in name]
    if not all(has_digest(folder / name, ledger[f"{label}/{name}"]) for name in needed):
        return
    records, start = read_jsonl(folder / "predictions.jsonl"), 0
    points = read_jsonl(folder / "curve.jsonl") if "curve.jsonl" in names else []
    curves: dict[tuple[int, int], list[Any]] = {}
    for point in points:
        curves.setdefault((point.pop("fold"), point.pop("seed")), []).append(point)
    if (refit := listing.get("refit")) and _is_absent(cache, refit["name"]):
        _restore_model(folder, needed, cache / refit["name"])
        write_json(cache / refit["name"] / "fit.json", refit["summary"])
    for number, final in enumerate(listing["finals"]):
        tested, start = records[start : start + final["examples"]], start + final["examples"]
        if not _is_absent(cache, final["name"]):
            continue
        fit = cache / final["name"]
        keys = set(final["keys"])
        predictions = [{key: record[key] for key in record if key in keys} for record in tested]
        write_text(fit / "predictions.json", json.dumps(predictions))
        if curve := curves.get((final["place"]["fold"], final["place"]["seed"])):
            write_jsonl(fit / "curve.jsonl", curve)
        if number == 0 and refit:
            inner = [
                name.removeprefix(f"{FIRST_FOLD}/")
                for name in needed
                if name.startswith(FIRST_FOLD)
            ]
            _restore_model(folder / FIRST_FOLD, inner, fit)
        elif number == 0:
            _restore_model(folder, needed, fit)
        write_json(fit / "fit.json", final["summary"])


def _restore_model(folder: Path, names: list[str], fit: Path) -> None:
    with replacing(fit / "model") as scratch:
        for name in filter(_MODEL_FILE.fullmatch, names):
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, scratch / name)
    if "unlabelled.jsonl" in names:
        shutil.copyfile(folder / "unlabelled.jsonl", fit / "unlabelled.jsonl")
