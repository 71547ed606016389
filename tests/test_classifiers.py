"""The classifiers against scikit-learn, SciPy and brute force."""

import itertools
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.spatial.distance
import torch
from helpers import CHECKOUT, listed_dataset, memory_dataset, run, scores_for
from sklearn import (
    datasets,
    feature_extraction,
    linear_model,
    metrics,
    neighbors,
    preprocessing,
    svm,
)

from mmflow import MmflowError
from mmflow.data.features.text import tokenize
from mmflow.evaluation.splits import Fold
from mmflow.models import losses
from mmflow.models.coordinated import ranking, triplet
from mmflow.models.vectors import VectorSettings, dense_blocks, survey_vectors, vectorize
from mmflow.ops.neighbours import Vectors, nearest
from mmflow.tasks.classify.knn import Knn
from mmflow.tasks.classify.linear import Linear
from mmflow.tasks.classify.task import Classify, spans
from mmflow.training.model import Request

ROWS = np.arange(600)
FOLDS = [Fold(n, ROWS[n != ROWS % 3], ROWS[:0], ROWS[n == ROWS % 3]) for n in range(3)]


def blobs(classes, size=12):
    x, y = datasets.make_classification(
        600, size, n_informative=6, n_classes=classes, flip_y=0.05, random_state=0
    )
    x = (x * np.geomspace(0.2, 20, size) + 5).astype(np.float32)
    return x, y, memory_dataset({"series": {}}, series=x, label=y.astype(str))


def sentences():
    random = np.random.default_rng(0)
    y = random.integers(3, size=600)
    texts = [
        " ".join(f"w{n % 900 + 3 * c}" for n in random.zipf(1.3, random.integers(3, 30))) for c in y
    ]
    return texts, y, memory_dataset({"text": {}}, text=texts, label=y.astype(str))


def together(kind, data, settings, folds=FOLDS):
    """Each setting on each fold, in one call: (settings, fold, model, predictions)."""
    cases = list(itertools.product(settings, folds))
    answers = list(kind.fit_together(data, [Request(kind.Config(**s), f, True) for s, f in cases]))
    assert sorted(answer.request for answer in answers) == list(range(len(cases)))
    for answer in answers:
        own, fold = cases[answer.request]
        assert not answer.summary.get("unconverged")
        assert names(answer.model.predict(data, fold.test)) == names(answer.predictions)
        yield own, fold, answer.model, answer.predictions


def names(predictions):
    return [prediction.get("label", prediction.get("labels")) for prediction in predictions]


def numbers(predictions):
    return np.array(names(predictions), int)


@pytest.mark.parametrize("distance", ["l1", "l2"])
@pytest.mark.parametrize(("dense", "sparse"), [(37, 0), (0, 50), (5, 20)])
def test_nearest_equals_a_stable_sort_of_all_distances(distance, dense, sparse):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (301, dense)).astype(np.uint8)
    terms = random.integers(-3, 4, (301, sparse)) * (random.random((301, sparse)) < 0.2)
    vectors = Vectors(x, scipy.sparse.csr_array(terms.astype(np.float32)))
    subsets = random.random((3, 171)) < [[1], [0.5], [0.02]]
    questions = random.integers([130, 3], size=(400, 2))
    found = nearest(
        vectors[np.arange(130)], vectors[np.arange(130, 301)], 9, distance, questions, subsets, 2
    )
    whole = np.hstack([x, terms])
    exact = scipy.spatial.distance.cdist(
        whole[:130], whole[130:], {"l1": "cityblock", "l2": "sqeuclidean"}[distance]
    )
    for (query, subset), answer in zip(questions, found, strict=True):
        expected = [n for n in np.argsort(exact[query], kind="stable") if subsets[subset, n]]
        assert list(answer) == [*expected, *[-1] * 9][:9]


