"""k nearest neighbours.

Of equally distant examples, the one with the earlier id is nearer. Of classes with equal votes, the
one with the nearest member wins. With several labels, each needs over half of the votes.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numba
import numpy as np
import scipy.sparse
import torch
from pydantic import NonNegativeInt, PositiveInt

from mmflow.core.errors import MmflowError
from mmflow.data.features import VIDEO_FRAMES, modality_of
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.ops.neighbours import Vectors, nearest
from mmflow.ops.warping import dtw_distances
from mmflow.tasks.classify.labels import Labels, survey_labels, words_of
from mmflow.tasks.classify.vectors import (
    VectorSettings,
    alike,
    check_size,
    chosen_modalities,
    dense_blocks,
    depends_on_fold,
    modalities_of,
    spread,
    survey_vectors,
    union,
    vectorize,
)
from mmflow.training.model import Answer, Batched, Facts, Features, Prediction, Request

_ANSWERS_AT_ONCE = 1 << 26  # neighbours held in memory, over all the folds that share a pass


class Knn(Batched):
    """Keeps the training examples among its facts, and lets the nearest vote."""

    class Config(VectorSettings):
        k: PositiveInt = 1
        distance: Literal["l1", "l2", "dtw"] = "l2"
        band: NonNegativeInt | None = None  # of `dtw`, in steps
        standardize: bool | None = None  # by default, only for numbers or several inputs

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        names = chosen_modalities(config, features)
        first = features[names[0]]
        is_timed = (
            modality_of(names[0], first) in ("series", "audio") or first["kind"] in VIDEO_FRAMES
        )
        if config.distance == "dtw" and (len(names) > 1 or not is_timed):
            raise MmflowError(
                f"`distance: dtw` compares one of series, audio or a video's frames, not "
                f"{' and '.join(names)} as they are. Set `modalities`, or use `l2`."
            )

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self.vote(self.neighbours(data, rows, self.config.k), self.facts, data, rows)

    def neighbours(self, data: Dataset, rows: Rows, k: int) -> np.ndarray:
        """(items, k): the numbers of the nearest training items."""
        if self.config.distance == "dtw":
            return _nearest_by_dtw(self.config, self.facts, _sequences(self.config, data, rows), k)
        facts, queries = self.facts, self.vectors(data, rows)
        check_size(queries.dense.shape[1], facts["dense"].shape[1])
        shape = (len(facts["dense"]), queries.sparse.shape[1])
        sparse = scipy.sparse.csr_array((facts["values"], facts["columns"], facts["starts"]), shape)
        return _nearest_of_all(queries, Vectors(facts["dense"], sparse), k, self.config.distance)

    def vectors(self, data: Dataset, rows: Rows) -> Vectors:
        """The rows' vectors, scaled as the training examples were."""
        vectors = vectorize(self.config, self.facts, data, rows)
        if "scale" not in self.facts:
            return vectors
        return Vectors(vectors.dense * self.facts["scale"], vectors.sparse)

    def vote(
        self, neighbours: np.ndarray, voters: Facts, data: Dataset, rows: Rows
    ) -> list[Prediction]:
        """`voters` holds the `targets` of the items that `neighbours` numbers, and any `votes`."""
        labels, neighbours = Labels(self.facts), neighbours[:, : self.config.k]
        neighbours = neighbours[:, neighbours[0] >= 0]  # with fewer than k examples, all vote
        votes = voters["votes"][neighbours] if "votes" in voters else np.ones(neighbours.shape)
        targets, totals = voters["targets"], votes.sum(axis=1)
        if labels.multiple:
            pairs = zip(neighbours.T, votes.T, strict=True)
            found = sum(
                targets[column] * neighbour_weights[:, None] for column, neighbour_weights in pairs
            )
            return labels.decide(found / totals[:, None])
        winners, most = _plurality(targets[neighbours], votes, len(labels.classes))
        return labels.name(winners, most / totals, words_of(data, rows))

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = survey_labels(data, rows) | survey_vectors(config, data, rows)
        facts |= _voters(facts, data, rows)
        if config.distance == "dtw":
            gallery = _sequences(config, data, rows)
            ends = np.cumsum(list(map(len, gallery)))
            return facts | {"steps": np.concatenate(gallery), "ends": ends}
        if _standardizes(config, data) and (blocks := dense_blocks(config, facts, data, rows)):
            # A modality's typical vector then has length 1, like TF-IDF's, whatever its size.
            power = 1 if config.distance == "l1" else 0.5
            scales = [1 / (spread(block) * block.shape[1] ** power) for block in blocks.values()]
            facts["scale"] = np.concatenate(scales)
        vectors = cls(config, facts).vectors(data, rows)
        return facts | {
            "dense": vectors.dense,
            "values": vectors.sparse.data,
            "columns": vectors.sparse.indices,
            "starts": vectors.sparse.indptr,
        }

    @classmethod
    def fit_together(cls, data: Dataset, requests: Sequence[Request]) -> Iterator[Answer]:
        for group in alike(requests, "distance", "band", "standardize"):
            config = requests[group[0]].config
            by_fold: dict[Fold, list[int]] = {}
            for number in group:
                by_fold.setdefault(requests[number].fold, []).append(number)
            k = max(requests[number].config.k for number in group)
            # Scales and vocabularies come from a fold's training rows, and change its distances.
            per_fold = _standardizes(config, data) or depends_on_fold(config, data)
            per_fold |= config.distance == "dtw"
            search = cls._search_each if per_fold else cls._search_all
            for fold, facts, voters, found in search(config, data, list(by_fold), k):
                for number in by_fold[fold]:
                    model = cls(requests[number].config, facts)
                    predictions = model.vote(found, voters, data, fold.test)
                    if requests[number].keep and not per_fold:
                        model.facts = cls.survey(config, data, fold.train)
                    yield Answer(number, model, predictions)

    @classmethod
    def _search_each(cls, config: Any, data: Dataset, folds: list[Fold], k: int) -> Iterator[Any]:
        for fold in folds:
            model = cls(config, facts := cls.survey(config, data, fold.train))
            yield fold, facts, facts, model.neighbours(data, fold.test, k)

    @classmethod
    def _search_all(cls, config: Any, data: Dataset, folds: list[Fold], k: int) -> Iterator[Any]:
        """One pass over the distances answers for every fold."""
        trained, tested = union(f.train for f in folds), union(f.test for f in folds)
        facts, k = survey_labels(data, trained), min(k, len(trained))
        voters = _voters(facts, data, trained)
        gallery, queries = (vectorize(config, {}, data, rows) for rows in (trained, tested))
        step = max(1, _ANSWERS_AT_ONCE // (k * max(len(fold.test) for fold in folds)))
        for start in range(0, len(folds), step):
            some = folds[start : start + step]
            sizes = [len(fold.test) for fold in some]
            asked = np.searchsorted(tested, np.concatenate([fold.test for fold in some]))
            questions = np.stack([asked, np.repeat(np.arange(len(some)), sizes)], axis=1)
            subsets = np.stack([np.isin(trained, fold.train, kind="table") for fold in some])
            threads = torch.get_num_threads()
            found = nearest(queries, gallery, k, config.distance, questions, subsets, threads)
            for fold, fold_neighbours in zip(
                some, np.split(found, np.cumsum(sizes)[:-1]), strict=True
            ):
                yield fold, facts, voters, fold_neighbours


def _standardizes(config: Any, data: Dataset) -> bool:
    if config.standardize is not None:
        return config.standardize
    first, *others = modalities_of(config, data)
    return bool(others) or modality_of(first, data.features[first]) == "numbers"


def _voters(facts: Facts, data: Dataset, rows: Rows) -> Facts:
    """Each training item's class, and its number of votes if datasets have weights."""
    voters = {"targets": Labels(facts).encode(data, rows)}
    if (weights := data.weights(rows)).min() < weights.max():
        is_words = facts["column"] == "tags"
        voters["votes"] = np.repeat(weights, data.arrays("terms").lengths[rows] if is_words else 1)
    return voters


def _nearest_of_all(queries: Vectors, gallery: Vectors, k: int, distance: str) -> np.ndarray:
    questions = np.stack([np.arange(len(queries)), np.zeros(len(queries), int)], axis=1)
    everyone, k = np.ones((1, len(gallery)), bool), min(k, len(gallery))
    return nearest(queries, gallery, k, distance, questions, everyone, torch.get_num_threads())


def _sequences(config: Any, data: Dataset, rows: Rows) -> list[np.ndarray]:
    (name,) = modalities_of(config, data)
    modality = modality_of(name, data.features[name])
    # A series' distances are summed in float64, as the UCR archive's are.
    kind = np.float64 if modality == "series" else np.float32
    return [data.input(name).arrays(modality)[row].astype(kind) for row in rows]


def _nearest_by_dtw(config: Any, facts: Facts, queries: list[np.ndarray], k: int) -> np.ndarray:
    gallery, found = np.split(facts["steps"], facts["ends"][:-1]), []
    step = max(1, _ANSWERS_AT_ONCE // 4 // len(gallery))
    for start in range(0, len(queries), step):
        some = queries[start : start + step]
        distances = dtw_distances(some, gallery, config.band, torch.get_num_threads())
        found.append(np.argsort(distances, axis=1, kind="stable")[:, :k].copy())
    return np.concatenate(found)


@numba.njit(cache=True)
def _plurality(
    labels: np.ndarray, votes: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of neighbours' classes, nearest first: the winner, and its votes."""
    winners, most = np.zeros(len(labels), np.int64), np.zeros(len(labels))
    counts = np.zeros(classes)
    for item, row in enumerate(labels):
        for place, label in enumerate(row):
            counts[label] += votes[item, place]
        for label in row:
            if counts[label] > most[item]:
                winners[item], most[item] = label, counts[label]
            counts[label] = 0
    return winners, most
