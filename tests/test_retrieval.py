"""`retrieve`, and zero-shot models."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import write_table
from PIL import Image

import mmflow
from mmflow import MmflowError
from mmflow.core.files import read_jsonl
from mmflow.core.hub import from_hub
from mmflow.models.coordinated import contrastive
from mmflow.models.ranks import ranks_of

SIGLIP = "google/siglip-base-patch16-224"
COLOURS = {"red": (220, 20, 20), "green": (20, 180, 20), "blue": (20, 20, 220)}


def test_ranks_equal_those_of_sorting(monkeypatch):
    monkeypatch.setattr("mmflow.models.ranks._SIMILARITIES_AT_ONCE", 50)
    random = np.random.default_rng(0)
    pictures, captions = random.integers(12, size=40), random.integers(30, size=40)
    a, b = random.normal(size=(12, 3)), random.normal(size=(30, 3))
    for (queries, ids), (candidates, others) in [
        [(a, pictures), (b, captions)],
        [(b, captions), (a, pictures)],
    ]:
        expected = []
        for row, query in enumerate(ids):
            order = sorted(set(others), key=lambda other: -queries[query] @ candidates[other])
            best = min(order.index(right) for right in others[ids == query])
            expected.append(None if query in ids[:row] else best + 1)
        assert ranks_of(queries[ids], candidates[others], ids, others) == expected
    collapsed = np.ones((5, 2))
    assert ranks_of(collapsed, collapsed, np.arange(5), np.arange(5)) == [5] * 5


def test_the_contrastive_loss_is_clips_and_spares_a_pictures_other_captions():
    a, b = F.normalize(torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0)), dim=2)
    similarity = (a @ b.T / 0.1).exp()
    for partners in (
        torch.eye(4, dtype=torch.bool),
        torch.arange(4)[:, None] // 2 == torch.arange(4) // 2,
    ):
        counted = similarity * (~partners | torch.eye(4, dtype=torch.bool))
        expected = sum(-(counted.diagonal() / counted.sum(dim)).log().mean() for dim in (0, 1)) / 2
        torch.testing.assert_close(contrastive(a, b, 0.1, partners), expected)


def test_pairs_without_labels_with_several_captions_each(trained, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(150):
        levels = random.integers(4, size=3)
        pixels = 60 * levels + random.integers(0, 20, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
        for opening in "a", "the", "some":
            words = " ".join(f"{name}{level}" for name, level in zip(COLOURS, levels, strict=True))
            rows.append({"image": f"{number}.png", "caption": f"{opening} {words} n{number}"})
    write_table(tmp_path / "list.csv", rows)
    dataset = {"path": "list.csv", "features": {"image": {"size": 8}, "text": {}}}
    encoders = {"image": {"kind": "cnn", "width": 16}}
    models = {"coordinated": {"encoders": encoders, "train": {"batch_size": 32, "lr": 0.01}}}
    summary = trained({"d": dataset}, task="retrieve", models=models)
    assert summary["metric"] == "text_to_image_recall_10"
    scores, chance = (summary["models"][label]["scores"] for label in ("coordinated", "chance"))
    assert min(scores["text_to_image_recall_5"], scores["image_to_text_recall_5"]) > 0.8
    assert chance["text_to_image_recall_10"] == pytest.approx(10 / 30, abs=0.15)
    lines = read_jsonl(tmp_path / "results/e/coordinated/predictions.jsonl")
    assert len(lines) == 90
    assert sum(line["ranks"]["image_to_text"] is not None for line in lines) == 30
    files = [tmp_path / f"{number}.png" for number in range(150)]
    found = mmflow.load("results/e/coordinated").retrieve({"text": rows[0]["caption"]}, files)
    assert str(files[0]) in [prediction["file"] for prediction in found[:10]]


@torch.no_grad()
def test_zero_shot_is_the_published_pair(trained, tmp_path):
    rows = []
    for number, (name, colour) in enumerate([*COLOURS.items()] * 2):
        Image.new("RGB", (90, 60), tuple(c + number for c in colour)).save(
            tmp_path / f"{number}.png"
        )
        rows.append({"image": f"{number}.png", "text": f"the colour {name}", "label": name})
        rows[-1]["split"] = "train" if number < 3 else "test"
    write_table(tmp_path / "list.csv", rows)
    image = {"kind": "pretrained", "name": SIGLIP, "precision": "fp32"}
    dataset = {"d": {"path": "list.csv", "features": {"image": image, "text": {}}}}
    summary = trained(dataset, models={"zero_shot": {"prompts": ["the colour {}"]}})
    assert summary["models"]["zero_shot"]["scores"]["accuracy"] == 1
    summary = trained(dataset, task="retrieve", models={"zero_shot": {}})
    assert summary["models"]["zero_shot"]["scores"]["text_to_image_recall_1"] == 1

    query, file = "a red square", tmp_path / "3.png"
    (found,) = mmflow.load("results/e/zero_shot").retrieve({"text": query}, [file])
    options = {"padding": "max_length", "return_tensors": "pt"}
    inputs = from_hub("AutoProcessor", SIGLIP, None)(Image.open(file), [query], **options)
    published = from_hub("AutoModel", SIGLIP, None)(**inputs)
    expected = (published.image_embeds @ published.text_embeds.T).item()
    assert found["similarity"] == pytest.approx(expected, abs=3e-3)


def test_zero_shot_says_which_features_it_needs(trained, tmp_path):
    write_table(tmp_path / "list.csv", [{"text": f"t{n}", "label": n % 2} for n in range(10)])
    with pytest.raises(MmflowError, match=r"pairs pictures with texts.*siglip"):
        trained({"d": {"path": "list.csv", "features": {"text": {}}}}, models={"zero_shot": {}})
