"""Any number of named inputs, from the table to a prediction."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from documents import blocks
from helpers import write_noise, write_table
from PIL import Image
from sklearn import impute, linear_model, pipeline, preprocessing
from typer.testing import CliRunner

import mmflow
from mmflow import MmflowError
from mmflow.cli import app
from mmflow.commands.check import check
from mmflow.commands.inspect import inspect
from mmflow.config.project import Project
from mmflow.core.files import read_jsonl
from mmflow.data.shards import METADATA
from mmflow.pyfunc import _load_pyfunc

NUMBERS = {"modality": "numbers", "columns": "x*"}


def patients(count=80):
    """The label follows x1, which has gaps; x2 is noise on another scale."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        label = number % 2
        rows.append(
            {
                "id": f"p{number:03}",
                "x1": "" if number % 7 == 0 else round(random.normal(2 * label), 3),
                "x2": round(random.normal(0, 1_000)),
                "site": ("Oslo", "Lima", "")[number % 3],
                "title": f"visit {number}",
                "note": ("feels well", "feels ill")[label],
                "label": ("well", "ill")[label],
                "split": "test" if number % 4 > 2 or number % 8 == 0 else "train",
            }
        )
    return rows


def predicted(*arguments):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], catch_exceptions=False)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_gaps_in_numbers_are_filled_as_scikit_learn_does(tmp_path, trained):
    table = pd.read_csv(write_table(tmp_path / "list.csv", patients()))
    trained({"d": {"path": "list.csv", "features": {"x": NUMBERS}}}, models={"linear": {}})
    train, test = (table[table.split == split] for split in ("train", "test"))
    steps = impute.SimpleImputer(), preprocessing.StandardScaler()
    # Two outputs of a softmax pay half of the penalty that one logistic output does.
    oracle = pipeline.make_pipeline(*steps, linear_model.LogisticRegression(C=2, tol=1e-8))
    expected = oracle.fit(train[["x1", "x2"]], train.label).predict_proba(test[["x1", "x2"]])
    lines = read_jsonl(tmp_path / "results/e/linear/predictions.jsonl")
    np.testing.assert_allclose([own["confidence"] for own in lines], expected.max(1), atol=5e-3)

    served = _load_pyfunc("results/e/linear").predict(test)
    assert [own["confidence"] for own in served] == [own["confidence"] for own in lines]
    model, first = mmflow.load("results/e/linear"), lines[0]["confidence"]
    x2 = int(test.x2.iloc[0])  # whose x1 is a gap
    for given in {"x": [None, x2]}, {"x": {"X2": x2, "x1": "NA"}}, {"x1": np.nan, "x2": x2}:
        assert model.predict(given)["confidence"] == first
    for arguments in ["--input", f"x=,{x2}"], ["--input", "x1=", "--input", f"x2={x2}"]:
        assert predicted("results/e/linear", *arguments)[0]["confidence"] == first
    for given, message in ({"x2": 3}, "lacks x1"), ({"x": [1]}, "one for each of x1, x2"):
        with pytest.raises(MmflowError, match=message):
            model.predict(given)


def test_two_texts_and_categories_stay_apart(tmp_path, trained):
    write_table(tmp_path / "list.csv", patients())
    features = {name: {"modality": "text"} for name in ("title", "note")}
    features["site"] = {"modality": "categories"}
    models = {name: {"model": "linear", "modalities": [name]} for name in features}
    models |= {"knn": {}, "linear": {}}
    models["coordinated"] = {"modalities": ["title", "note"], "train": {"epochs": 1}}
    summary = trained({"d": {"path": "list.csv", "features": features}}, models=models)
    scores = {label: entry["scores"]["accuracy"] for label, entry in summary["models"].items()}
    assert scores["note"] == scores["linear"] == 1
    assert max(scores["title"], scores["site"]) < 0.8
    assert (tmp_path / "results/e/site/figures/templates-site.png").exists()

    model = mmflow.load("results/e/linear")
    given = {"title": "feels well", "note": "feels ill", "site": "a new place"}
    assert model.predict(given)["label"] == "ill"
    assert predicted("results/e/note", "--text", "feels ill")[0]["label"] == "ill"
    with pytest.raises(MmflowError, match=r"could be note or title.*--input note="):
        model.pair_up([], ["feels ill"])
    with pytest.raises(MmflowError, match="lacks site"):
        model.predict({"title": "a", "note": "b"})


