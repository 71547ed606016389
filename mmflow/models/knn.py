"""k nearest neighbours. Of equally distant examples, the one with the earlier id is nearer."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import scipy.sparse
import torch
from pydantic import NonNegativeInt, PositiveInt

from mmflow.core.errors import MmflowError
from mmflow.data.features import VIDEO_FRAMES, modality_of
from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.models.estimates import Estimating
from mmflow.models.vectors import (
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
from mmflow.ops.neighbours import Vectors, nearest
from mmflow.ops.warping import dtw_distances
from mmflow.training.model import Answer, Batched, Facts, Features, Prediction, Request

_ANSWERS_AT_ONCE = 1 << 26  # neighbours held in memory, over all the folds that share a pass


class Neighbours(Batched, Estimating):
    """Keeps the training examples among its facts, and lets the nearest vote.

    A task's subclass defines `survey_targets`, `encode_targets`, `tally` and `vote`.
    """

    class Config(VectorSettings):
        k: PositiveInt = 1
        distance: Literal["l1", "l2", "dtw"] = "l2"
        band: NonNegativeInt | None = None  # of `dtw`, in steps
        standardize: bool | None = None  # by default, only for numbers or several inputs

    shares_folds: ClassVar[bool] = True  # false if a vote needs more of its fold than neighbours

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        """What must be known of the training rows' targets, such as their `column`."""
        raise NotImplementedError

    @classmethod
    def encode_targets(cls, facts: Facts, data: Dataset, rows: Rows) -> np.ndarray:
        """(items, ...): what each of the rows' items votes for."""
        raise NotImplementedError

    def calibrate(self, data: Dataset, rows: Rows) -> None:
        """Add to `facts` what these settings need besides, given the training rows."""

    def tally(self, neighbours: np.ndarray, votes: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return what `estimate` gives.

        Args:
            neighbours: (items, k), numbers among `targets`, the nearest first.
            votes: (items, k), how much each of them counts.
            targets: What `encode_targets` gave for the training rows.
        """
        raise NotImplementedError

    def vote(
        self,
        neighbours: np.ndarray,
        votes: np.ndarray,
        targets: np.ndarray,
        data: Dataset,
        rows: Rows,
    ) -> list[Prediction]:
        """Return a prediction for each row, with the first arguments as for `tally`."""
        raise NotImplementedError

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        names = chosen_modalities(config, features)
        first = features[names[0]]
        is_timed = first["kind"] in VIDEO_FRAMES or (
            modality_of(names[0], first) in ("series", "audio") and first["kind"] != "pretrained"
        )
        if config.distance == "dtw" and (len(names) > 1 or not is_timed):
            raise MmflowError(
                f"`distance: dtw` compares one of series, audio or a video's frames, not "
                f"{' and '.join(names)} as they are. Set `modalities`, or use `l2`."
            )

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        voting = self._voting(self.neighbours(data, rows, self.config.k), self.facts)
        return self.vote(*voting, self.facts["targets"], data, rows)

    def estimate(self, data: Dataset, rows: Rows) -> np.ndarray:
        voting = self._voting(self.neighbours(data, rows, self.config.k), self.facts)
        return self.tally(*voting, self.facts["targets"])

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

    def _voting(self, neighbours: np.ndarray, voters: Facts) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest of each item's neighbours, and the number of votes that each has."""
        neighbours = neighbours[:, : self.config.k]
        neighbours = neighbours[:, neighbours[0] >= 0]  # with fewer than k examples, all vote
        votes = voters["votes"][neighbours] if "votes" in voters else np.ones(neighbours.shape)
        return neighbours, votes

    @classmethod
    def _voters(cls, facts: Facts, data: Dataset, rows: Rows) -> Facts:
        """Each training item's `targets`, and its `votes` if datasets have weights."""
        voters = {"targets": cls.encode_targets(facts, data, rows)}
        if (weights := data.weights(rows)).min() < weights.max():
            is_words = facts["column"] == "tags"
            counts = data.arrays("terms").lengths[rows] if is_words else 1
            voters["votes"] = np.repeat(weights, counts)
        return voters

    @classmethod
    def survey(cls, config: Any, data: Dataset, rows: Rows) -> Facts:
        facts = cls.survey_targets(data, rows) | survey_vectors(config, data, rows)
        facts |= cls._voters(facts, data, rows)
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
            per_fold |= config.distance == "dtw" or not cls.shares_folds
            search = cls._search_each if per_fold else cls._search_all
            for fold, facts, voters, found in search(config, data, list(by_fold), k):
                for number in by_fold[fold]:
                    model = cls(requests[number].config, facts)
                    model.calibrate(data, fold.train)
                    voting = model._voting(found, voters)
                    predictions = model.vote(*voting, voters["targets"], data, fold.test)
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
        facts, k = cls.survey_targets(data, trained), min(k, len(trained))
        voters = cls._voters(facts, data, trained)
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