def test_knn_equals_scikit_learn_apart_from_ties():
    x, y, data = blobs(4)
    grid = itertools.product([1, 2, 5, 30], ["l1", "l2"], [False, True])
    settings = [{"k": k, "distance": d, "standardize": s} for k, d, s in grid]
    for own, fold, _, predictions in together(Knn, data, settings):
        scaled = x / x[fold.train].std(axis=0) if own["standardize"] else x
        oracle = neighbors.KNeighborsClassifier(own["k"], metric=own["distance"])
        probabilities = oracle.fit(scaled[fold.train], y[fold.train]).predict_proba(
            scaled[fold.test]
        )
        # Where votes tie, the class of the nearest neighbour among those that tie.
        near = y[fold.train][oracle.kneighbors(scaled[fold.test])[1]]
        expected = [
            next(c for c in row if p[c] == p.max())
            for row, p in zip(near, probabilities, strict=True)
        ]
        assert list(numbers(predictions)) == expected
        np.testing.assert_allclose(
            [p["confidence"] for p in predictions], probabilities.max(axis=1), atol=1e-4
        )


def test_knn_with_k_beyond_the_training_set_takes_all_of_it():
    _, y, data = blobs(3)
    for _, fold, _, predictions in together(Knn, data, [{"k": 10**6}], FOLDS[:2]):
        counts = np.bincount(y[fold.train])
        assert (counts[numbers(predictions)] == counts.max()).all()


@pytest.mark.parametrize("kind", ["tf_idf", "bag_of_words"])
def test_text_vectors_equal_scikit_learns(kind):
    texts, *_ = sentences()
    data, fold = memory_dataset({"text": {"kind": kind, "ngrams": 2}}, text=texts), FOLDS[0]
    config = VectorSettings(min_count=2)
    ours = vectorize(config, survey_vectors(config, data, fold.train), data, fold.test).sparse
    text = feature_extraction.text
    oracle = (text.TfidfVectorizer if kind == "tf_idf" else text.CountVectorizer)(
        ngram_range=(1, 2), min_df=2
    )
    theirs = oracle.fit([texts[n] for n in fold.train]).transform([texts[n] for n in fold.test])
    assert ours.shape == theirs.shape
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-5)


def test_tokens():
    assert tokenize("Don't stop, 猫が नमस्ते!") == ["Don't", "stop", ",", "猫", "が", "नमस्ते", "!"]


def test_a_word_is_one_hot_at_each_place_in_its_window():
    features = {"text": {"kind": "one_hot", "context": 1}}
    data = memory_dataset(features, text=["a b a", "B a c"], tags=[["x"] * 3] * 2)
    config, rows = VectorSettings(), np.arange(2)
    ours = vectorize(config, survey_vectors(config, data, rows), data, rows).sparse
    windows = ["_ab", "aba", "ba_", "_ba", "bac", "ac_"]
    shared = [[sum(p == q for p, q in zip(a, b, strict=True)) for b in windows] for a in windows]
    assert (ours @ ours.T).toarray().tolist() == shared


def test_audio_is_pooled_or_flattened(speech_data):
    frames, rows = speech_data.arrays("audio")[3].astype(np.float32), np.array([3])
    pooled = dense_blocks(VectorSettings(audio="pooled"), {}, speech_data, rows)["audio"][0]
    np.testing.assert_allclose(pooled, np.r_[frames.mean(axis=0), frames.std(axis=0)], rtol=1e-5)
    halves = dense_blocks(VectorSettings(slices=2), {}, speech_data, rows)["audio"][0]
    half = len(frames) // 2
    np.testing.assert_allclose(
        halves, np.r_[frames[:half].mean(axis=0), frames[half:].mean(axis=0)], rtol=1e-4
    )


def test_the_hinge_example_gives_8():
    scores, first = torch.tensor([13.0, -7, 11])[None, :, None], torch.tensor([1.0, 0, 0])[:, None]
    assert losses.hinge(scores, first, margin=10)[0].item() == 8


