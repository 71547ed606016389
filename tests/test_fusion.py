"""Fusion networks, stacking, and the refit after cross-validation. The data are generated."""

import functools
import itertools
import shutil

import numpy as np
import pytest
import soundfile
import torch
from helpers import write_table
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import mmflow
from mmflow import MmflowError
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.files import read_json, read_jsonl
from mmflow.experiment.schedule import Schedule
from mmflow.models.augmentation import FrameAugmentation, PictureAugmentation, WaveformAugmentation
from mmflow.models.fusion import drop_modalities
from mmflow.models.fusion_layers import LowRankTensor
from mmflow.stages.prepare import prepare
from mmflow.stages.report import report
from mmflow.stages.train import train
from mmflow.tasks.classify.networks import Fusion
from mmflow.training.fit import run_fits


def write_arrays(folder, labels, **inputs):
    """Returns the dataset. An input is a list of arrays, with None for a row that lacks it."""
    rows = [{"id": f"r{n:04}", "label": label} for n, label in enumerate(labels)]
    write_table(folder / "list.csv", rows)
    for name, arrays in inputs.items():
        pairs = zip(rows, arrays, strict=True)
        np.savez(folder / name, **{row["id"]: a for row, a in pairs if a is not None})
    features = {name: {"modality": "array", "file": f"{name}.npz"} for name in inputs}
    return {"corpus": "manifest", "path": "list.csv", "features": features}


@pytest.fixture
def accuracies(project):
    """Trains models here, without Ray, and gives each one's test accuracy."""

    def of(dataset, models):
        experiment = {"dataset": "d", "task": "classify", "models": models}
        opened = project({"datasets": {"d": dataset}, "experiments": {"e": experiment}})
        prepare(opened, "d")
        schedule, scores = Schedule(parse_experiment(opened, "e")), {}
        for model in schedule.plan.models:
            (fit,) = schedule.finals(model)
            run_fits([fit], 1)
            guesses = [prediction["label"] for prediction in fit.predictions()]
            truths = schedule.data.values("label", fit.fold.test)
            scores[model.label] = metrics.accuracy_score(truths, guesses)
        return scores

    return of


def test_a_label_that_needs_two_inputs_together(accuracies, tmp_path):
    """Each input holds a bit, as a spike at any step of a sequence. The label is their XOR."""
    random = np.random.default_rng(0)
    bits = random.integers(2, size=(2, 1_000))

    def sequence(bit):
        steps = random.normal(0, 0.3, (random.integers(3, 9), 4))
        steps[random.integers(len(steps)), bit] += 4
        return steps

    dataset = write_arrays(
        tmp_path, bits[0] ^ bits[1], a=list(map(sequence, bits[0])), b=list(map(sequence, bits[1]))
    )
    short = {"train": {"epochs": 8}}
    models = {name: {"model": "mlp", "modalities": [name]} | short for name in "ab"}
    for method in "early", "late", "tensor", "attention":
        models[method] = {"model": "fusion", "method": method} | short
    scores = accuracies(dataset, models)
    assert min(scores["early"], scores["tensor"], scores["attention"]) > 0.95
    assert max(scores["a"], scores["b"], scores["late"]) < 0.62


def two_views(folder, rows, missing=0.0):
    """Two noisy views of four classes. The second is the clearer one, and can be missing."""
    random = np.random.default_rng(0)
    labels = random.integers(4, size=rows)
    a, b = (random.normal(size=(rows, 4)) + gain * np.eye(4)[labels] for gain in (1.2, 1.8))
    b = [None if random.random() < missing else vector for vector in b]
    return write_arrays(folder, labels, a=a, b=b), labels, a


def test_with_a_third_of_one_input_missing_fusion_beats_the_complete_one(accuracies, tmp_path):
    dataset, _, _ = two_views(tmp_path, 1_500, missing=1 / 3)
    models = {name: {"model": "linear", "modalities": [name]} for name in "ab"}
    methods = ["early", "late", "tensor", "attention"]
    for method in methods:
        models[method] = {"model": "fusion", "method": method, "width": 32, "train": {"epochs": 8}}
    scores = accuracies(dataset, models | {"stacking": {"members": ["a", "b"]}})
    for label in *methods, "stacking":
        assert scores[label] > max(scores["a"], scores["b"]) + 0.04, label


def test_an_encoder_of_sound_reads_the_sound_and_not_a_text_beside_it(accuracies, tmp_path):
    rows = []
    for number in range(40):
        pitch = np.arange(3_000) * (0.2 + 0.6 * (number % 2)) + number
        soundfile.write(tmp_path / f"{number}.wav", 0.3 * np.sin(pitch), 16_000)
        rows.append({"audio": f"{number}.wav", "text": "the same", "label": "ab"[number % 2]})
    write_table(tmp_path / "list.csv", rows)
    dataset = {"corpus": "manifest", "path": "list.csv", "features": {"audio": {}, "text": {}}}
    mlp = {"encoders": {"audio": "mlp"}, "train": {"epochs": 8, "batch_size": 4}}
    assert accuracies(dataset, {"mlp": mlp})["mlp"] == 1


