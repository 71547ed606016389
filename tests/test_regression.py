"""`regress`, against scikit-learn and SciPy. The data are generated."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch
from helpers import write_table
from sklearn import metrics
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors

import mmflow
from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.tasks.regress.regressor import concordance

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(250, 3)).round(4)
PRICE = (1_000 + 200 * (X @ [1, -2, 0.5] + RANDOM.standard_t(3, 250))).round(2)
RATING = (X[:, 0] * X[:, 1] + RANDOM.normal(0, 0.1, 250)).round(4)
TRAIN, TEST = slice(200), slice(200, None)


def lins(true, predicted):
    covariance = np.cov(true, predicted, bias=True)
    return 2 * covariance[0, 1] / (covariance.trace() + (true.mean() - predicted.mean()) ** 2)


@pytest.fixture
def regressed(trained, tmp_path):
    """Returns the summary, and each model's test records."""

    def run(models, columns=None, rating=RATING):
        rows = [
            {"id": f"{n:03}", "x0": x[0], "x1": x[1], "x2": x[2], "price": PRICE[n]}
            | {"rating": rating[n], "split": "train" if n < 200 else "test"}
            for n, x in enumerate(X)
        ]
        write_table(tmp_path / "list.csv", rows)
        dataset = {"path": "list.csv", "columns": columns or {"target": "price"}}
        dataset["features"] = {"numbers": {"columns": "x*"}}
        summary = trained({"d": dataset}, task="regress", models=models)
        folders = {label: tmp_path / "results/e" / label for label in summary["models"]}
        return summary, {k: read_jsonl(f / "predictions.jsonl") for k, f in folders.items()}

    return run


def test_each_loss_gives_what_scikit_learn_does(regressed):
    exact = {"model": "linear", "l2": 0, "tolerance": 1e-9}
    near = {"model": "knn", "k": 6, "standardize": False}
    summary, records = regressed(
        {
            "ridge": exact | {"l2": 0.5},
            "median_line": exact | {"loss": "absolute"},
            "concordant": exact | {"loss": "concordance"},
            "near_mean": near,
            "near_median": near | {"loss": "absolute"},
            "near_concordant": near | {"loss": "concordance"},
        }
    )
    values = {
        label: np.array([line["value"] for line in lines]) for label, lines in records.items()
    }
    scaled = X / X[TRAIN].std(axis=0)
    oracles = {
        "ridge": (Ridge(0.5 * 200), scaled),
        "median_line": (QuantileRegressor(alpha=0), X),
        "near_mean": (KNeighborsRegressor(6), X),
    }
    for label, (oracle, x) in oracles.items():
        expected = oracle.fit(x[TRAIN], PRICE[TRAIN]).predict(x[TEST])
        # The absolute loss is nearly flat about its minimum. The prices' deviation is 600.
        margin = 15 if label == "median_line" else 0.5
        np.testing.assert_allclose(values[label], expected, atol=margin, err_msg=label)
    neighbours = NearestNeighbors(n_neighbors=6).fit(X[TRAIN]).kneighbors(X[TEST])[1]
    np.testing.assert_allclose(values["near_median"], np.median(PRICE[neighbours], axis=1))
    np.testing.assert_allclose(values["mean"], PRICE[TRAIN].mean())
    assert values["near_concordant"].std() > 1.1 * values["near_mean"].std()

    def discordance(w):
        return -lins(PRICE[TRAIN], 200 * (X[TRAIN] @ w[:3] + w[3]))

    best = scipy.optimize.minimize(discordance, [1, -1, 0, 5], tol=1e-10).x
    np.testing.assert_allclose(values["concordant"], 200 * (X[TEST] @ best[:3] + best[3]), atol=1)

    true, predicted = PRICE[TEST], values["ridge"]
    assert summary["models"]["ridge"]["scores"] == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(true, predicted),
            "pearson": scipy.stats.pearsonr(true, predicted).statistic,
            "ccc": lins(true, predicted),
            "rmse": metrics.root_mean_squared_error(true, predicted),
        }
    )
    assert (summary["metric"], summary["lower_is_better"]) == ("mae", True)
    assert summary["models"]["mean"]["scores"]["pearson"] is None
    row = dict(zip(["x0", "x1", "x2"], X[200], strict=True))
    assert mmflow.load("results/e/ridge").predict(row)["value"] == pytest.approx(predicted[0])


@pytest.mark.parametrize("loss", ["squared", "absolute", "concordance"])
def test_a_network_learns_several_targets_with_gaps(regressed, loss):
    rating = [value if n % 5 else "" for n, value in enumerate(RATING)]
    models = {"mlp": {"loss": loss, "train": {"epochs": 40, "lr": 0.01}}, "linear": {}}
    models["stacking"] = {"members": ["mlp", "linear"]}
    summary, records = regressed(models, {"target": ["price", "rating"]}, rating)
    scores = summary["models"]["mlp"]["scores"]
    assert min(scores["pearson_rating"], scores["pearson_price"]) > 0.7
    assert summary["models"]["stacking"]["scores"]["pearson_rating"] > 0.7
    known = [line for line in records["mlp"] if line["truth"]["rating"] is not None]
    errors = [abs(line["truth"]["rating"] - line["values"]["rating"]) for line in known]
    assert (len(known), scores["mae_rating"]) == (40, pytest.approx(np.mean(errors)))
    assert scores["ccc"] == pytest.approx((scores["ccc_price"] + scores["ccc_rating"]) / 2)


def test_the_concordance_loss_is_lins():
    predicted, true = torch.tensor(X[:, :2]), torch.tensor(X[:, 1:] + X[:, :2] + 1)
    is_known = torch.arange(250)[:, None] < torch.tensor([250, 100])
    expected = [
        lins(true[:n, k].numpy(), predicted[:n, k].numpy()) for k, n in [(0, 250), (1, 100)]
    ]
    assert concordance(predicted, true, is_known).tolist() == pytest.approx(expected, abs=1e-6)


def test_labels_serve_as_the_target_if_they_are_numbers(regressed):
    summary, _ = regressed({"linear": {}}, {"label": "price"})
    assert summary["models"]["linear"]["scores"]["pearson"] > 0.7
    with pytest.raises(MmflowError, match=r"needs numbers.*task: classify"):
        regressed({"linear": {}}, {"label": "rating"}, ["good", "bad"] * 125)
