"""Metrics. A metric is a function of records, and a record is what is known of one test example."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mmflow.evaluation.scores import score_of

Record = dict[str, Any]  # JSON: a model's prediction, the `truth`, and whatever a task adds
Records = Sequence[Record]
PERCENT = "%"


class Metric:
    """A score of any set of test examples. A subclass defines `score`.

    Intervals and paired tests call `score` again on subsets, so it should be quick.

    Args:
        unit: `"%"` for a fraction from 0 to 1, or a word to show after the number.
        lower_is_better: Whether it measures errors.
    """

    unit = ""
    lower_is_better = False

    def __init__(self, unit: str | None = None, lower_is_better: bool | None = None) -> None:
        if unit is not None:
            self.unit = unit
        if lower_is_better is not None:
            self.lower_is_better = lower_is_better

    @property
    def is_fraction(self) -> bool:
        """Whether its scores lie between 0 and 1, which its intervals then do too."""
        return self.unit == PERCENT

    def score(self, records: Any) -> float | None:
        """The score of some examples, or None if they cannot measure it.

        Args:
            records: Some rows of what `values` gave. By default those are the records themselves.
        """
        raise NotImplementedError

    def values(self, records: Records) -> np.ndarray:
        """(examples, ...): what `score` needs of each record. Numbers make it quicker."""
        return np.fromiter(records, object, len(records))

    def effective_size(self, values: np.ndarray) -> float:
        """How many examples a plain percentage would need in order to be as certain as this one."""
        return len(values)

    def widened(self, low: float, high: float, values: np.ndarray) -> tuple[float, float]:
        """The jackknife's interval, with what else is known of this metric's spread and range."""
        return low, high


class Ratio(Metric):
    """One sum over the examples divided by another, such as errors over words.

    Pooling the sums gives long and short examples their due weight, unlike a mean of ratios.

    Args:
        terms: Gives a record's numerator and denominator.
    """

    def __init__(
        self,
        terms: Callable[[Record], Sequence[float]],
        unit: str = PERCENT,
        lower_is_better: bool = False,
    ) -> None:
        super().__init__(unit, lower_is_better)
        self.terms = terms

    def values(self, records: Records) -> np.ndarray:
        return np.array([self.terms(record) for record in records], float).reshape(-1, 2)

    def score(self, records: np.ndarray) -> float | None:
        return score_of(records.sum(axis=0))


class Mean(Ratio):
    """The mean of a number that each record gives. A record that gives None does not count."""

    def __init__(
        self,
        value: Callable[[Record], float | None],
        unit: str = PERCENT,
        lower_is_better: bool = False,
    ) -> None:
        Metric.__init__(self, unit, lower_is_better)
        self.value = value

    def values(self, records: Records) -> np.ndarray:
        numbers = np.array([self.value(record) for record in records], float)
        is_counted = ~np.isnan(numbers)
        return np.stack([np.where(is_counted, numbers, 0), is_counted], axis=1)


class GroupMean(Metric):
    """The mean over groups, such as actions or classes, of a ratio within each of them.

    Args:
        terms: Gives a record's triples of a group's name, a numerator and a denominator.
    """

    def __init__(
        self,
        terms: Callable[[Record], Sequence[tuple[Any, float, float]]],
        unit: str = PERCENT,
        lower_is_better: bool = False,
    ) -> None:
        super().__init__(unit, lower_is_better)
        self.terms = terms

    def values(self, records: Records) -> np.ndarray:
        """(examples, groups, 2)."""
        triples = [
            (row, *triple) for row, each in enumerate(records) for triple in self.terms(each)
        ]
        numbers = {name: n for n, name in enumerate(dict.fromkeys(each[1] for each in triples))}
        values = np.zeros((len(records), len(numbers), 2))
        for row, name, *pair in triples:
            values[row, numbers[name]] += pair
        return values

    def score(self, records: np.ndarray) -> float | None:
        sums, sizes = records.sum(axis=0).T
        return float(np.mean(sums[sizes > 0] / sizes[sizes > 0])) if sizes.any() else None

    def effective_size(self, values: np.ndarray) -> float:
        return size_of_equal_weights(values[..., 1].sum(axis=0))


def size_of_equal_weights(sizes: np.ndarray) -> float:
    """Return the effective size of a mean over groups of these sizes. The small ones decide it."""
    sizes = sizes[sizes > 0]
    return len(sizes) ** 2 / float(np.sum(1 / sizes))


def with_measures(records: list[Record], measures: Mapping[str, np.ndarray]) -> list[Record]:
    """Return the records with what only a run of the model can measure, for `measured` to read.

    Args:
        records: Their copies get the key `measures`.
        measures: By a metric's name, (examples, 2) numerators and denominators.
    """
    if not measures:
        return records
    by_example = zip(*(pairs.tolist() for pairs in measures.values()), strict=True)
    return [
        record | {"measures": dict(zip(measures, pairs, strict=True))}
        for record, pairs in zip(records, by_example, strict=True)
    ]


def measure_names(records: Records) -> list[str]:
    """The names under which `with_measures` has added to these records."""
    return list(records[0].get("measures", ())) if records else []


def measured(name: str, unit: str = PERCENT, lower_is_better: bool = False) -> Ratio:
    """The metric that pools one of the records' `measures`."""
    return Ratio(lambda record: record["measures"].get(name, (0, 0)), unit, lower_is_better)


