"""The models of the task vqa: their scores, their supervision, and their use."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import fit_labels, make_project
from PIL import Image
from typer.testing import CliRunner

import mmflow
from mmflow.cli import app
from mmflow.cluster.stored_fits import Job, Sender, restore_fits
from mmflow.commands.evaluate import evaluate
from mmflow.commands.inspect import inspect
from mmflow.config.experiments import parse_experiment
from mmflow.config.project import Project
from mmflow.core.errors import MmflowError
from mmflow.core.files import read_json, read_jsonl
from mmflow.core.storage import Storage
from mmflow.data.clevr.world import CLEVR
from mmflow.data.shards import Dataset
from mmflow.demo.clevr import ClevrCorpus
from mmflow.experiment.results import write_results
from mmflow.experiment.schedule import Schedule
from mmflow.experiment.scoring import describe_models
from mmflow.report.page import render_page
from mmflow.report.scores import leaderboard
from mmflow.stages.prepare import prepare
from mmflow.stages.train import debug
from mmflow.tasks.vqa.answers import credit, normalize
from mmflow.tasks.vqa.attention.counting import Counter
from mmflow.tasks.vqa.attention.mfb import FactorizedPooling, Mfb
from mmflow.tasks.vqa.encoders import Regions, Words
from mmflow.tasks.vqa.objects import count_matches
from mmflow.tasks.vqa.reasoning.parsing import shown_programs
from mmflow.training.fit import new_model, run_fits
from mmflow.training.seen import content_hashes
from mmflow.training.trainer import total_loss

BRIEF = {"train": {"epochs": 2, "batch_size": 16}}
PARTS = {
    "detector": {"width": 8} | BRIEF,
    "positions": {"model": "detector", "attributes": False, "width": 8} | BRIEF,
}
ON_OBJECTS = {"detector": "detector", "width": 16}
MODELS = {
    "question_only": {},
    **dict.fromkeys(["cnn_lstm", "stacked_attention", "coattention", "ban", "mfb"], ON_OBJECTS),
    **dict.fromkeys(["mfh", "bottom_up_top_down"], ON_OBJECTS),
    "alternating": {"model": "coattention", "attention": "alternating"} | ON_OBJECTS,
    "flat": {"model": "coattention", "hierarchical": False, "width": 16},
    "nmn": {"width": 8},
    "n2nmn": {"width": 8, "cloning": 1, "samples": 2, "longest": 12},
    "iep": {"width": 4, "programs": 10, "longest": 12},
    "ns_vqa": {"detector": "detector", "programs": 10, "samples": 2},
    "ns_cl": {"detector": "positions", "programs": None, "curriculum": 1, "channels": 8},
    "ns_cl_parser": {"model": "ns_cl", "detector": "positions", "samples": 2},
}


def params_for(corpus, models, size=(48, 32), **experiment):
    features = {"image": {"kind": "picture", "size": list(size)}}
    return {
        "datasets": {"d": {"corpus": "clevr", "path": str(corpus), "features": features}},
        "experiments": {"e": {"dataset": "d", "task": "vqa", "models": models} | experiment},
    }


def schedule_in(folder, params):
    """The project and its schedule, with the dependencies trained."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(make_project(folder, params))
        prepare(project := Project(), "d")
        schedule = Schedule(parse_experiment(project, "e"))
    for fit in (fit for model in schedule.plan.models for fit in schedule.early(model)):
        run_fits([fit], 1)
    return project, schedule


def plan_of(schedule, label):
    return next(model for model in schedule.plan.models if model.label == label)


def untrained(schedule, label):
    """With weights shaken, so that none hides behind a start at zero."""
    plan = plan_of(schedule, label)
    model = new_model(schedule.finals(plan)[0], plan.kind, schedule.data).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += (
                0.05
                * torch.randn_like(parameter)
                * (parameter.any(-1, True) | (parameter.ndim != 2))
            )
    return model


def trained_weights(schedule, label):
    run_fits([fit := schedule.finals(plan_of(schedule, label))[0]], 1)
    answers = [line | {"measures": None} for line in fit.predictions()]  # which use the truth
    return (fit.folder / "model/weights.safetensors").read_bytes(), answers


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    ClevrCorpus(scenes=15, questions=5, width=48).write(folder := tmp_path_factory.mktemp("clevr"))
    return folder


