"""Linear models: f = Wx + b, fitted to mean loss + l1 Σ|W| + l2/2 ΣW²."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import scipy.special
from pydantic import NonNegativeFloat

from mmflow.data.shards import Dataset, Rows
from mmflow.evaluation.splits import Fold
from mmflow.models.estimates import Estimating
from mmflow.models.linear_solver import Design, Problem, SolverSettings, Targets, solve
from mmflow.models.vectors import (
    VectorSettings,
    alike,
    check_size,
    chosen_modalities,
    dense_blocks,
    depends_on_fold,
    sparse_blocks,
    spread,
    survey_vectors,
    union,
    vectorize,
)
from mmflow.ops.neighbours import Vectors
from mmflow.training.model import Answer, Batched, Facts, Features, Prediction, Request

# A batch's limits, in numbers. The optimiser holds about 25 copies of the weights.
_MOST_WEIGHTS = 1 << 22
_MOST_SCORES = 1 << 24


class LinearModel(Batched, Estimating):
    """A task's subclass defines `survey_targets`, `solver_targets`, `estimates_from` and `decide`.

    Its `weights`, (outputs, values + 1), are a fact. The last column holds the biases.
    """

    class Config(VectorSettings, SolverSettings):
        l1: NonNegativeFloat = 0
        l2: NonNegativeFloat | None = None  # 1 / training items, unless `l1` is set
        standardize: bool = True  # dense inputs, by the training rows' deviation

    shares_folds: ClassVar[bool] = True  # false if the targets' encoding depends on the fold

    @classmethod
    def survey_targets(cls, data: Dataset, rows: Rows) -> Facts:
        """What must be known of the training rows' targets."""
        raise NotImplementedError

    def solver_targets(self, data: Dataset, rows: Rows) -> Targets:
        """The targets of the rows' items, with the loss."""
        raise NotImplementedError

    def item_weights(
        self, weights: np.ndarray, targets: Targets, data: Dataset, rows: Rows
    ) -> np.ndarray:
        """How much each item counts, given each row's weight, which is 0 outside of training."""
        return weights

    def calibrate(self, vectors: Vectors, targets: Targets) -> None:
        """Adjust `weights` once they are solved, given the training items."""

    def estimates_from(self, scores: np.ndarray) -> np.ndarray:
        """From (items, outputs) scores to what `estimate` gives."""
        raise NotImplementedError

    def decide(self, estimates: np.ndarray, data: Dataset, rows: Rows) -> list[Prediction]:
        """A prediction for each row, given the estimates of its items."""
        raise NotImplementedError

    @classmethod
    def check_features(cls, config: Any, features: Features) -> None:
        chosen_modalities(config, features)

    def scores(self, vectors: Vectors) -> np.ndarray:
        """Return Wx + b, (items, outputs)."""
        weights, size = self.facts["weights"], vectors.dense.shape[1]
        check_size(size, weights.shape[1] - vectors.sparse.shape[1] - 1)
        scores = vectors.dense @ weights[:, :size].T + vectors.sparse @ weights[:, size:-1].T
        return scores + weights[:, -1]

    def estimate(self, data: Dataset, rows: Rows) -> np.ndarray:
        return self.estimates_from(self.scores(vectorize(self.config, self.facts, data, rows)))

    def predict(self, data: Dataset, rows: Rows) -> list[Prediction]:
        return self._predict(vectorize(self.config, self.facts, data, rows), data, rows)

    def _predict(self, vectors: Vectors, data: Dataset, rows: Rows) -> list[Prediction]:
        """A few rows at a time, since each has a score for every output."""
        step = max(1, _MOST_SCORES // len(self.facts["weights"]))
        if len(rows) <= step or len(vectors) != len(rows):  # the items can be the rows' words
            return self.decide(self.estimates_from(self.scores(vectors)), data, rows)
        predictions = []
        for start in range(0, len(rows), step):
            some = np.arange(start, min(start + step, len(rows)))
            predictions += self._predict(vectors[some], data, rows[some])
        return predictions

    @classmethod
    def fit_together(cls, data: Dataset, requests: Sequence[Request]) -> Iterator[Answer]:
        for group in alike(requests, *sorted(cls.Config.model_fields.keys() - {"l1", "l2"})):
            # Where vectors depend on the fold, only a fold's own strengths share them.
            by_fold = not cls.shares_folds or depends_on_fold(requests[group[0]].config, data)
            batches: dict[Any, dict[int, Request]] = {}
            for number in group:
                request = requests[number]
                key = (by_fold and request.fold, request.config.l1 > 0)
                batches.setdefault(key, {})[number] = request
            for batch in batches.values():
                yield from cls._fit_batch(data, batch)

    @classmethod
    def _fit_batch(cls, data: Dataset, requests: dict[int, Request]) -> Iterator[Answer]:
        config = next(iter(requests.values())).config
        rows = union({request.fold: request.fold.train for request in requests.values()}.values())
        facts = cls.survey_targets(data, rows) | survey_vectors(config, data, rows)
        unfitted, vectors = cls(config, facts), vectorize(config, facts, data, rows)
        targets, design = unfitted.solver_targets(data, rows), Design(vectors)
        sizes = [block.shape[1] for block in dense_blocks(config, facts, data, rows[:1]).values()]
        sparse_inputs = len(sparse_blocks(facts, data, rows[:1]))
        weights = data.weights(rows)

        @functools.lru_cache(maxsize=1)
        def view(fold: Fold) -> tuple[np.ndarray, np.ndarray]:
            """How much each item counts in a fold's training, and the units of its dense inputs."""
            members = unfitted.item_weights(
                np.isin(rows, fold.train) * weights, targets, data, rows
            )
            if not config.standardize:
                return members, np.ones(design.size)
            in_fit = members > 0
            excess = _excess(sizes, vectors.sparse[in_fit], sparse_inputs)
            return members, spread(vectors.dense[in_fit]) * excess

        @functools.lru_cache(maxsize=1)
        def tested(fold: Fold) -> Vectors:
            return vectorize(config, facts, data, fold.test)

        def problem(request: Request) -> Problem:
            (row_weights, units), l1, l2 = view(request.fold), request.config.l1, request.config.l2
            return Problem(
                row_weights, units, l1, l2 if l2 is not None else 0 if l1 else 1 / row_weights.sum()
            )

        outputs = min(_MOST_WEIGHTS // len(design.moments), _MOST_SCORES // design.items)
        step = max(1, outputs // targets.outputs)
        numbers = sorted(requests, key=lambda number: requests[number].fold.key)
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            solutions = solve(design, targets, [problem(requests[n]) for n in some], config)
            for number, solution, converged in zip(some, *solutions, strict=True):
                fold = requests[number].fold
                model = cls(requests[number].config, facts | {"weights": solution})
                model.calibrate(vectors, targets)
                predictions = model._predict(tested(fold), data, fold.test)
                yield Answer(number, model, predictions, {"unconverged": int(not converged)})


def _excess(sizes: list[int], terms: scipy.sparse.csr_array, sparse_inputs: int) -> np.ndarray:
    """For each dense input, how many times longer its modality's vector is than the shortest.

    Dividing by this gives every modality the same say, where a wide one would drown a narrow one.

    Args:
        sizes: The number of values in each dense modality, all of which are standardised.
        terms: (items, vocabulary), the sparse inputs' vectors side by side.
        sparse_inputs: How many those are.
    """
    squared_lengths: list[float] = [*sizes]
    if terms.nnz:
        squared_lengths.append(terms.data @ terms.data / terms.shape[0] / sparse_inputs)
    return np.repeat(np.sqrt(np.divide(sizes, min(squared_lengths, default=1))), sizes)