class ClassMetric(Metric):
    """A function of the confusions between each record's `truth` and its `label`."""

    unit = PERCENT

    def values(self, records: Records) -> np.ndarray:
        """(examples, 2): the numbers of the true class and of the predicted one."""
        names = [record["truth"] for record in records] + [record["label"] for record in records]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        return np.fromiter(map(numbers.get, names), np.int64, len(names)).reshape(2, -1).T

    def class_counts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class, how many examples are rightly given it, have it, and are given it."""
        truths, guesses = values.T
        size = values.max(initial=0) + 1
        right = np.bincount(truths[truths == guesses], minlength=size)
        return right, np.bincount(truths, minlength=size), np.bincount(guesses, minlength=size)

    def effective_size(self, values: np.ndarray) -> float:
        return size_of_equal_weights(self.class_counts(values)[1])


class MacroF1(ClassMetric):
    """The mean F1 of the classes that occur or are predicted."""

    def score(self, records: np.ndarray) -> float | None:
        right, true, guessed = self.class_counts(records)
        occurs = true + guessed > 0
        return (
            float(np.mean(2 * right[occurs] / (true + guessed)[occurs])) if occurs.any() else None
        )


class WeightedF1(ClassMetric):
    """The classes' F1, each weighted by its number of examples."""

    def score(self, records: np.ndarray) -> float | None:
        right, true, guessed = self.class_counts(records)
        f1 = 2 * right / np.maximum(true + guessed, 1)
        return float(f1 @ true / true.sum()) if true.any() else None

    def effective_size(self, values: np.ndarray) -> float:
        return len(values)


class BalancedAccuracy(ClassMetric):
    """The mean recall of the classes that occur."""

    def score(self, records: np.ndarray) -> float | None:
        right, true, _ = self.class_counts(records)
        return float(np.mean(right[true > 0] / true[true > 0])) if true.any() else None