def zoo_in(folder, corpus):
    models = PARTS | {label: settings | BRIEF for label, settings in MODELS.items()}
    models["detector"] = models["detector"] | {
        "train": {"epochs": 40, "lr": 0.02}
    }  # so counts differ
    split = {"method": "given", "validation": 0}
    return schedule_in(folder, params_for(corpus, models, split=split))[1]


@pytest.fixture(scope="module")
def zoo(corpus, tmp_path_factory):
    return zoo_in(tmp_path_factory.mktemp("zoo"), corpus)


@pytest.mark.parametrize(
    ("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1), (10, 1)]
)
def test_soft_accuracy_is_the_published_table(matches, score):
    assert credit("2", "2", ["2"] * matches + ["3"] * (10 - matches)) == pytest.approx(score)


def test_answers_are_normalised_unless_all_agree():
    for raw, normal in [
        ("The Two dogs.", "2 dogs"),
        ("t-shirt", "t shirt"),
        ("1,000", "1000"),
        ("3.5", "3.5"),
        ("yes, it is", "yes it is"),
        ("dont know", "don't know"),
        ("none", "0"),
    ]:
        assert normalize(raw) == normal
    assert credit("two", "2", ["2"] * 9 + ["3"]) == 1
    assert credit("two", "2", ["2"] * 10) == 0
    assert (credit("a", "A ", None), credit("c", "C++", None), credit(None, "x", None)) == (1, 0, 0)


def test_an_answer_outside_the_vocabulary_stays_in_the_denominator(zoo):
    plan, rows = plan_of(zoo, "question_only"), np.arange(len(zoo.data))
    config = plan.kind.Config(answers=1)
    model = plan.kind(config, plan.kind.survey(config, zoo.data, rows))
    measured = zoo.plan.task.measure(zoo.data, zoo.plan.task.evaluate(model, zoo.data, rows))
    (only,) = model.facts["answers"]
    assert measured["accuracy"].sums() == [zoo.data.values("label").count(only), 75]
    assert measured["accuracy_exist"].sums()[1] == zoo.data.values("question_type").count("exist")


@pytest.mark.parametrize("label", MODELS)
def test_padding_and_batch_composition_change_no_answer(zoo, label):
    model, rows = untrained(zoo, label), np.arange(0, 75, 7)
    if label == "ban":
        assert not model.inputs(zoo.data, rows)["region_mask"].all()
    for row, together in zip(rows, model.predict(zoo.data, rows), strict=True):
        (alone,) = model.predict(zoo.data, np.array([row]))
        assert alone == pytest.approx(together, abs=2e-4)
        assert label in ("question_only", "cnn_lstm") or model.explain(zoo.data, row)


def test_ban_is_its_equations(zoo):
    model, q, v = untrained(zoo, "ban"), torch.randn(1, 3, 16), torch.randn(1, 4, 16)
    words, regions = (
        Words(q, q, torch.ones(1, 3) > 0, q[:, -1]),
        Regions(v, torch.ones(1, 4) > 0, v),
    )
    logits = torch.einsum("gk,ik,jk->gij", model.p[:, 0], model.u(q[0]), model.v(v[0]))
    boxes = torch.tensor([[[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.5], [0.5, 0.5, 1, 1], [0.6, 0, 1, 0.3]]])
    regions = regions._replace(boxes=boxes)
    for g, attention in enumerate(logits.flatten(1).softmax(1).view(-1, 3, 4)):
        pooled = torch.einsum(
            "ij,ik,jk->k", attention, model.pool_u[g](q[0]), model.pool_v[g](v[0])
        )
        count = model.counter(logits[g].amax(0).sigmoid()[None], boxes)
        q = q + model.back[g](pooled) + model.of_count[g](count).relu()
    assert torch.allclose(model.answer(words, regions)[0], model.classifier(q.mean(1)), atol=1e-5)


def test_the_counter_counts_objects_and_not_proposals():
    random = np.random.default_rng(0)
    for _ in range(20):
        places = random.integers(5, size=random.integers(1, 11))  # one place, one object
        is_attended = (random.random(5) < 0.6)[places]
        boxes = torch.tensor([[[n / 5, 0, (n + 0.9) / 5, 1] for n in places.tolist()]])
        found = Counter()(torch.tensor(is_attended).float()[None], boxes)[0]
        expected = F.one_hot(torch.tensor(len(set(places[is_attended]))), 11)
        assert torch.allclose(found, expected.float(), atol=0.01)


def test_mfb_is_a_low_rank_bilinear_form_with_a_finite_slope_at_zero():
    pooling = FactorizedPooling((4, 5), Mfb.Config(factors=3, outputs=6), blocks=1)
    x, y = (100 * torch.randn(size) for size in (4, 5))
    u, v = (
        torch.cat([side[0].weight, side[0].bias[:, None]], 1)
        for side in (pooling.of_x, pooling.of_y)
    )
    forms = torch.einsum("koi,koj->oij", u.view(3, 6, 5), v.view(3, 6, 6))
    z = forms @ F.pad(y, (0, 1), value=1) @ F.pad(x, (0, 1), value=1)
    expected = F.normalize(z.sign() * z.abs().sqrt(), dim=0) * 6**0.5
    assert torch.allclose(pooling(x, y), expected, atol=1e-3)
    torch.nn.init.zeros_(pooling.of_x[0].bias)
    pooling(zero := torch.zeros(4, requires_grad=True), y).sum().backward()
    assert zero.grad.isfinite().all()


def test_batched_iep_equals_a_recursion_over_plain_convolutions(zoo):
    model, rows = untrained(zoo, "iep"), np.arange(20)
    batch, tokens = model.inputs(zoo.data, rows), model.collator.programs(zoo.data, rows)
    cells = model.regions(batch).values

    def convolve(bank, token, x, size):
        weight = bank.weight[token].view(size, size, len(x), -1).permute(3, 2, 0, 1)
        return F.conv2d(x, weight, bank.bias[token, 0], padding="same")

    def module(program, image):
        token = next(program)
        inputs = [module(program, image) for _ in range(CLEVR.grammar.arity[token])] or [image]
        x = convolve(model.join, token, torch.cat(inputs), 1).relu() if inputs[1:] else inputs[0]
        return (
            x + convolve(model.second, token, convolve(model.first, token, x, 3).relu(), 3)
        ).relu()

    known = tokens[:, 0] >= 0
    parsed = model.parse(batch)._replace(tokens=tokens[known])
    seen = []
    model.expand.register_forward_hook(lambda layer, inputs, output: seen.append(inputs[0]))
    model.run(cells[known], parsed)
    for own, program, image in zip(seen[0], tokens[known], cells[known], strict=True):
        expected = module(iter(program), image.T.unflatten(1, model.shape))
        assert torch.allclose(own, expected.flatten(1).T, atol=1e-4)


@pytest.mark.parametrize("label", ["nmn", "n2nmn", "iep"])
def test_batched_modules_have_the_gradient_of_one_question_at_a_time(zoo, label):
    model, rows = untrained(zoo, label), zoo.splitter.folds[0].train[:15]
    if label != "nmn":
        rows = rows[model.collator.programs(zoo.data, rows)[:, 0] >= 0]

    def gradient(rows):
        loss = total_loss(model.loss(model.inputs(zoo.data, rows) | model.targets(zoo.data, rows)))
        gradients = torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    apart = sum(gradient(rows[[n]]) for n in range(len(rows))) / len(rows)
    assert (gradient(rows) - apart).norm() < 1e-4 * apart.norm()


def changed(corpus, folder, name, change):
    shutil.copytree(corpus, folder / "raw")
    for file in (folder / "raw" / name).iterdir():
        whole = read_json(file)
        for item in whole[name]:
            change(item)
        file.write_text(json.dumps(whole))
    return zoo_in(folder, folder / "raw")


def test_scrambled_attributes_leave_all_but_their_learners_unchanged(zoo, corpus, tmp_path):
    random = np.random.default_rng(0)

    def scramble(scene):
        for thing in scene["objects"]:
            thing |= {name: str(random.choice(values)) for name, values in CLEVR.attributes.items()}
            thing["3d_coords"] = random.random(3).tolist()

    other = changed(corpus, tmp_path, "scenes", scramble)
    for label in "positions", "ns_cl", "ns_cl_parser", "nmn", "n2nmn", "iep":
        assert trained_weights(other, label) == trained_weights(zoo, label), label
    assert trained_weights(other, "detector")[0] != trained_weights(zoo, "detector")[0]


def test_only_the_programs_that_a_model_is_shown_matter(zoo, corpus, tmp_path):
    train = zoo.splitter.folds[0].train
    shown = zoo.data.values("id", shown_programs(untrained(zoo, "ns_vqa"), zoo.data, train))
    assert len(shown) == 10

    def garble(question):
        if f"{question['split']}-{question['question_index']:07}" not in shown:
            question["program"] = [
                {"function": "scene", "inputs": []},
                {"function": "count", "inputs": [0]},
            ]
        if question["split"] == "val":
            question["answer"] = "7"

    other = changed(corpus, tmp_path, "questions", garble)
    for label in "ns_vqa", "iep", "ns_cl_parser", "nmn":
        assert trained_weights(other, label) == trained_weights(zoo, label), label
    assert trained_weights(other, "n2nmn")[0] != trained_weights(zoo, "n2nmn")[0]


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"ban": {"detector": "d"}}, r"Add `d: \{model: detector\}`"),
        (PARTS | {"ns_cl": {"detector": "detector"}}, "needs one with `attributes: false`"),
        (PARTS | {"ns_vqa": {"detector": "positions"}}, "`attributes: true`"),
        ({"detector": {"search": {"width": [4, 8]}}, "ban": ON_OBJECTS}, "has a `search`"),
    ],
)
def test_a_part_that_will_not_do_is_refused_before_any_work(project, corpus, models, message):
    with pytest.raises(MmflowError, match=message):
        parse_experiment(project(params_for(corpus, models)), "e")