def test_two_cameras_of_which_one_can_be_missing(tmp_path, trained, capsys):
    rows = []
    for number in range(30):
        for side, shade in ("left", 40 + 150 * (number % 2) + number), ("right", 3 * number):
            Image.new("RGB", (8, 8), (shade, 0, 0)).save(tmp_path / f"{side}{number}.png")
        right = f"right{number}.png" * bool(number % 3)
        rows.append({"left": f"left{number}.png", "right": right, "label": "ab"[number % 2]})
    write_table(tmp_path / "list.csv", rows)
    features = {side: {"modality": "image", "size": 4} for side in ("left", "right")}
    dataset = {"path": "list.csv", "features": features}
    summary = trained({"d": dataset}, models={"linear": {}, "knn": {}})
    assert summary["split"]["examples"] == 30
    assert summary["models"]["linear"]["scores"]["accuracy"] == 1
    inspect(Project(), "d")
    assert "10 examples lack right." in capsys.readouterr().out

    model = mmflow.load("results/e/linear")
    both, alone = model.predict(
        [{"left": "left1.png", "right": "right1.png"}, {"left": "left0.png"}]
    )
    assert (both["label"], alone["label"]) == ("b", "a")
    with pytest.raises(MmflowError, match="lacks left"):
        model.predict({"right": "right1.png"})
    with pytest.raises(MmflowError, match="could be left or right"):
        model.predict("left1.png")

    features["right"]["required"] = True
    assert trained({"d": dataset}, models={"knn": {}})["split"]["examples"] == 20


def test_arrays_come_from_files_cells_and_aligned_files(tmp_path, prepared):
    random = np.random.default_rng(0)
    frames = [random.normal(size=(length, 3)).astype(np.float32) for length in (2, 5, 4)]
    vectors = np.stack([own[0] for own in frames])
    np.save(tmp_path / "all.npy", vectors)
    np.savez(tmp_path / "by_id.npz", c=frames[2], a=frames[0])
    joined = {"id": ["c", "a"], "lengths": [4, 2], "face": np.concatenate([frames[2], frames[0]])}
    np.savez(tmp_path / "joined.npz", **joined)
    rows = []
    for name, own in zip("abc", frames, strict=True):
        np.save(tmp_path / f"{name}.npy", own)
        np.savez(tmp_path / f"{name}.npz", other=np.zeros(2), wanted=own)
        header = "frame, timestamp, confidence, success, AU01_r, AU02_r, AU04_r, AU01_c\n"
        lines = (f"{n}, {n / 30}, 1, 1, {a}, {b}, {c}, 0\n" for n, (a, b, c) in enumerate(own))
        (tmp_path / f"{name}.openface.csv").write_text(header + "".join(lines))
        values = ";".join(map(str, own[0]))
        (tmp_path / f"{name}.smile.csv").write_text(f"name;frameTime;a;b;c\n'unknown';0;{values}\n")
        rows.append({"id": name, "file": f"{name}.npy", "cell": json.dumps(own.tolist())})
    write_table(tmp_path / "list.csv", rows)
    inputs = {
        "file": {},
        "cell": {},
        "keyed": {"pattern": "{id}.npz", "key": "wanted"},
        "openface": {"pattern": "{id}.openface.csv", "select": "AU*_r"},
        "smile": {"pattern": "{id}.smile.csv"},
        "aligned": {"file": "all.npy"},
        "by_id": {"file": "by_id.npz"},
        "joined": {"file": "joined.npz"},
    }
    data = prepared(features={name: own | {"modality": "array"} for name, own in inputs.items()})
    for name in inputs:
        expected = list(vectors) if name in ("smile", "aligned") else list(frames)
        found = data.vectors(name, np.arange(3))
        if name in ("by_id", "joined"):
            assert found.pop(1) is None
            del expected[1]
        for own, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(own, wanted, err_msg=name)

    np.save(tmp_path / "all.npy", vectors[:2])
    with pytest.raises(MmflowError, match=r"all\.npy holds 2 items.* has 3 rows"):
        prepared(features={"aligned": {"modality": "array", "file": "all.npy"}})


def test_targets_of_each_kind_and_metadata(tmp_path, prepared):
    (tmp_path / "list.csv").write_text(
        "text;joy;fear;calm;Age Group;rain;wind\nup;1,5;0;;young;yes;no\ndown;-2;3;1;;1;1\n"
    )
    data = prepared(features={"text": {}}, columns={"target": ["joy", "fear", "calm"]})
    np.testing.assert_array_equal(data.values("targets"), [[1.5, 0, np.nan], [-2, 3, 1]])
    assert data.manifest["targets"] == ["joy", "fear", "calm"]
    assert data.metadata == ["age_group", "rain", "wind"]
    assert data.values(f"{METADATA}age_group") == ["young", ""]
    data = prepared(features={"text": {}}, columns={"label": ["rain", "wind"]})
    assert data.values("labels") == [["rain"], ["rain", "wind"]]