class RocArea(Metric):
    """The probability that a positive example outscores a negative one. A tie counts as half.

    Args:
        pair: Gives whether a record is positive, and its score. Either can be None.
    """

    @property
    def is_fraction(self) -> bool:
        return True

    def __init__(self, pair: Callable[[Record], tuple[bool | None, float | None]]) -> None:
        self.pair = pair

    def values(self, records: Records) -> np.ndarray:
        return self.ranked(*np.array(list(map(self.pair, records)), float).reshape(-1, 2).T)

    def score(self, records: np.ndarray) -> float | None:
        return self.area(records)

    @staticmethod
    def ranked(marks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(examples, 2): 1, 0 or NaN for the class, and the rank among the distinct scores."""
        ranks = np.unique(scores, return_inverse=True)[1]
        return np.stack([np.where(np.isnan(scores), np.nan, marks), ranks], axis=1)

    @staticmethod
    def area(values: np.ndarray) -> float | None:
        """The score of some rows of what `ranked` gave."""
        marks, ranks = values[:, 0], values[:, 1].astype(np.int64)
        positive, negative = ranks[marks == 1], ranks[marks == 0]
        if not (len(positive) and len(negative)):
            return None
        tied = np.bincount(negative, minlength=ranks.max() + 1)
        beaten = tied.cumsum() - tied / 2
        return float(beaten[positive].mean() / len(negative))

    def effective_size(self, values: np.ndarray) -> float:
        return min(np.sum(values[:, 0] == 1), np.sum(values[:, 0] == 0))


class Pearson(Metric):
    """The correlation of true and predicted numbers. A constant has none.

    Args:
        pairs: Gives a record's pairs of a true and a predicted number. There can be any number.
    """

    def __init__(self, pairs: Callable[[Record], Sequence[Sequence[float]]]) -> None:
        self.pairs = pairs

    def values(self, records: Records) -> np.ndarray:
        """(examples, 6): the count, and the sums of x, y, x², y² and xy, about `centre`."""
        by_record = [np.reshape(self.pairs(record), (-1, 2)) for record in records]
        owners = np.repeat(np.arange(len(records)), [len(pairs) for pairs in by_record])
        pairs = np.concatenate([np.zeros((0, 2)), *by_record])
        x, y = (pairs - self.centre(pairs)).T
        terms = [np.ones(len(x)), x, y, x * x, y * y, x * y]
        return np.stack([np.bincount(owners, term, len(records)) for term in terms], axis=1)

    def centre(self, pairs: np.ndarray) -> np.ndarray:
        """What is subtracted from all (pairs, 2), so that the sums of squares stay exact."""
        return pairs.sum(axis=0) / max(len(pairs), 1)

    def score(self, records: np.ndarray) -> float | None:
        sums = records.sum(axis=0)
        x, y, xx, yy, xy = sums[1:] / max(sums[0], 1)
        variances = xx - x * x, yy - y * y
        if min(variances) <= 1e-12 * max(xx, yy):
            return None
        return float((xy - x * y) / np.sqrt(variances[0] * variances[1]))

    def widened(self, low: float, high: float, values: np.ndarray) -> tuple[float, float]:
        """A few units can agree by chance, so it is no narrower than Fisher's for single pairs."""
        centre = np.arctanh(np.clip(self.score(values) or 0, -0.999999, 0.999999))
        margin = 1.96 / np.sqrt(max(values[:, 0].sum() - 3, 1))
        low, high = min(low, np.tanh(centre - margin)), max(high, np.tanh(centre + margin))
        return float(max(low, -1)), float(min(high, 1))


class Concordance(Pearson):
    """Lin's concordance correlation, which also falls with any difference in mean or in scale."""

    def centre(self, pairs: np.ndarray) -> np.ndarray:
        return super().centre(pairs)[:1]

    def score(self, records: np.ndarray) -> float | None:
        sums = records.sum(axis=0)
        x, y, xx, yy, xy = sums[1:] / max(sums[0], 1)
        spread = xx + yy - 2 * x * y
        return float(2 * (xy - x * y) / spread) if spread > 1e-12 * (xx + yy) else None


class RootMeanSquare(Metric):
    """The root of a mean of squared errors.

    Args:
        terms: Gives the sum of a record's squared errors, and how many it has.
    """

    lower_is_better = True

    def __init__(self, terms: Callable[[Record], Sequence[float]]) -> None:
        self._mean_square = Ratio(terms)

    def values(self, records: Records) -> np.ndarray:
        return self._mean_square.values(records)

    def score(self, records: np.ndarray) -> float | None:
        mean_square = self._mean_square.score(records)
        return None if mean_square is None else mean_square**0.5

    def widened(self, low: float, high: float, values: np.ndarray) -> tuple[float, float]:
        return max(low, 0), high


class Average(Metric):
    """The mean of several metrics of one class, such as a correlation for each target."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        super().__init__(metrics[0].unit, metrics[0].lower_is_better)
        self.metrics = metrics

    def values(self, records: Records) -> np.ndarray:
        """(examples, metrics, ...)."""
        return np.stack([metric.values(records) for metric in self.metrics], axis=1)

    def score(self, records: np.ndarray) -> float | None:
        scores: list[Any] = [
            metric.score(records[:, number]) for number, metric in enumerate(self.metrics)
        ]
        return None if None in scores else float(np.mean(scores))