def test_each_fold_gets_a_detector_that_has_not_seen_its_test_images(corpus, tmp_path, monkeypatch):
    models = {"detector": PARTS["detector"], "ban": ON_OBJECTS | BRIEF}
    split = {"method": "kfold", "folds": 3}
    project, schedule = schedule_in(tmp_path, params_for(corpus, models, split=split))
    for fit in schedule.finals(plan_of(schedule, "ban")):
        seen = np.load(fit.dependencies["detector"] / "seen.npy")
        assert np.isin(content_hashes(schedule.data, fit.fold.train), seen).all()
        assert not np.isin(content_hashes(schedule.data, fit.fold.test), seen).any()
    monkeypatch.chdir(tmp_path)
    debug(project, "e", "ban")

    # As on a node that has none of the driver's files.
    run_fits([here := replace(fit, folder=tmp_path / "here")], 1)
    order = Job([fit], storage := Storage(tmp_path / "storage"), Sender(storage).send([fit]))
    shutil.rmtree(project.cache)
    shutil.rmtree(project.shards)
    order.run(1)
    restore_fits(storage, [fit])
    assert fit.predictions() == here.predictions()


def test_each_true_object_is_matched_once():
    thing = {"size": "small", "color": "gray", "material": "rubber", "shape": "cube"}
    found = [thing | {"centre": centre} for centre in ([0.5, 0.5], [0.53, 0.5], [0.9, 0.9])]
    truth = np.array([[0, 2, 10, 12], [0, 3, 10, 12]])
    assert count_matches(found, np.array([[0.51, 0.5], [0.47, 0.5]]), None, CLEVR) == 2
    assert count_matches(found, np.array([[0.51, 0.5], [0.47, 0.5]]), truth, CLEVR) == 1
    assert count_matches([], np.array([[0.51, 0.5]]), truth[:1], CLEVR) == 0


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A project whose symbolic models have learned, with its summary."""
    folder = tmp_path_factory.mktemp("learned")
    ClevrCorpus(scenes=700, objects=(2, 3), questions=5).write(raw := folder / "raw")
    unasked = {"question": "Is there a <b>cube</b>?", "image_filename": "CLEVR_val_000000.png"}
    (raw / "questions/CLEVR_test_questions.json").write_text(json.dumps({"questions": [unasked]}))
    finder = {"width": 24, "average": True, "train": {"epochs": 12, "lr": 0.01}}
    parser = {"train": {"epochs": 3, "batch_size": 32, "lr": 0.01}}
    models = {
        "detector": finder,
        "positions": {
            "model": "detector",
            "attributes": False,
            "width": 12,
            "train": {"epochs": 4, "lr": 0.01},
        },
        "ns_vqa": {"detector": "detector"} | parser,
        "few": {
            "model": "ns_vqa",
            "programs": 100,
            "samples": 4,
            "train": parser["train"] | {"epochs": 5},
        },
        "ns_cl": {"detector": "positions", "programs": None, "channels": 32, "curriculum": 1}
        | parser,
        "mfb": ON_OBJECTS | {"train": {"epochs": 1}},
    }
    project, schedule = schedule_in(
        folder, params_for(raw, models, (96, 64), split={"validation": 0})
    )
    for model in schedule.plan.models:
        run_fits(schedule.finals(model), 1)
    return project, write_results(project, schedule, describe_models(schedule))


def test_the_symbolic_models_learn_and_account_for_their_errors(learned):
    project, summary = learned
    scores = read_json(project.metrics / "e.json")
    assert scores["detector"]["object_f1"] > 0.9
    assert scores["ns_vqa"]["accuracy"] > 0.85 > 0.4 > scores["most_frequent"]["accuracy"]
    errors = sum(score for name, score in scores["ns_vqa"].items() if name.startswith("errors"))
    assert errors == pytest.approx(1 - scores["ns_vqa"]["accuracy"])
    assert scores["few"]["accuracy"] > 0.8
    assert scores["ns_cl"]["concept_accuracy"] > 0.7
    assert not any("detector" in test["models"] for test in summary["comparisons"])
    page = render_page(project.results, {"e": summary})
    for title in "types", "programs", "detector: objects", "mfb: gallery", "ns_cl: gallery":
        assert f'alt="{title}"' in page
    (line,) = read_jsonl(project.results / "e/ns_vqa/unlabelled.jsonl")
    assert line["id"] == "test-0000000"


def test_predict_answers_shows_its_steps_and_names_unknown_words(learned, tmp_path, monkeypatch):
    project = learned[0]
    image, model = (
        project.root / "raw/images/val/CLEVR_val_000003.png",
        project.results / "e/ns_vqa",
    )
    objects = read_json(project.root / "raw/scenes/CLEVR_val_scenes.json")["scenes"][3]["objects"]
    absent = next(
        c for c in CLEVR.attributes["color"] if all(thing["color"] != c for thing in objects)
    )
    questions = [
        f"Are there any {objects[0]['color']} things?",
        f"What shape is the {absent} thing?",
        "Is there a zebra?",
    ]
    options = [part for question in questions for part in ("--question", question)]
    done = CliRunner().invoke(
        app, ["predict", str(model), str(image), *options, "--out", str(tmp_path)]
    )
    exists, invalid, odd = map(json.loads, done.stdout.splitlines())
    assert (exists["answer"], exists["program"]) == (
        "yes",
        f"exist(filter_color[{objects[0]['color']}](scene))",
    )
    assert len(exists["steps"][0]["objects"]) == len(objects)
    assert (invalid["answer"], invalid["invalid"]) == (None, True)
    assert (exists["unknown_words"], odd["unknown_words"]) == ([], ["zebra"])
    assert len({Image.open(own["picture"]).filename for own in (exists, invalid, odd)}) == 3

    for label in "mfb", "ns_cl":
        stored = read_jsonl(project.results / "e" / label / "predictions.jsonl")[15]
        question = read_json(project.root / "raw/questions/CLEVR_val_questions.json")["questions"][
            15
        ]
        given = {"image": np.asarray(Image.open(image)), "question": question["question"]}
        found = mmflow.load(project.results / "e" / label).predict(given, out=tmp_path)
        assert found["answer"] == stored["answer"]
        assert found["confidence"] == pytest.approx(stored["confidence"], abs=2e-4)
    assert len(mmflow.load(project.results / "e/detector").predict(image)["objects"]) == len(
        objects
    )
    with pytest.raises(MmflowError, match="Give one with --question"):
        mmflow.load(model).predict(image)
    with pytest.raises(MmflowError, match="give it a `detector`"):
        mmflow.load(project.results / "e/few").predict(image, question="Is there a cube?")

    summary = read_json(project.results / "e/summary.json")
    assert [summary["models"][own]["role"] for own in ("few", "ns_vqa")] == ["ceiling", "model"]
    assert leaderboard(summary)[1][-1][0] == "few"

    monkeypatch.chdir(project.root)
    inspect(project, "d")
    scores = evaluate(mmflow.load(model), "d", None)
    assert scores["accuracy"] == read_json(project.metrics / "e.json")["ns_vqa"]["accuracy"]


def test_a_manifest_with_stored_regions_trains_and_predicts(tmp_path):
    random, rows = np.random.default_rng(0), ["regions,question,answer"]
    for number in range(60):
        features = random.normal(size=(random.integers(2, 6), 8))
        features[:, 0] = 5 * (-1) ** number
        np.savez(
            tmp_path / f"{number}.npz", features=features, boxes=random.random((len(features), 4))
        )
        rows.append(f"{number}.npz,Which is it?,{['Even', 'Odd'][number % 2]}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    params = params_for(
        "list.csv", {"bottom_up_top_down": {"width": 16, "train": {"batch_size": 8, "lr": 0.01}}}
    )
    params["datasets"]["d"] |= {"corpus": "manifest", "features": {"regions": {}}}
    schedule = schedule_in(tmp_path, params)[1]
    run_fits([fit := schedule.finals(schedule.plan.models[0])[0]], 1)
    found = mmflow.load(fit.folder / "model").predict(
        tmp_path / "7.npz", question="Which?", out=tmp_path
    )
    assert found["answer"] == "odd"


def test_ns_vqa_learns_a_world_of_other_attributes_from_pixels(tmp_path):
    ClevrCorpus(world="toys", scenes=500, objects=(2, 3), questions=5).write(
        raw := tmp_path / "raw"
    )
    models = {
        "detector": {"width": 24, "train": {"epochs": 12, "lr": 0.01}},
        "ns_vqa": {"detector": "detector", "train": {"epochs": 4, "batch_size": 32, "lr": 0.01}},
    }
    project, schedule = schedule_in(
        tmp_path, params_for(raw, models, (96, 64), split={"validation": 0})
    )
    for model in schedule.plan.models:
        run_fits(schedule.finals(model), 1)
    write_results(project, schedule, describe_models(schedule))
    assert read_json(project.metrics / "e.json")["ns_vqa"]["accuracy"] > 0.85
    found = mmflow.load(project.results / "e/ns_vqa").predict(
        raw / "images/val/CLEVR_val_000000.png", question="How many lime green things are there?"
    )
    assert found["program"] == "count(filter_paint[lime green](scene))"
    assert found["steps"][0]["objects"][0].keys() >= {"paint", "pattern", "toy"}


def test_vqa_rad_with_pretrained_encoders(corpora, project, tmp_path):
    """On its first images. A frozen encoder's cached states give what the encoder itself does."""
    raw = tmp_path / "raw"
    raw.mkdir()
    for name in "trainset.json", "testset.json":
        shutil.copy(corpora / "vqa-rad" / name, raw)
    for file in sorted((corpora / "vqa-rad/images").iterdir())[:12]:
        shutil.copy(file, raw)
    encoder = {"kind": "huggingface", "name": "sentence-transformers/all-MiniLM-L6-v2"}
    ban = {"text_encoder": encoder, "width": 32, "loss": "softmax", "train": {"epochs": 30}}
    params = params_for(raw, {"ban": ban}, split={"validation": 0})
    features = {"image": {"kind": "grid", "size": 128, "cells": 3}}
    params["datasets"]["d"] |= {"corpus": "vqa_rad", "features": features}
    scores = fit_labels(project(params))["models"]["ban"]["scores"]
    assert list(scores) == ["accuracy", "accuracy_closed", "accuracy_open"]

    data, model = Dataset.open(tmp_path / "data/shards/d"), mmflow.load("results/e/ban")
    assert set(data.sides["images"].arrays("boxes").lengths) == {9}
    for stored in read_jsonl(tmp_path / "results/e/ban/predictions.jsonl")[:3]:
        row = np.array([data.values("id").index(stored["id"])])
        image, question = (data.values(name, row)[0] for name in ("image_id", "text"))
        found = model.predict(raw / f"{image}.jpg", question=question, out=tmp_path / "seen")
        assert (found["answer"], found["unknown_words"]) == (stored["answer"], [])
        assert found["confidence"] == pytest.approx(stored["confidence"], abs=0.02)
    assert 'alt="ban: gallery"' in render_page(
        tmp_path / "results", {"e": read_json(tmp_path / "results/e/summary.json")}
    )
