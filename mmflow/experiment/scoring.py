"""From finished fits to scores: each model's entry in summary.json, and the summary around them."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmflow.config.experiments import ModelPlan
from mmflow.core.code import with_kinds
from mmflow.core.files import read_json
from mmflow.core.settings import dotted
from mmflow.evaluation.measurement import Measurement, intervals_of, score_subsets, scores_of
from mmflow.evaluation.metrics import PERCENT, Record
from mmflow.evaluation.slices import named_sets_of, slices_of
from mmflow.evaluation.uncertainty import LEAST_UNITS, compare, paired_p
from mmflow.evaluation.units import units_of
from mmflow.experiment.schedule import Schedule
from mmflow.report.runs import FORMAT, git_state
from mmflow.training.fit import Fit
from mmflow.training.model import Prediction

# What a fit's summary can count, and what that means to the reader.
_FIT_NOTES = {
    "left_out": "training examples are too short for their target, and were left out",
    "too_long": "training examples are too long for it, and were left out",
    "test_seen_before": "test examples were already seen by the `init_from` model",
    "unconverged": "fits reached `max_iterations` before they converged",
}


def describe_models(schedule: Schedule) -> dict[str, Any]:
    """What is known of each model's entry in summary.json before it is trained."""
    plan, manifest = schedule.plan, schedule.data.manifest
    tags = git_state() | {"data_hash": manifest["hash"]}
    shared = plan.settings.model_dump(mode="json", exclude={"models"})
    shared |= plan.task.options.model_dump(mode="json", exclude_none=True)
    shared = dotted(shared | {"features": manifest["features"]})
    entries, roles = {}, {**dict.fromkeys(plan.task.baselines, "baseline"), **plan.task.roles}
    originals = {copy: os.path.relpath(name) for name, copy in schedule.snapshots.items()}
    for model in plan.models:
        first = model.candidates[0]
        searched = {
            key: list({str(c.point[key]): c.point[key] for c in model.candidates}.values())
            for key in first.point
        }
        model_settings = dotted(with_kinds(schedule.settings(model, first), originals)) | searched
        is_ceiling = any(model.kind.is_ceiling(c.config) for c in model.candidates)
        entries[model.label] = {
            "key": schedule.key(model),
            "params": {"model": model.name} | model_settings | shared,
            "tags": tags,
            "is_part": plan.task.is_component(model.kind),
            "role": "ceiling" if is_ceiling else roles.get(model.name, "model"),
            "fits": [
                {"fold": fold.number, "seed": seed}
                for seed in model.seeds
                for fold in schedule.splitter.folds
            ],
        }
    return entries


@dataclass
class ScoredModel:
    """One label's scores, and what they come from.

    Attributes:
        entry: Its entry in summary.json.
        fits: Its final fits, by seed and then by fold.
        predictions: Each fit's.
        records: Each fit's predictions, with the truth.
    """

    entry: dict[str, Any]
    fits: list[Fit]
    predictions: list[list[Prediction]]
    records: list[list[Record]]