def test_a_pattern_never_takes_the_label_or_the_id(tmp_path, prepared):
    write_table(tmp_path / "list.csv", [{"id": n, "a": n, "b": 2, "label": n} for n in range(3)])
    data = prepared(features={"numbers": {"columns": "*"}})
    assert data.features["numbers"]["names"] == ["a", "b"]
    with pytest.raises(MmflowError, match="'label' is both the input"):
        prepared(features={"numbers": {"columns": ["a", "label"]}}, columns={"label": "label"})


def test_examples_without_a_label_are_predicted_and_not_scored(tmp_path, trained):
    rows = patients(24)
    rows[3]["label"] = rows[4]["label"] = ""
    write_table(tmp_path / "list.csv", rows)
    dataset = {"path": "list.csv", "features": {"text": {"column": "note"}}}
    summary = trained({"d": dataset}, models={"knn": {}})
    assert "2 examples have no label, and are in no score." in summary["notes"]
    lines = read_jsonl(tmp_path / "results/e/knn/unlabelled.jsonl")
    assert [(own["id"], own["label"]) for own in lines] == [("p003", "ill"), ("p004", "well")]


RAW_TEXT_MODEL = """
from mmflow.training.model import Model

class Keyword(Model):
    def predict(self, data, rows):
        return [{"label": text.split()[-1]} for text in data.values("text", rows)]
"""


def test_a_users_feature_and_model_predict_from_their_own_folder(tmp_path, trained, monkeypatch):
    (code,) = (block for block in blocks("python", "extending.md") if "my_feature.py" in block)
    (tmp_path / "my_feature.py").write_text(code)
    (tmp_path / "mine.py").write_text(RAW_TEXT_MODEL)
    rows = patients(20)
    for number, row in enumerate(rows):
        row["audio"] = write_noise(tmp_path / f"{number}.wav", 0.1 + number % 2, seed=number).name
    write_table(tmp_path / "list.csv", rows)
    features = {"audio": {"kind": "my_feature.py:Loudness"}, "text": {"column": "note"}}
    models = {"knn": {"modalities": ["audio"]}, "mine": {"model": "mine.py:Keyword"}}
    summary = trained({"d": {"path": "list.csv", "features": features}}, models=models)
    assert summary["models"]["mine"]["scores"]["accuracy"] == 1

    (tmp_path / "my_feature.py").unlink()
    shutil.copytree(tmp_path / "results/e", elsewhere := tmp_path / "elsewhere")
    given = {"audio": "1.wav", "text": "feels great"}
    assert mmflow.load(elsewhere / "mine").predict(given)["label"] == "great"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    with pytest.raises(MmflowError, match="--trust-code"):
        mmflow.load(elsewhere / "knn")
    model = mmflow.load(elsewhere / "knn", trust_code=True)
    assert [own["label"] for own in model.predict(["2.wav", "1.wav"])] == ["well", "ill"]


def test_check_shows_how_a_table_was_understood(tmp_path, project, capsys):
    texts = ["Turn left!", "[cough] go 20 m", "stop"]
    rows = [
        {"wav": f"{n}.wav", "wrd": text, "spk_id": n, "class": n % 2, "room": 4, "set": split}
        for n, (text, split) in enumerate(zip(texts, ["train", "train", "test"], strict=True))
    ]
    write_table(tmp_path / "list.csv", rows)
    check(project({"datasets": {"d": {"corpus": "manifest", "path": "list.csv"}}}))
    assert capsys.readouterr().out.splitlines() == [
        "datasets.d: 3 examples listed",
        "  Input audio: wav",
        "  Text: wrd",
        "  Group: spk_id",
        "  Label: class",
        "  Split: set",
        "  Unused, and kept as metadata: room",
        "  2 classes in train: 0 (1), 1 (1)",
        "  1 classes in test: 0 (1)",
        "  In transcripts, noise tags are dropped: [cough] (1)",
        "  In transcripts, these characters are dropped or replaced: '!' (1)",
        "  In transcripts, capitals are lowered: transcripts (1)",
        "  In transcripts, numbers stay as digits, which are hard to learn: 20 (1)",
    ]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"face": {}}, "needs a `modality`"),
        ({"face": {"modality": "numbrs"}}, "Did you mean 'numbers'"),
        ({"text": {"modality": "audio"}}, "has a meaning already"),
        ({"x": {"modality": "numbers", "columns": ["x1", "x3"]}}, "no column 'x3'"),
        ({"x": {"modality": "numbers", "columns": "site"}}, "line 2 has 'Oslo'.*categories"),
        ({"x": {"modality": "image", "columns": ["x1", "x2"]}}, "one `column`"),
    ],
)
def test_a_wrong_input_is_named(tmp_path, prepared, features, message):
    write_table(tmp_path / "list.csv", patients(4))
    with pytest.raises(MmflowError, match=message):
        prepared(features=features)