def test_low_rank_fusion_is_a_linear_map_of_the_outer_product():
    fusion = LowRankTensor(3, 2, Fusion.Config(width=4, rank=2))
    vectors = list(torch.randn(3, 1, 4))
    appended = [torch.cat([vector[0], torch.ones(1)]) for vector in vectors]
    factors = [torch.cat([f.weight, f.bias[:, None]], 1).view(2, 4, 5) for f in fusion.factors]
    weights = torch.einsum("rhi,rhj,rhk->hijk", *factors) / 2
    expected = torch.einsum("hijk,i,j,k->h", weights, *appended)
    torch.testing.assert_close(fusion.fuse(vectors)[0], expected)


def test_modality_dropout_leaves_every_row_something():
    torch.manual_seed(0)
    is_present = torch.tensor([[True, True, False], [False, False, True]]).repeat(2_000, 1)
    is_kept = drop_modalities(is_present, 0.3)
    assert is_kept.any(dim=1).all()
    assert not (is_kept & ~is_present).any()
    assert is_kept[::2, 0].float().mean() == pytest.approx(0.7 + 0.3 * 0.3, abs=0.03)


def test_class_weights_find_a_rare_class_and_smoothing_limits_confidence(project, tmp_path):
    random = np.random.default_rng(0)
    labels = (random.random(800) < 0.08).astype(int)
    dataset = write_arrays(tmp_path, labels, a=random.normal(size=(800, 2)) + labels[:, None])
    models = {
        "plain": {"model": "mlp"},
        "weighted": {"model": "mlp", "class_weights": "balanced"},
        "smoothed": {"model": "mlp", "label_smoothing": 0.4},
    }
    models = {label: block | {"train": {"epochs": 6}} for label, block in models.items()}
    models["linear"] = {"class_weights": "balanced", "l2": 1e-6, "tolerance": 1e-8}
    experiment = {"dataset": "d", "task": "classify", "models": models, "split": {"validation": 0}}
    prepare(opened := project({"datasets": {"d": dataset}, "experiments": {"e": experiment}}), "d")
    schedule, rare = Schedule(parse_experiment(opened, "e")), {}
    for model in schedule.plan.models:
        run_fits([fit := schedule.finals(model)[0]], 1)
        rare[model.label] = np.array([p["probabilities"]["1"] for p in fit.predictions()])
    is_rare = labels[fit.fold.test] == 1
    assert np.mean(rare["weighted"][is_rare] > 0.5) > np.mean(rare["plain"][is_rare] > 0.5) + 0.3
    assert rare["plain"].min() < 0.03 < 0.12 < rare["smoothed"].min()
    train_x, test_x = (schedule.data.vectors("a", r) for r in (fit.fold.train, fit.fold.test))
    oracle = LogisticRegression(alpha=0, class_weight="balanced", tol=1e-8)
    oracle.fit(train_x, labels[fit.fold.train])
    np.testing.assert_allclose(rare["linear"], oracle.predict_proba(test_x)[:, 1], atol=5e-3)