@pytest.mark.parametrize(
    "loss", [losses.softmax, losses.logistic, lambda f, y: losses.hinge(f, y, 2, 0.5)]
)
def test_a_loss_gives_its_own_gradient(loss):
    scores = torch.randn(2, 4, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    targets = torch.eye(4)[:, np.arange(9) % 4]
    values, slopes, _ = loss(scores, targets)
    for index in np.ndindex(scores.shape):
        moved = scores.clone()
        moved[index] += 1e-6
        assert (loss(moved, targets)[0] - values).sum().item() / 1e-6 == pytest.approx(
            slopes[index].item(), abs=1e-4
        )


def log_objective(weights, bias, x, y, l1, l2):
    scores = x @ weights.T + bias
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    data_term = np.mean(scipy.special.logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    return data_term + l1 * np.abs(weights).sum() + l2 / 2 * np.square(weights).sum()


@pytest.mark.parametrize(
    ("loss", "classes", "size"), [("softmax", 4, 12), ("logistic", 2, 12), ("softmax", 3, 700)]
)
@pytest.mark.parametrize("standardize", [True, False])
def test_linear_reaches_scikit_learns_objective(loss, classes, size, standardize):
    x, y, data = blobs(classes, size)
    strengths = [{"l2": 0.003}, {"l2": 0.3}] + [{"l1": 0.02}, {"l1": 0.01, "l2": 0.1}] * (
        size < 100
    )
    settings = [{"loss": loss, "standardize": standardize} | strength for strength in strengths]
    for own, fold, model, predictions in together(Linear, data, settings, FOLDS[:2]):
        l1, l2 = own.get("l1", 0), own.get("l2", 0)
        scaler = preprocessing.StandardScaler(with_std=standardize).fit(x[fold.train].astype(float))
        z, truth = scaler.transform(x[fold.train].astype(float)), y[fold.train]
        oracle = linear_model.LogisticRegression(
            C=1 / (len(z) * (l1 + l2)),
            l1_ratio=l1 / (l1 + l2),
            solver="saga" if l1 else "newton-cg",
            tol=1e-7,
            max_iter=20_000,
        ).fit(z, truth)
        weights, bias = model.facts["weights"][:, :-1], model.facts["weights"][:, -1]
        scaled = weights * (scaler.scale_ if standardize else 1)
        ours = log_objective(scaled, bias + weights @ scaler.mean_, z, truth, l1, l2)
        assert ours == pytest.approx(
            log_objective(oracle.coef_, oracle.intercept_, z, truth, l1, l2), rel=1e-3
        )
        assert (
            np.mean(numbers(predictions) == oracle.predict(scaler.transform(x[fold.test]))) >= 0.985
        )
        if l1 and standardize:
            assert (weights == 0).any()


def test_linear_on_sparse_text_reaches_scikit_learns_objective():
    _, y, data = sentences()
    for own, fold, model, predictions in together(Linear, data, [{"l2": 1e-3}, {"l2": 1e-2}]):
        vectors = vectorize(model.config, model.facts, data, ROWS).sparse.toarray()
        z, truth, weights = vectors[fold.train], y[fold.train], model.facts["weights"]
        oracle = linear_model.LogisticRegression(C=1 / (len(z) * own["l2"]), tol=1e-8).fit(z, truth)
        expected = log_objective(oracle.coef_, oracle.intercept_, z, truth, 0, own["l2"])
        assert log_objective(
            weights[:, :-1], weights[:, -1], z, truth, 0, own["l2"]
        ) == pytest.approx(expected, rel=1e-4)
        assert np.mean(numbers(predictions) == oracle.predict(vectors[fold.test])) >= 0.995


def hinge_objective(weights, bias, x, y, margin, l1, l2):
    scores = x @ weights.T + bias
    excess = np.maximum(0, scores - scores[np.arange(len(y)), y, None] + margin)
    return (
        excess.sum(axis=1).mean()
        - margin
        + l1 * np.abs(weights).sum()
        + l2 / 2 * np.square(weights).sum()
    )


def test_two_class_hinge_is_scikit_learns_svm():
    x, y, data = blobs(2)
    settings = [{"loss": "hinge", "standardize": False, "l2": l2} for l2 in (0.1, 2)]
    for own, fold, model, predictions in together(Linear, data, settings):
        z, truth, weights = x[fold.train], y[fold.train], model.facts["weights"]
        # Each class takes half of the SVM's weights, which halves the penalty.
        oracle = svm.SVC(kernel="linear", C=2 / (len(z) * own["l2"]), tol=1e-5).fit(z, truth)
        halves = np.array([[-0.5], [0.5]])
        expected = hinge_objective(
            halves * oracle.coef_, halves[:, 0] * oracle.intercept_, z, truth, 1, 0, own["l2"]
        )
        assert hinge_objective(
            weights[:, :-1], weights[:, -1], z, truth, 1, 0, own["l2"]
        ) == pytest.approx(expected, rel=1e-3)
        assert np.mean(numbers(predictions) == oracle.predict(x[fold.test])) >= 0.99


def test_multi_class_hinge_with_l1_reaches_the_linear_programs_optimum():
    x, y, data = blobs(3)
    settings = {"loss": "hinge", "margin": 3, "l1": 0.05, "standardize": False}
    ((_, fold, model, _),) = together(Linear, data, [settings], FOLDS[:1])
    z, truth, eye = x[fold.train], y[fold.train], np.eye(3)
    # Variables: the weights' positive and negative parts, the biases, and a slack for each term.
    signs = [
        (eye[j] - eye[truth[i]], z[i]) for i in range(len(z)) for j in range(3) if j != truth[i]
    ]
    by_weight, by_bias = (
        np.array([np.outer(*pair).ravel() for pair in signs]),
        np.array([s for s, _ in signs]),
    )
    best = scipy.optimize.linprog(
        [0.05] * 72 + [0] * 3 + [1 / len(z)] * len(signs),
        np.hstack([by_weight, -by_weight, by_bias, -np.eye(len(signs))]),
        np.full(len(signs), -3),
        bounds=[(0, None)] * 72 + [(None, None)] * 3 + [(0, None)] * len(signs),
    )
    weights = model.facts["weights"]
    assert hinge_objective(weights[:, :-1], weights[:, -1], z, truth, 3, 0.05, 0) == pytest.approx(
        best.fun, rel=2e-3
    )


def test_several_labels():
    x, present = datasets.make_multilabel_classification(600, 15, n_classes=4, random_state=0)
    x = (x + np.random.default_rng(0).normal(0, 0.1, x.shape)).astype(np.float32)
    data = memory_dataset(
        {"series": {}}, series=x, labels=[list(map(str, np.flatnonzero(r))) for r in present]
    )
    cases = [(Linear, {"standardize": False}), (Knn, {"k": 5})]
    for kind, settings in cases:
        ((_, fold, _, predictions),) = together(kind, data, [settings], FOLDS[:1])
        oracle = (
            linear_model.LogisticRegression(tol=1e-8, max_iter=1000)
            if kind is Linear
            else neighbors.KNeighborsClassifier(5)
        )
        expected = np.stack(
            [oracle.fit(x[fold.train], c[fold.train]).predict(x[fold.test]) for c in present.T],
            axis=1,
        )
        ours = np.array([[str(n) in own for n in range(4)] for own in names(predictions)])
        assert np.mean(ours == expected) >= 0.995
        truth = present[fold.test]
        scores = {
            "f1": metrics.f1_score(truth, ours, average="micro"),
            "accuracy": metrics.accuracy_score(truth, ours),
            "macro_f1": metrics.f1_score(truth, ours, average="macro"),
            "roc_auc": metrics.roc_auc_score(
                truth, [list(prediction["probabilities"].values()) for prediction in predictions]
            ),
        }
        assert scores_for(Classify(), data, predictions, fold.test) == pytest.approx(scores)
    with pytest.raises(MmflowError, match="several labels"):
        list(together(Linear, data, [{"loss": "hinge"}]))


def test_entities_are_scored_whole():
    assert spans(["B-a", "I-a", "B-a", "I-b", "O", "I-a", "E-a", "I-a", "S-b"]) == {
        ("a", 0, 2),
        ("a", 2, 3),
        ("b", 3, 4),
        ("a", 5, 7),
        ("a", 7, 8),
        ("b", 8, 9),
    }
    truths, guesses = [["B-a", "I-a", "O", "B-b"], ["O"]], [["B-a", "O", "O", "B-b"], ["B-a"]]
    scores = scores_for(Classify(), listed_dataset(2, tags=truths), [{"tags": g} for g in guesses])
    precision, recall = 1 / 3, 1 / 2
    assert scores == pytest.approx(
        {"f1": 2 * precision * recall / (precision + recall), "accuracy": 3 / 5}
    )


def test_the_constraints_are_their_formulas():
    a, b = torch.nn.functional.normalize(torch.randn(2, 6, 3), dim=2)
    others = [(i, j) for i in range(6) for j in range(6) if i != j]
    both_ways = [(a, b), (b, a)]
    hinges = [(0.4 - x[i] @ y[i] + x[i] @ y[j]).relu() for x, y in both_ways for i, j in others]
    torch.testing.assert_close(ranking(a, b, 0.4), sum(hinges) / 6)
    gaps = [x[i].dist(y[i]) ** 2 - x[i].dist(y[i - 1]) ** 2 for x, y in both_ways for i in range(6)]
    torch.testing.assert_close(triplet(a, b, 0.4), sum((0.4 + gap).relu() for gap in gaps) / 6)


def test_collapsed_embeddings_retrieve_nothing():
    def recall(points):
        predictions = [{"label": "x", "embeddings": {"a": p, "b": p}} for p in points]
        return scores_for(Classify(), listed_dataset(20, label=["x"] * 20), predictions)[
            "a_to_b_recall_10"
        ]

    assert (recall(np.eye(20).tolist()), recall([[1.0, 0.0]] * 20)) == (1, 0)


def test_linear_lets_no_wide_modality_drown_a_telling_one():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=400).astype(str)
    data = memory_dataset(
        {"series": {}, "text": {}},
        series=random.normal(size=(400, 2_000)),
        text=[f"it is class{label} indeed" for label in labels],
        label=labels.tolist(),
    )
    fold = Fold(0, np.arange(300), np.arange(0), np.arange(300, 400))
    (answer,) = Linear.fit_together(data, [Request(Linear.Config(), fold, False)])
    assert np.mean([p["label"] for p in answer.predictions] == labels[300:]) > 0.95


def test_linear_gives_the_same_weights_a_few_items_at_a_time(monkeypatch):
    random = np.random.default_rng(0)
    labels = random.integers(30, size=300)
    series = random.normal(size=(30, 8))[labels] + random.normal(size=(300, 8))
    data = memory_dataset({"series": {}}, series=series, label=labels.astype(str).tolist())
    request = Request(Linear.Config(), Fold(0, np.arange(250), np.arange(0), np.arange(50)), True)
    (whole,) = Linear.fit_together(data, [request])
    monkeypatch.setattr("mmflow.models.linear_solver._SCORES_AT_ONCE", 30 * 40)
    monkeypatch.setattr("mmflow.models.linear._MOST_SCORES", 30 * 7)
    (blocked,) = Linear.fit_together(data, [request])
    np.testing.assert_allclose(
        blocked.model.facts["weights"], whole.model.facts["weights"], atol=0.03
    )
    assert [p["label"] for p in blocked.predictions] == [p["label"] for p in whole.predictions]


def test_linear_on_5000_classes_holds_few_scores_at_once(tmp_path):
    """One matrix of every item's score for every class would take 800 MB."""
    script = """
import resource, numpy as np
from helpers import memory_dataset
from test_classifiers import Fold, Linear, Request
series = np.random.default_rng(0).normal(size=(40_000, 8))
data = memory_dataset({"series": {}}, series=series, label=[str(n % 5_000) for n in range(40_000)])
fold = Fold(0, np.arange(40_000), np.arange(0), np.arange(20_000))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
list(Linear.fit_together(data, [Request(Linear.Config(max_iterations=1), fold, True)]))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""
    assert int(run(CHECKOUT / "tests", sys.executable, "-c", script)) < 700
