"""Metrics, intervals and paired tests on generated predictions, beside their usual libraries."""

import warnings

import jiwer
import mir_eval
import numpy as np
import pyarrow as pa
import scipy.stats
import seqeval.metrics
import sklearn.metrics
from measure import race
from sklearn.preprocessing import MultiLabelBinarizer

from mmflow.data.shards import Dataset
from mmflow.evaluation.metrics import RocArea
from mmflow.evaluation.uncertainty import interval, paired_p
from mmflow.tasks.audiovisual.impacts.task import precision_sum
from mmflow.tasks.audiovisual.separation.bss_eval import bss_eval
from mmflow.tasks.classify.task import Classify
from mmflow.tasks.speech.task import error_rates

RANDOM = np.random.default_rng(0)
WORDS = np.array([f"word{number}" for number in range(1_000)])


def pairs_of(choices: np.ndarray, *shape: int) -> tuple[list, list]:
    """Truths, and guesses of which a tenth are drawn again."""
    truths, others = RANDOM.choice(choices, (2, *shape))
    return truths.tolist(), np.where(RANDOM.random(shape) < 0.1, others, truths).tolist()


def counted(count: int) -> None:
    def compare(name, task, key, truths, guesses, peer_name, peer):
        pairs = zip(truths, guesses, strict=True)
        records = [{"truth": truth, key: guess} for truth, guess in pairs]
        data = Dataset([pa.record_batch({key: truths})], {})
        metric = next(iter(task.metrics(data, records).values()))
        ours = lambda: metric.score(metric.values(records))  # noqa: E731
        race(name, f"{count:,} examples", ours, {peer_name: lambda: peer(truths, guesses)})

    def f1(truths, guesses):
        binary = MultiLabelBinarizer(sparse_output=True).fit(truths + guesses)
        return sklearn.metrics.f1_score(*map(binary.transform, (truths, guesses)), average="micro")

    texts = [list(map(" ".join, side)) for side in pairs_of(WORDS, count, 15)]
    records = [{"truth": said, "text": heard} for said, heard in zip(*texts, strict=True)]
    race(
        "WER and CER",
        f"{count:,} examples",
        lambda: [rate.score(rate.values(records)) for rate in error_rates(None, False).values()],
        {"jiwer": lambda: (jiwer.wer(*texts), jiwer.cer(*texts))},
    )
    labels, accuracy = pairs_of(WORDS[:10], count), sklearn.metrics.accuracy_score
    compare("Accuracy", Classify(), "label", *labels, "scikit-learn", accuracy)
    compare("F1 of labels", Classify(), "labels", *pairs_of(WORDS, count, 3), "scikit-learn", f1)
    tags = pairs_of(np.array(["O", "O", "O", "B-A", "I-A"]), count, 15)
    compare("F1 of entities", Classify(), "tags", *tags, "seqeval", seqeval.metrics.f1_score)


def ranked(count: int) -> None:
    given, scores, right = f"{count:,} examples", RANDOM.random(count), RANDOM.random(count) < 0.3
    peers = {"scikit-learn": lambda: sklearn.metrics.roc_auc_score(right, scores)}
    area, pairs = (
        RocArea(lambda pair: pair),
        list(zip(right.tolist(), scores.tolist(), strict=True)),
    )
    race("ROC area", given, lambda: area.score(area.values(pairs)), peers)
    peers = {"scikit-learn": lambda: sklearn.metrics.average_precision_score(right, scores)}
    race("Average precision", given, lambda: precision_sum(scores, right), peers)


def resampled(count: int) -> None:
    given, units = f"{count:,} examples", np.arange(count)
    a, b = (np.stack([RANDOM.random(count) < 0.8, np.ones(count)], axis=1) for _ in range(2))

    def bootstrap():
        options = {"n_resamples": 2_000, "method": "percentile", "batch": 200}
        return scipy.stats.bootstrap([a[:, 0]], np.mean, **options)

    def permutation():
        options = {"permutation_type": "samples", "n_resamples": 2**13, "batch": 200}
        return scipy.stats.permutation_test([a[:, 0] - b[:, 0]], np.mean, **options)

    race("Interval", given, lambda: interval(a, units), {"SciPy": bootstrap})
    race("Paired test", given, lambda: paired_p(a, b, units), {"SciPy": permutation})


def separated(seconds: int) -> None:
    true = RANDOM.normal(size=(2, 11_025 * seconds)).cumsum(axis=1)
    made = true + 0.3 * true[::-1] + RANDOM.normal(size=true.shape)
    peers = {"mir_eval": lambda: mir_eval.separation.bss_eval_sources(true, made, False)}
    race("SDR, SIR and SAR", f"{seconds} s", lambda: bss_eval(true, made[None]), peers)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for benchmark, sizes in [
        (counted, (100, 20_000)),
        (ranked, (100, 1_000_000)),
        (resampled, (100, 5_000)),
        (separated, (1, 6)),
    ]:
        for size in sizes:
            benchmark(size)
