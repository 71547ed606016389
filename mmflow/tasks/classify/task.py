"""Classification: its models and metrics."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmflow.data.shards import Dataset
from mmflow.evaluation.scores import Counts
from mmflow.evaluation.splits import Fold
from mmflow.tasks.classify.labels import target_column
from mmflow.tasks.classify.review import refuse_measurements, unknown_test_labels
from mmflow.training.model import Model, Prediction, Task

_RECALL_AT = (1, 10)
_SIMILARITIES_AT_ONCE = 1 << 24


class Classify(Task):
    models = {
        "coordinated": "mmflow.tasks.classify.coordinated:Coordinated",
        "knn": "mmflow.tasks.classify.knn:Knn",
        "linear": "mmflow.tasks.classify.linear:Linear",
        "most_frequent": "mmflow.tasks.classify.baseline:MostFrequent",
    }
    baselines = ("most_frequent",)
    illustrator = "mmflow.tasks.classify.figures:ClassifyFigures"

    def target(self, data: Dataset) -> str:
        return target_column(data)

    def review(self, data: Dataset, folds: list[Fold], models: list[type[Model]]) -> list[str]:
        if target_column(data) != "label":
            return []
        retrieves = any(model.embeds for model in models)  # which means something without classes
        if not retrieves:
            refuse_measurements(data)
        return unknown_test_labels(data, folds, refuse=not retrieves)

    def count(self, model: Model, truths: list[Any], predictions: list[Prediction]) -> Counts:
        key = (
            "label"
            if isinstance(truths[0], str)
            else "tags"
            if "tags" in predictions[0]
            else "labels"
        )
        guesses, counts = [prediction[key] for prediction in predictions], {}
        if key == "labels":
            truths, guesses = list(map(set, truths)), list(map(set, guesses))
            counts["f1"] = _f1(truths, guesses)
        if key == "tags":
            if model.facts["spans"]:
                counts["f1"] = _f1(map(spans, truths), map(spans, guesses))
            pairs = zip(truths, guesses, strict=True)
            counts["accuracy"] = np.array([(sum(map(operator.eq, t, g)), len(t)) for t, g in pairs])
        else:
            counts["accuracy"] = _out_of_one(np.fromiter(map(operator.eq, truths, guesses), bool))
        if "embeddings" in predictions[0]:
            counts |= _retrieval([prediction["embeddings"] for prediction in predictions])
        return counts


def spans(tags: list[str]) -> set[tuple[str, int, int]]:
    """Each entity's type, start and end. As in conlleval, a stray I- opens an entity."""
    found, kind, start = set(), None, 0
    for position, (previous, tag) in enumerate(itertools.pairwise(["O", *tags, "O"])):
        if not (tag[:2] in ("I-", "E-") and previous[:2] in ("B-", "I-") and tag[2:] == kind):
            if kind:
                found.add((kind, start, position))
            kind, start = tag[2:], position
    return found


def _f1(truths: Iterable[set[Any]], guesses: Iterable[set[Any]]) -> np.ndarray:
    return np.array(
        [(2 * len(t & g), len(t) + len(g)) for t, g in zip(truths, guesses, strict=True)]
    )


def _out_of_one(hits: np.ndarray) -> np.ndarray:
    return np.stack([hits, np.ones(len(hits))], axis=1)


def _retrieval(embeddings: list[dict[str, list[float]]]) -> dict[str, np.ndarray]:
    """Whether an example's own other half is among the first K, of all those scored with it.

    Ties count against it, so that embeddings which have collapsed to a point score nothing.
    """
    spaces = {name: np.array([pair[name] for pair in embeddings]) for name in embeddings[0]}
    counts, step = {}, max(1, _SIMILARITIES_AT_ONCE // len(embeddings))
    for source, target in itertools.permutations(spaces):
        ranks = []
        for start in range(0, len(embeddings), step):
            similarity = spaces[source][start : start + step] @ spaces[target].T
            ranks.append((similarity >= similarity.diagonal(start)[:, None] - 1e-9).sum(axis=1))
        for k in _RECALL_AT:
            counts[f"{source}_to_{target}_recall_{k}"] = _out_of_one(np.concatenate(ranks) <= k)
    return counts