class Scorer:
    """Scores an experiment's models on the test rows of all its folds."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, data, splitter = schedule, schedule.data, schedule.splitter
        settings = schedule.plan.settings
        self._tested = tested = np.concatenate([fold.test for fold in splitter.folds])
        self._units = units_of(data, grouped=settings.split.grouped)[tested]
        self._sets = named_sets_of(data, tested) if splitter.tested_split else {}
        self._slices = {column: slices_of(data, column, tested) for column in settings.slices}
        self._ranked: dict[str, Measurement] = {}  # each label's main metric

    def score(self, model: ModelPlan, entry: dict[str, Any]) -> ScoredModel:
        """Score a model whose fits have finished. `entry` is what `describe_models` gave for it."""
        schedule, units = self._schedule, self._units
        task, data, folds = schedule.plan.task, schedule.data, len(schedule.splitter.folds)
        fits = schedule.finals(model)
        predictions = [fit.predictions() for fit in fits]
        pairs = zip(fits, predictions, strict=True)
        records = [task.records(data, fit.fold.test, tested) for fit, tested in pairs]
        by_seed = [
            [record for of_fit in records[first : first + folds] for record in of_fit]
            for first in range(0, len(fits), folds)
        ]
        measurements = task.measure(data, *by_seed, kind=model.kind)
        main = next(iter(measurements.values()))
        if not entry["is_part"]:
            self._ranked[model.label] = main
        metric_units = {name: each.metric.unit for name, each in measurements.items()}
        entry = entry | {
            "scores": scores_of(measurements),
            "units": {name: unit for name, unit in metric_units.items() if unit != PERCENT},
            "intervals": intervals_of(measurements, units),
            "by_seed": [main.of_seed(number).score() for number in range(len(by_seed))],
            "fits": list(self._describe_fits(model, fits, measurements)),
            "test_sets": score_subsets(measurements, units, self._sets),
            "slices": {
                column: score_subsets(measurements, units, slices)
                for column, slices in self._slices.items()
            },
        }
        if classes := task.class_scores(list(itertools.chain(*by_seed)), len(by_seed)):
            entry["classes"] = classes
        if "without" in by_seed[0][0]:
            entry["without"] = self._score_removals(main, by_seed)
        for name in by_seed[0][0].get("conditions", ()):
            changed = ([record | record["conditions"][name] for record in own] for own in by_seed)
            in_condition = task.measure(data, *changed, kind=model.kind)
            entry["test_sets"] |= score_subsets(in_condition, units, {name: np.arange(len(units))})
        if len(model.candidates) > 1:
            means = schedule.search_scores(model).mean(axis=0).tolist()
            entry["search"] = [
                {"settings": candidate.point, "score": mean}
                for candidate, mean in zip(model.candidates, means, strict=True)
                if not np.isnan(mean)
            ]
        return ScoredModel(entry, fits, predictions, records)

    def summary(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Return the content of summary.json, given the entry of each label that was scored."""
        schedule, plan, splitter = self._schedule, self._schedule.plan, self._schedule.splitter
        terms, units = {}, self._units
        for label, measurement in self._ranked.items():
            terms[label], units = measurement.as_ratio(self._units)
        summary: dict[str, Any] = {
            "format": FORMAT,
            "experiment": plan.name,
            "dataset": plan.settings.dataset,
            "task": plan.settings.task,
            "metric": schedule.metric_name if self._ranked else None,
            "lower_is_better": schedule.metric.lower_is_better,
            "split": {
                "method": splitter.method,
                "folds": len(splitter.folds),
                "examples": len(schedule.data),
                "tested": len(self._tested),
                "unscored": _unscored(schedule),
                "groups": len(np.unique(self._units)),
            },
            "models": entries,
            "comparisons": compare(terms, units),
        }
        return summary | {"notes": [*splitter.notes, *_notes(schedule, summary)]}

    def _score_removals(self, main: Measurement, by_seed: list[list[Record]]) -> dict[str, Any]:
        """The main metric with each input removed, and its paired test against the whole model."""
        whole, units = main.as_ratio(self._units)
        removals = {}
        for name in by_seed[0][0]["without"]:
            records = ([record | record["without"][name] for record in own] for own in by_seed)
            measurement = Measurement.of(main.metric, *records)
            terms = measurement.as_ratio(self._units)[0]
            is_testable = whole[:, 1].any() and terms[:, 1].any()
            removals[name] = {
                "score": measurement.score(),
                "interval": measurement.interval(self._units),
                "p": paired_p(whole, terms, units) if is_testable else None,
            }
        return removals

    def _describe_fits(
        self, model: ModelPlan, fits: list[Fit], measurements: dict[str, Measurement]
    ) -> Iterator[dict[str, Any]]:
        chosen = self._schedule.chosen(model)
        starts = np.cumsum([0, *(len(fold.test) for fold in self._schedule.splitter.folds)])
        for fit in fits:
            fold, seed = fit.fold.number, model.seeds.index(fit.seed)
            tested = slice(starts[fold], starts[fold + 1])
            scores = {
                name: measurement.of_seed(seed).take(tested).score()
                for name, measurement in measurements.items()
            }
            place = {"fold": fold, "seed": fit.seed, "chosen": chosen[fold].point}
            yield read_json(fit.folder / "fit.json") | place | {"scores": scores}


def _unscored(schedule: Schedule) -> int:
    """How many examples would have been tested on, had their media been usable."""
    splitter, manifest = schedule.splitter, schedule.data.manifest
    data = schedule.data
    lacking = ~schedule.plan.task.has_inputs(data)[: data.own_size]
    if split := splitter.tested_split:
        splits = data.values("split", np.flatnonzero(lacking))
        return manifest.get("unused", {}).get(split, 0) + splits.count(split)
    return manifest["rejected"] + int(lacking.sum()) if len(splitter.folds) > 1 else 0


def _notes(schedule: Schedule, summary: dict[str, Any]) -> Iterator[str]:
    manifest = schedule.data.manifest
    yield from schedule.plan.task.caveats
    if manifest["rejected"]:
        yield f"{manifest['rejected']} examples were rejected, and are in no score."
    if manifest["skipped"]:
        yield f"{manifest['skipped']} examples were skipped, and are in no score."
    if manifest.get("images") and (count := manifest["without_image"]):
        yield f"{count} questions have a scene and no image, and count only where scenes are given."
    for label, entry in summary["models"].items():
        for key, meaning in _FIT_NOTES.items():
            # A fit counts examples, which folds share, or else it counts itself.
            counts = [fit.get(key, 0) for fit in entry["fits"]]
            if count := sum(counts) if key == "unconverged" else max(counts):
                yield f"{label}: {count} {meaning}."
        if entry["role"] == "ceiling" and entry["params"]["model"] not in schedule.plan.task.roles:
            yield f"{label} is given true annotations of the test examples, so it is a ceiling."
    scores = (entry["scores"] for entry in summary["models"].values())
    blank = {metric for scored in scores for metric in scored if scored[metric] is None}
    if blank:
        names = ", ".join(sorted(blank))
        yield f"Where n/a is shown, the test examples and predictions cannot measure {names}."
    if (groups := summary["split"]["groups"]) < LEAST_UNITS:
        yield f"An interval needs {LEAST_UNITS} test groups, and this test has {groups}."
    tests = summary["comparisons"]
    if (
        groups > 1
        and any(t["p"] == 2 * 0.5**groups for t in tests)
        and not any(t["significant"] for t in tests)
    ):
        yield (
            f"Some models win in all {groups} test groups, which are too few for that to be "
            f"significant among {len(tests)} pairs. See the paired tests."
        )
