"""Metrics that are no ratio of sums: against libraries, and by how often their intervals err."""

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from mmflow.evaluation.measurement import Measurement
from mmflow.evaluation.metrics import BalancedAccuracy, MacroF1, Pearson, RocArea
from mmflow.evaluation.uncertainty import paired_p

TRIALS = 300
METRICS = {
    "macro_f1": MacroF1(),
    "balanced_accuracy": BalancedAccuracy(),
    "roc_area": RocArea(lambda record: (record["truth"] == 0, record["score"])),
    "pearson": Pearson(lambda record: [(record["truth"], record["score"])]),
}


def records_of(random, truths, units):
    """Of a model that is better for some units than for others."""
    skill = random.uniform(0.4, 0.9, units.max() + 1)[units]
    labels = np.where(
        random.random(len(truths)) < skill, truths, random.integers(3, size=len(truths))
    )
    scores = (random.normal(size=len(truths)) - 2 * skill * truths).round(1)
    rows = zip(truths.tolist(), labels.tolist(), scores.tolist(), strict=True)
    return [{"truth": truth, "label": label, "score": score} for truth, label, score in rows]


def draw(random, groups, size=20):
    units = np.repeat(np.arange(groups), size)
    return random.choice(3, len(units), p=[0.5, 0.35, 0.15]), units


def test_scores_are_those_of_the_libraries():
    random = np.random.default_rng(0)
    records = records_of(random, *draw(random, 10))
    truths, labels, scores = np.array([list(record.values()) for record in records]).T
    assert {
        name: Measurement.of(metric, records).score() for name, metric in METRICS.items()
    } == pytest.approx(
        {
            "macro_f1": sklearn.metrics.f1_score(truths, labels, average="macro"),
            "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(truths, labels),
            "roc_area": sklearn.metrics.roc_auc_score(truths == 0, scores),
            "pearson": scipy.stats.pearsonr(truths, scores).statistic,
        }
    )


def test_what_cannot_be_measured_has_no_score_or_interval():
    records = [{"truth": 0, "score": 1.0}] * 9
    for name in "roc_area", "pearson":
        measurement = Measurement.of(METRICS[name], records)
        assert (measurement.score(), measurement.interval(np.arange(9))) == (None, None)


@pytest.mark.parametrize("groups", [4, 15])
@pytest.mark.parametrize("name", METRICS)
def test_intervals_cover_the_truth_and_equal_models_seldom_differ(name, groups, monkeypatch):
    monkeypatch.setattr("mmflow.evaluation.uncertainty._SWAPS", 256)  # valid, and quicker
    random, metric = np.random.default_rng(groups), METRICS[name]
    truth = Measurement.of(metric, records_of(random, *draw(random, 5_000))).score()
    covered, alarms = [], []
    for _ in range(TRIALS):
        truths, units = draw(random, groups)
        first, second = (
            Measurement.of(metric, records_of(random, truths, units)) for _ in range(2)
        )
        low, high = first.interval(units)
        covered.append(low <= truth <= high)
        alarms.append(paired_p(first.as_ratio(units)[0], *second.as_ratio(units)) < 0.05)
    assert np.mean(covered) >= 0.93
    assert np.mean(alarms) <= 0.06