def test_augmentation_changes_what_it_should():
    torch.manual_seed(0)
    pixels = torch.randint(256, (64, 8, 8, 3), dtype=torch.uint8)
    still = PictureAugmentation(crop=1, colour=0)
    assert torch.equal(still.apply(pixels, None)[0], pixels)
    changed = still.model_copy(update={"flip": True}).apply(pixels, None)[0]
    is_mirrored = (changed == pixels.flip(2)).flatten(1).all(dim=1)
    assert 16 < is_mirrored.sum() < 48
    assert torch.equal(changed[~is_mirrored], pixels[~is_mirrored])

    lengths = torch.tensor([8_000, 4_000])
    tone = torch.sin(torch.arange(8_000) / 5) * (torch.arange(8_000) < lengths[:, None])
    noisy, _ = WaveformAugmentation(gain=0, trim=0, noise=(10, 10)).apply(tone, lengths)
    ratios = 10 * (tone.square().sum(dim=1) / (noisy - tone).square().sum(dim=1)).log10()
    assert ratios.tolist() == pytest.approx([10, 10], abs=0.3)
    assert not noisy[1, 4_000:].any()

    frames, new_lengths = FrameAugmentation().apply(torch.ones(2, 200, 20), lengths // 40)
    assert (frames[0, : new_lengths[0]] == 0).any()
    assert not frames[1, new_lengths[1] :].any()


@pytest.fixture
def study(trained, tmp_path):
    """A cross-validated study of two inputs, and the labels and first input behind it."""
    dataset, labels, a = two_views(tmp_path, 300)
    models = {
        "a": {"model": "linear", "modalities": ["a"], "search": {"l2": [0.01, 100]}},
        "b": {"model": "knn", "modalities": ["b"], "k": 15},
        "fusion": {"model": "stacking", "members": ["a", "b"]},
    }
    return trained({"d": dataset}, models=models, split={"method": "kfold", "folds": 3}), labels, a


def test_a_studys_scores_are_scikit_learns_and_its_report_shows_each_input(study, tmp_path):
    summary = study[0]
    fused, lines = (
        summary["models"]["fusion"],
        read_jsonl(tmp_path / "results/e/fusion/predictions.jsonl"),
    )
    truths, guesses = ([line[key] for line in lines] for key in ("truth", "label"))
    probabilities = np.array([list(line["probabilities"].values()) for line in lines])
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    assert fused["scores"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truths, guesses),
            "macro_f1": metrics.f1_score(truths, guesses, average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(truths, guesses),
            "weighted_f1": metrics.f1_score(truths, guesses, average="weighted"),
            "roc_auc": metrics.roc_auc_score(truths, probabilities, multi_class="ovr"),
        },
        abs=1e-4,
    )
    by_class = zip(*metrics.precision_recall_fscore_support(truths, guesses), strict=True)
    for ours, (precision, recall, f1, size) in zip(
        fused["classes"].values(), by_class, strict=True
    ):
        assert list(ours.values()) == pytest.approx([size, precision, recall, f1])
    for removed, left in itertools.permutations("ab"):
        alone = summary["models"][left]["scores"]["accuracy"]
        assert fused["without"][removed]["score"] == pytest.approx(alone, abs=0.04)
    assert fused["without"]["b"]["p"] < 0.01
    report(Project())
    page = (tmp_path / "results/report.html").read_text()
    assert "What each input adds to fusion" in page
    assert "Scores for each class" in page


def test_the_stored_model_is_a_refit_on_all_the_data(study, tmp_path, capsys):
    _, labels, a = study
    model = mmflow.load("results/e/a")
    standardized = (a - a.mean(axis=0)) / a.std(axis=0)
    oracle = LogisticRegression(alpha=model.model.config.l2 * len(a), tol=1e-8)
    expected = oracle.fit(standardized, labels).predict_proba(standardized[:1])[0]
    found = model.predict({"a": a[0]})["probabilities"]
    assert list(found.values()) == pytest.approx(expected, abs=5e-3)
    sizes = [
        len(mmflow.load(f"results/e/b/{own}").model.facts["dense"]) for own in ("", "first_fold")
    ]
    assert sizes == [300, pytest.approx(200, abs=5)]
    assert mmflow.load("results/e/fusion").predict({"a": a[0]})["label"] == max(
        found, key=found.get
    )

    stored = read_json(tmp_path / "results/e/.written.json")
    shutil.rmtree(Project().cache / "fits")  # as in a clone, after `dvc pull`
    capsys.readouterr()
    train(Project(), "e")
    counts = [line.split()[1] for line in capsys.readouterr().err.splitlines() if "to run" in line]
    assert set(counts) == {"0"}
    assert read_json(tmp_path / "results/e/.written.json") == stored


def test_a_network_is_refitted_for_as_long_as_its_folds_did_best(project, tmp_path):
    models = {"mlp": {"train": {"epochs": 12, "lr": 0.03}}}
    experiment = {"dataset": "d", "task": "classify", "models": models}
    experiment["split"] = {"method": "kfold", "folds": 3}
    params = {"datasets": {"d": two_views(tmp_path, 150)[0]}, "experiments": {"e": experiment}}
    prepare(opened := project(params), "d")
    schedule = Schedule(parse_experiment(opened, "e"))
    plan = schedule.plan.models[0]
    assert not schedule.refits(plan)
    run_fits(schedule.finals(plan), 1)
    run_fits(refits := schedule.refits(plan), 1)
    best = [read_json(fit.folder / "fit.json")["best_epoch"] for fit in schedule.finals(plan)]
    assert len(refits[0].fold.train) == 150
    assert read_jsonl(refits[0].folder / "curve.jsonl")[-1]["epoch"] == np.median(best) < 12


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"model": "stacking", "members": ["a", "c"]}, "no model that can be a member.*'c'"),
        ({"model": "stacking", "members": ["a", "most_frequent"]}, "can be a member"),
        ({"augment": ["a"]}, "no input with an encoder"),
        ({"augment": ["a"], "encoders": {"a": "mlp"}}, "only pictures, videos and sounds"),
        ({"model": "linear", "class_weights": {"7": 2}}, "no training example has '7'"),
    ],
)
def test_mistakes_are_explained(trained, tmp_path, block, message):
    run = functools.partial(trained, {"d": two_views(tmp_path, 40)[0]})
    with pytest.raises(MmflowError, match=message):
        run(models={"a": {"model": "linear"}, "fusion": block})
